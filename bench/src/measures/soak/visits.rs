//! Connections that come and go: some in pairs that tell each other something, and some that leave unfinished.

use std::io;
use std::time::Instant;

use fastrand::Rng;
use tidewall_testkit::{Client, Reply};

use super::Step;
use super::events::Event;
use super::testbed::{Side, Testbed};

/// What a client sends before it leaves without reading. `NAME` is its own, and `ROW` is a source's key.
const DEPARTURES: &[&str] = &[
    "",
    "*3\r\n$3\r\nSET\r\n$4\r\nhalf\r\n$100000\r\nof a value",
    "*1\r\nnot RESP\r\n",
    "BLPOP NAME 0\r\n",
    "BZPOPMIN NAME 0\r\nPING\r\n",
    "SUBSCRIBE NAME __keyevent@0__:evicted\r\nPSUBSCRIBE NAME*\r\n",
    "WATCH NAME\r\nMULTI\r\nSET NAME never\r\nGET ROW\r\n",
    "HELLO 3\r\nCLIENT TRACKING ON BCAST\r\nGET NAME\r\n",
    "HELLO 3\r\nCLIENT TRACKING ON\r\nGET ROW\r\nGET NAME\r\n",
    "MONITOR\r\n",
    "GET ROW\r\nGET ROW\r\nMGET ROW NAME ROW\r\n",
    "GET page:NAME\r\nGET page:NAME\r\n",
];

enum Failure {
    Lost(io::Error),
    Unexpected { reply: Reply, expected: Reply },
}

type Outcome = Result<(), Failure>;
/// An exchange between a listening and a sending client, on a name that nobody else uses.
type Conversation = fn(&mut Client, &mut Client, &str) -> Outcome;

const CONVERSATIONS: &[(&str, Conversation)] =
    &[("pub/sub", publish), ("a queue", queue), ("a lease", lease), ("WATCH", watch), ("tracking", track)];

pub fn churn_client(testbed: &Testbed, side: Side) -> Step<'_> {
    Box::new(move |rng| {
        let connect = |rng: &mut Rng| testbed.nodes[side.any_node(rng)].client();
        let row = testbed.tables[rng.usize(..testbed.tables.len())].any_key(rng);
        let mut leaver = connect(rng);
        let words = DEPARTURES[rng.usize(..DEPARTURES.len())];
        leaver.send_raw(words.replace("NAME", &format!("leaver{}", rng.u64(..))).replace("ROW", &row));

        let (topic, converse) = CONVERSATIONS[rng.usize(..CONVERSATIONS.len())];
        let began = Instant::now();
        let fault = match converse(&mut connect(rng), &mut connect(rng), &format!("visit{}", rng.u64(..))) {
            Ok(()) => {
                testbed.events.count(Event::Conversation);
                None
            }
            // A subscriber is disconnected when the shared Redis goes.
            Err(Failure::Lost(error)) => (!testbed.lost_redis(side, began)).then(|| error.to_string()),
            Err(Failure::Unexpected { reply, expected }) => (!testbed.is_allowed_error(side, began, &reply))
                .then(|| format!("{reply:?} for {expected:?}")),
        };
        testbed.events.check(fault.is_none(), || format!("{side:?}, {topic}: {}", fault.unwrap_or_default()));
        drop(leaver);
        testbed.events.count(Event::Departure);
    })
}

fn expect_reply(client: &mut Client, expected: Reply) -> Outcome {
    let reply = client.try_read().map_err(Failure::Lost)?;
    if reply == expected { Ok(()) } else { Err(Failure::Unexpected { reply, expected }) }
}

fn ask(client: &mut Client, command: &[&str], expected: Reply) -> Outcome {
    client.send(command);
    expect_reply(client, expected)
}

fn strings(items: &[&str]) -> Reply {
    Reply::Array(items.iter().map(Reply::bulk).collect())
}

fn publish(listener: &mut Client, sender: &mut Client, name: &str) -> Outcome {
    let subscribed = Reply::Array(vec![Reply::bulk("subscribe"), Reply::bulk(name), Reply::Int(1)]);
    ask(listener, &["SUBSCRIBE", name], subscribed)?;
    let messages = ["one", "two", "three"];
    messages.iter().try_for_each(|text| ask(sender, &["PUBLISH", name, text], Reply::Int(1)))?;
    messages.iter().try_for_each(|text| expect_reply(listener, strings(&["message", name, text])))
}

fn queue(listener: &mut Client, sender: &mut Client, name: &str) -> Outcome {
    listener.send(["BLPOP", name, "20"]);
    ask(sender, &["RPUSH", name, "job"], Reply::Int(1))?;
    expect_reply(listener, strings(&[name, "job"]))
}

fn lease(listener: &mut Client, sender: &mut Client, name: &str) -> Outcome {
    let key = &format!("page:{name}");
    ask(sender, &["GET", key], Reply::Nil)?;
    listener.send(["GET", key]);
    ask(sender, &["SET", key, name, "EX", "30"], Reply::ok())?;
    expect_reply(listener, Reply::bulk(name))
}

fn watch(listener: &mut Client, sender: &mut Client, name: &str) -> Outcome {
    ask(listener, &["WATCH", name], Reply::ok())?;
    ask(sender, &["SET", name, "first", "EX", "30"], Reply::ok())?;
    ask(listener, &["MULTI"], Reply::ok())?;
    ask(listener, &["SET", name, "second"], Reply::simple("QUEUED"))?;
    ask(listener, &["EXEC"], Reply::Nil)
}

fn track(listener: &mut Client, sender: &mut Client, name: &str) -> Outcome {
    listener.call(["HELLO", "3"]);
    ask(listener, &["CLIENT", "TRACKING", "ON"], Reply::ok())?;
    let invalidation = |keys| Reply::Push(vec![Reply::bulk("invalidate"), keys]);
    let outcome = ask(listener, &["GET", name], Reply::Nil)
        .and_then(|()| ask(sender, &["SET", name, "new", "EX", "30"], Reply::ok()))
        .and_then(|()| expect_reply(listener, invalidation(strings(&[name]))));
    match outcome {
        // Forgetting everything is always safe, and follows the loss of any stream.
        Err(Failure::Unexpected { reply, .. }) if reply == invalidation(Reply::Nil) => Ok(()),
        outcome => outcome,
    }
}
