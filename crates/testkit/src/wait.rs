//! Waiting for something that happens in another process.

use std::thread;
use std::time::{Duration, Instant};

use crate::Client;

/// Polls until `holds` is true, and panics with `what` after 30 seconds.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(Duration::from_secs(30), what, holds);
}

/// Polls until `holds` is true, and panics with `what` after `limit`.
#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a server is past loading its data. One that wants a password counts.
pub(crate) fn answers_ping(port: u16) -> bool {
    let reply = Client::try_connect(port).and_then(|mut client| client.try_call(["PING"]));
    reply.is_ok_and(|reply| reply.error_code() != Some("LOADING"))
}
