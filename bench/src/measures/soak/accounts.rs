//! Accounts that several clients move amounts between. Unless something atomic is torn, they add up to nothing.

use std::time::Instant;

use tidewall_testkit::{Client, Reply};

use super::Step;
use super::events::Event;
use super::testbed::{Side, Testbed, words};

const ACCOUNTS: usize = 16;
const TRANSFER: &str = "redis.call('DECRBY', KEYS[1], ARGV[1]) return redis.call('INCRBY', KEYS[2], ARGV[1])";

pub fn transfer_client(testbed: &Testbed, side: Side) -> Step<'_> {
    let mut clients = testbed.clients();
    Box::new(move |rng| {
        let [from, to] = [(); 2].map(|()| name(rng.usize(..ACCOUNTS)));
        let amount = rng.u32(1..1000).to_string();
        let sent = Instant::now();
        let client = &mut clients[side.any_node(rng)];
        let reply = if rng.bool() {
            testbed.events.count(Event::Script);
            client.call(["EVAL", TRANSFER, "2", &from, &to, &amount])
        } else {
            testbed.events.count(Event::Transaction);
            let lines =
                ["MULTI", &format!("DECRBY {from} {amount}"), &format!("INCRBY {to} {amount}"), "EXEC"];
            client.pipeline(lines.map(words)).pop().expect("EXEC is answered")
        };
        let is_right =
            matches!(reply, Reply::Int(_) | Reply::Array(_)) || testbed.is_allowed_error(side, sent, &reply);
        testbed.events.check(is_right, || format!("{side:?}, a transfer: {reply:?}"));

        let balances = balances(client);
        let is_right = add_up(&balances) || testbed.is_allowed_error(side, sent, &balances);
        testbed.events.check(is_right, || format!("{side:?}, the accounts: {balances:?}"));
    })
}

fn name(number: usize) -> String {
    format!("account:{number}")
}

pub fn balances(client: &mut Client) -> Reply {
    client.call(["MGET".into()].into_iter().chain((0..ACCOUNTS).map(name)))
}

pub fn add_up(balances: &Reply) -> bool {
    let Reply::Array(balances) = balances else { return false };
    let amounts = balances
        .iter()
        .filter(|balance| **balance != Reply::Nil)
        .map(|balance| balance.text().parse::<i64>().ok());
    amounts.sum::<Option<i64>>() == Some(0)
}
