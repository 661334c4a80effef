//! FCALL in the shared Redis. While there are sources it goes to the function's guarded [twin](TWIN).
//!
//! A library that was loaded into Redis directly, or while there were no sources, has no twins. The node then loads it
//! again with the guard. It looks before a function's first call, and again if Redis does not find the twin.

use tidewall_resp::{Reply, quoted};
use tidewall_upstream::{Address, Target, UpstreamHandle, UpstreamRequest, encode_request, error_reply};

use super::Order;
use super::guard::{self, TWIN};
use super::libraries::{code_of, library_of};
use super::plan::{self, Plan};
use crate::exec::access;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Answer, Resume, Wait};
use crate::state::server::Server;

const NOT_FOUND: &[u8] = b"-ERR Function not found\r\n";
const MOST_KNOWN: usize = 4096;
/// How often a library is written again because somebody else changed it at that moment.
const MOST_REPAIRS: usize = 8;

/// What follows a call whose twin Redis does not find.
pub(super) struct SecondTry {
    function: Vec<u8>,
    request: UpstreamRequest,
}

fn twin_of(function: &[u8]) -> Vec<u8> {
    [TWIN.as_bytes(), function].concat()
}

fn is_known(call: &Call) -> bool {
    call.fleet().guarded_functions.lock().contains(&call.args[1].to_ascii_lowercase())
}

fn note_guarded(server: &Server, function: &[u8]) {
    let mut known = server.fleet().guarded_functions.lock();
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    known.insert(function.to_ascii_lowercase());
}

/// Gives nothing if the call goes to Redis as it is.
pub(super) fn plan<'s>(call: &Call<'_, 's>, target: &Target) -> Option<Plan<'s>> {
    let arguments = call.route_table.has_sources().then(|| guard::arguments(call))??;
    let args = [call.args[0].into(), twin_of(call.args[1]).into()].into_iter().chain(arguments);
    let request = plan::request_for(call, target.clone(), encode_request(args.collect::<Vec<_>>()));
    let second_try = is_known(call)
        .then(|| Box::new(SecondTry { function: call.args[1].into(), request: request.clone() }));
    let rename = |mut responses: Vec<_>| guard::renamed(responses.remove(0), TWIN.as_bytes(), b"");
    Some(Plan { second_try, ..Plan::one(request) }.merged_with_errors(rename))
}

/// Sees to it that the function has a twin, if it exists. A transaction gets no second try, so it always looks.
pub(super) fn prepare(call: &mut Call) -> Done {
    if let Some(Answer::Guarded(outcome)) = call.connection.answer.take() {
        // The call then fails by itself, in its turn.
        let is_down = |error: &String| error.starts_with("BACKENDDOWN");
        return outcome.or_else(|error| if is_down(&error) { Ok(()) } else { Err(Fail::new(error)) });
    }
    if !call.route_table.has_sources() || is_known(call) && !call.connection.transaction.is_open() {
        return Ok(());
    }
    access::check_shared_script(call)?;
    call.wait_to_forward(Order::AfterEarlierReplies)?;
    let function = call.args[1].to_vec();
    let target =
        call.keys.first().map_or(Target::Home, |key| Target::Slot(call.redis().slot_of(key.bytes())));
    let list = call.request(target, ["function", "list"]);
    let wait = Wait::until(move |server, connection| {
        let listing = connection.relay.as_mut().expect("the node is in a fleet").upstream().send(list);
        Box::pin(async move {
            let outcome = guard_if_needed(server, &function, Reply(&listing.await)).await;
            Resume::Answered(Answer::Guarded(outcome))
        })
    });
    Err(wait.into())
}

async fn guard_if_needed(server: &Server, function: &[u8], listing: Reply<'_>) -> Result<(), String> {
    if library_of(&twin_of(function), listing)?.is_some() {
        note_guarded(server, function);
    } else if library_of(function, listing)?.is_some() {
        guard_everywhere(server, function).await?;
    }
    Ok(())
}

impl SecondTry {
    /// Gives the command's reply for the request's. `sent` is how many requests the client had sent with that one.
    pub(super) async fn follow(
        self,
        server: &Server,
        upstream: &UpstreamHandle<'_>,
        sent: u64,
        response: Vec<u8>,
    ) -> Vec<u8> {
        if response != NOT_FOUND {
            return response;
        }
        match guard_everywhere(server, &self.function).await {
            Ok(false) => response,
            Ok(true) if upstream.requests_sent() == sent => upstream.send(self.request).await,
            Ok(true) => error_reply(&format!(
                "ERR function '{}' did not run: its library was replaced in the shared Redis directly, and later \
                 commands had been sent by the time it had its guard; call it again",
                quoted(&self.function)
            )),
            Err(error) => error_reply(&error),
        }
    }
}

/// Says whether any primary has the function. It uses connections of its own, since the client's may be blocked, or
/// hold a WATCH that an EXEC would end.
async fn guard_everywhere(server: &Server, function: &[u8]) -> Result<bool, String> {
    let fleet = server.fleet();
    fleet.guarded_functions.lock().remove(&function.to_ascii_lowercase());
    let topology = fleet.redis.topology();
    let mut outcome = Ok(false);
    for address in topology.addresses() {
        match guard_at(server, address, function).await {
            Ok(true) => outcome = Ok(true),
            Ok(false) => {}
            Err(error) if error.starts_with("BACKENDDOWN") && outcome == Ok(true) => {}
            Err(error) if error.starts_with("BACKENDDOWN") => outcome = Err(error),
            Err(error) => return Err(error),
        }
    }
    if outcome == Ok(true) {
        note_guarded(server, function);
    }
    outcome
}

async fn guard_at(server: &Server, address: &Address, function: &[u8]) -> Result<bool, String> {
    let listing = ask(server, address, &[&[b"function", b"list", b"withcode"]]).await?;
    let Some(library) = library_of(function, Reply(&listing))? else { return Ok(false) };
    if library_of(&twin_of(function), Reply(&listing))?.is_none() {
        let name = library.field("library_name").and_then(Reply::text).unwrap_or_default();
        replace(server, address, name, code_of(library)).await.map_err(|cause| {
            format!(
                "ERR function '{}' did not run: its library lacks the guard against undeclared source keys, and \
                 cannot be loaded again with it: {cause}",
                quoted(function)
            )
        })?;
    }
    Ok(true)
}

/// Gives a library its guard. Redis cannot make that depend on the code being the same still. So each write also reads
/// what it replaces, and if that was somebody's change, the next write puts it back.
async fn replace(
    server: &Server,
    address: &Address,
    name: &[u8],
    code: Option<Vec<u8>>,
) -> Result<(), String> {
    let mut expected = code.clone();
    let mut wanted = code;
    for _ in 0..MOST_REPAIRS {
        let guarded = wanted.as_deref().map(guard::library);
        let write: &[&[u8]] = match &guarded {
            Some(code) => &[b"function", b"load", b"replace", code],
            None => &[b"function", b"delete", name],
        };
        let read: &[&[u8]] = &[b"function", b"list", b"withcode", b"libraryname", name];
        let response = ask(server, address, &[&[b"multi"], read, write, &[b"exec"]]).await?;
        if let Some(error) = Reply(&response).items().find_map(Reply::error) {
            return Err(String::from_utf8_lossy(error).into());
        }
        let is_it = |library: &Reply| library.field("library_name").and_then(Reply::text) == Some(name);
        let found = Reply(&response).items().take(1).flat_map(Reply::items).find(is_it).and_then(code_of);
        if found == expected {
            return Ok(());
        }
        expected = std::mem::replace(&mut wanted, found);
    }
    Err("it keeps being changed".into())
}

/// The last reply, or the first error.
async fn ask(server: &Server, address: &Address, commands: &[&[&[u8]]]) -> Result<Vec<u8>, String> {
    let commands: Vec<_> = commands.iter().map(encode_request).collect();
    let responses = server.fleet().redis.ask_apart(address, commands, server.clients_share()).await;
    let mut responses =
        responses.map_err(|cause| format!("BACKENDDOWN the shared Redis is not available: {cause}"))?;
    match responses.iter().find_map(|response| Reply(response).error()) {
        Some(error) => Err(String::from_utf8_lossy(error).into()),
        None => Ok(responses.pop().unwrap_or_default()),
    }
}
