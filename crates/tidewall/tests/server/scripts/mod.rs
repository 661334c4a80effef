//! Lua scripts, and the locks that are made of them.

mod busy;
mod commands;
mod language;
mod limits;
mod locks;
mod sources;

use tidewall_testkit::{Client, Reply};

use crate::rig::show;

/// Runs a script, whose keys and arguments are the words of `rest` with the count of keys first.
fn eval(client: &mut Client, script: &str, rest: &str) -> Reply {
    client.call(["EVAL", script].into_iter().chain(rest.split_whitespace()))
}

/// Checks lines of `SCRIPT => REPLY`, where `...` in a reply is any text.
#[track_caller]
fn check(client: &mut Client, rest: &str, transcript: &str) {
    for line in transcript.trim().lines() {
        let (script, expected) = line.trim().rsplit_once(" => ").expect("a script and its reply");
        let shown = show(&eval(client, &script.replace('⏎', "\n"), rest));
        let agrees = match expected.split_once("...") {
            Some((start, end)) => shown.starts_with(start) && shown.ends_with(end),
            None => shown == expected,
        };
        assert!(agrees, "{script} gave {shown:.500}, not {expected}");
    }
}
