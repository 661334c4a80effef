//! A capped stream that is written through one node and consumed, by a group, through another.

use std::time::Instant;

use tidewall_testkit::{Client, Reply};

use super::Step;
use super::events::Event;
use super::testbed::{Side, Testbed, words};

const MAX_LEN: usize = 300;
const MOST_AT_ONCE: usize = 8;

pub fn stream_client(testbed: &Testbed, side: Side) -> Step<'_> {
    let mut clients = testbed.clients();
    // The number of entries so far, or `None` while the stream must be made anew.
    let mut added = None;
    let mut last_step = Instant::now();
    Box::new(move |rng| {
        let since = std::mem::replace(&mut last_step, Instant::now());
        let [writer, reader] = [(); 2].map(|()| side.any_node(rng));
        let outcome = match added {
            None => create(&mut clients[writer]),
            Some(before) => pass_on(&mut clients, writer, reader, before, rng.usize(1..=MOST_AT_ONCE)),
        };
        // A kill of the shared Redis takes the stream with it.
        let is_right = outcome.is_ok() || testbed.lost_redis(side, since);
        testbed.events.check(is_right, || format!("{side:?}, a stream of {added:?} entries: {outcome:?}"));
        added = outcome.ok();
        if added.is_some() {
            testbed.events.count(Event::StreamRead);
        }
    })
}

fn create(client: &mut Client) -> Result<usize, Vec<Reply>> {
    let replies = client.pipeline(["DEL feed", "XGROUP CREATE feed workers 0 MKSTREAM"].map(words));
    if replies.iter().all(|reply| reply.error_code().is_none()) { Ok(0) } else { Err(replies) }
}

/// Adds `count` entries, reads and acknowledges them, and gives the number so far.
fn pass_on(
    clients: &mut [Client],
    writer: usize,
    reader: usize,
    before: usize,
    count: usize,
) -> Result<usize, Vec<Reply>> {
    let ids = Vec::from_iter((before + 1..=before + count).map(|number| format!("{number}-0")));
    let body = |id: &str| id.repeat(20);
    let add = |id: &String| words(&format!("XADD feed MAXLEN {MAX_LEN} {id} body {}", body(id)));
    let mut replies = clients[writer].pipeline(ids.iter().map(add));
    let acknowledge = format!("XACK feed workers {}", ids.join(" "));
    let reads = ["XREADGROUP GROUP workers one STREAMS feed >", &acknowledge, "XLEN feed"];
    replies.extend(clients[reader].pipeline(reads.map(words)));

    let entry = |id: &String| {
        Reply::Array(vec![
            Reply::bulk(id.clone()),
            Reply::Array(vec![Reply::bulk("body"), Reply::bulk(body(id))]),
        ])
    };
    let feed = Reply::Array(vec![Reply::bulk("feed"), Reply::Array(ids.iter().map(entry).collect())]);
    let mut expected = Vec::from_iter(ids.iter().cloned().map(Reply::bulk));
    let len = MAX_LEN.min(before + count);
    expected.extend([Reply::Array(vec![feed]), Reply::Int(count as i64), Reply::Int(len as i64)]);
    if replies == expected { Ok(before + count) } else { Err(replies) }
}
