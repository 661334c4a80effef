//! Asking the shared Redis about a command that the node has no row for.

use tidewall_resp::Reply;
use tidewall_upstream::{ConnectionState, Target, UpstreamRequest, encode_request};

use crate::commands::table::learned;
use crate::exec::connection::Connection;
use crate::exec::wait::{Answer, Resume, Wait};
use crate::state::server::Server;

/// Gives the wait after which the command has a row, if it is a data command of the shared Redis. Gives nothing if
/// there is no point in asking. A refusal is not remembered, since a module may be loaded there at any time.
pub(crate) fn ask_about(server: &Server, connection: &mut Connection, name: &[u8]) -> Option<Wait> {
    let may_run_it = connection.is_authenticated(server) && !connection.is_in_subscriber_mode();
    let relay = connection.relay.as_mut().filter(|_| may_run_it && learned::may_learn(name))?;
    if relay.stall() {
        return Some(Wait::EarlierReplies);
    }
    let name = name.to_vec();
    Some(Wait::until(move |server, connection| {
        let redis = &server.fleet().redis;
        let state = ConnectionState { db: connection.db, protocol: connection.protocol, caching: None };
        let request =
            UpstreamRequest::new(Target::Home, state, encode_request([b"command", &b"info"[..], &name]));
        let upstream = connection.relay.as_mut().expect("the node is in a fleet").upstream().clone();
        Box::pin(async move {
            redis.topology_known().await;
            let response = upstream.send(request).await;
            let reply = Reply(&response);
            // A Redis that refuses COMMAND leaves the command unknown.
            let is_passing =
                |error: &&[u8]| [&b"BACKENDDOWN "[..], b"BUSY "].iter().any(|code| error.starts_with(code));
            if let Some(error) = reply.error().filter(is_passing) {
                return Resume::Answered(Answer::Unavailable(String::from_utf8_lossy(error).into()));
            }
            if let Some(description) = reply.items().next() {
                learned::learn(&name, description, redis.is_cluster);
            }
            Resume::Again
        })
    }))
}
