//! FCALL on source keys, which runs on this node.
//!
//! The libraries are in the shared Redis, and may be changed there by any node or client. So each call first asks
//! for its library's code, and the node's own copy is replaced if that differs.

use tidewall_resp::Reply;
use tidewall_upstream::Target;

use super::Order;
use super::libraries::{code_of, library_of};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Answer, Resume, Wait};
use crate::state::functions::{Policy, RESTORE_TIME};

/// Calls `then` while this node has the library as the shared Redis does.
pub(super) fn with_library(call: &mut Call, then: impl FnOnce(&mut Call) -> Done) -> Done {
    let Some(Answer::Library(answer)) = call.connection.answer.take() else { return ask(call) };
    let server = call.server;
    let store = server.shield.store();
    // Another client's answer, which may be older, must not come between.
    let _exclusive = store.exclusively();
    match (answer, server.functions.library_of(call.args[1])) {
        (Ok(Some(code)), Some(copy)) if *copy.code == *code => {}
        (Ok(Some(code)), _) => {
            server.functions.load(store, &code, Policy::Displace, RESTORE_TIME).map_err(Fail::new)?;
        }
        (Ok(None), Some(copy)) => _ = server.functions.delete(store, &copy.name),
        (Ok(None), None) => {}
        // Sources go on without the shared Redis.
        (Err(error), Some(_)) if error.starts_with("BACKENDDOWN") => {}
        (Err(error), _) => return Err(Fail::new(error)),
    }
    then(call)
}

fn ask(call: &mut Call) -> Done {
    call.wait_to_forward(Order::AfterEarlierReplies)?;
    let function = call.args[1].to_vec();
    let list =
        |pattern: &str| call.request(Target::Home, ["function", "list", "withcode", "libraryname", pattern]);
    // It is nearly always in the library that had it before.
    let likely = call.server.functions.library_of(&function).map(|library| list(&library.name));
    let requests: Vec<_> = likely.into_iter().chain([list("*")]).collect();
    let wait = Wait::until(move |_, connection| {
        let upstream = connection.relay.as_mut().expect("the node is in a fleet").upstream().clone();
        Box::pin(async move {
            for request in requests {
                let response = upstream.send(request).await;
                if let Some(answer) = library_of(&function, Reply(&response)).transpose() {
                    return Resume::Answered(Answer::Library(answer.map(code_of)));
                }
            }
            Resume::Answered(Answer::Library(Ok(None)))
        })
    });
    Err(wait.into())
}
