//! Running Lua scripts.

use crate::transcript::assert_reply;
use crate::{Client, Reply, Transport};

/// Runs a script, whose keys and arguments are the words of `rest` with the count of keys first.
pub fn eval(client: &mut Client<impl Transport>, script: &str, rest: &str) -> Reply {
    client.call(["EVAL", script].into_iter().chain(rest.split_whitespace()))
}

/// Checks lines of `SCRIPT => REPLY`. In a script `⏎` ends a line, and in a reply `...` is any text.
#[track_caller]
pub fn check(client: &mut Client<impl Transport>, rest: &str, transcript: &str) {
    for line in transcript.trim().lines() {
        let (script, expected) = line.trim().rsplit_once(" => ").expect("a script and its reply");
        assert_reply(script, &eval(client, &script.replace('⏎', "\n"), rest), expected);
    }
}
