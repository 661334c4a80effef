//! MULTI, EXEC and WATCH.

use tidewall_testkit::Reply;

use crate::oracle::{Choices, Oracle};
use crate::rig::{Talk, start};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "MULTI; step; step; step; EXEC", "MULTI; step; mistake?; end", "WATCH key key?; step; MULTI; step; EXEC", "step", "end", "UNWATCH",
    "WATCH key; FLUSHDB; MULTI; EXEC", "WATCH key; UNWATCH; step; MULTI; UNWATCH; EXEC",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "b", "c"]),
    ("step", &["SET key 1", "SET key x NX", "INCR key", "GET key", "DEL key", "RPUSH key 1", "LPOP key", "LREM key 0 none",
        "EXPIRE key 100000", "PERSIST key", "RENAME key key", "MGET key key", "SELECT 0", "SELECT 1", "DBSIZE", "PING"]),
    ("mistake", &["NOSUCH", "GET", "MULTI", "WATCH key", "CONFIG NOSUCH", "EXEC now; EXEC"]),
    ("end", &["EXEC", "DISCARD"]),
];

#[test]
fn random_transactions_get_the_replies_of_redis() {
    Oracle::start().agrees_at_random(TEMPLATES, CHOICES, 20);
}

#[test]
fn concurrent_transfers_keep_their_sum() {
    let node = start("");
    let accounts = ["a", "b", "c", "d", "e", "f"];
    let transfer = |seed| {
        let mut client = node.client();
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..500 {
            let [from, to] = [(); 2].map(|()| accounts[rng.usize(..6)]);
            client.pipeline([
                vec!["MULTI"],
                vec!["DECRBY", from, "7"],
                vec!["INCRBY", to, "7"],
                vec!["EXEC"],
            ]);
            let balances = client.call(["MGET"].iter().chain(&accounts));
            let balance =
                |reply: &Reply| if *reply == Reply::Nil { 0 } else { reply.text().parse().unwrap() };
            assert_eq!(balances.items().iter().map(balance).sum::<i64>(), 0);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || transfer(seed))));
}

#[test]
fn optimistic_increments_are_never_lost() {
    let node = start("");
    node.client().check("SET n 0 => +OK");
    let increment = || {
        let mut client = node.client();
        let mut done = 0;
        while done < 200 {
            let next = (client.pipeline([["WATCH", "n"], ["GET", "n"]])[1].text().parse::<u32>().unwrap()
                + 1)
            .to_string();
            done += u32::from(
                client.pipeline([vec!["MULTI"], vec!["SET", "n", &next], vec!["EXEC"]])[2] != Reply::Nil,
            );
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(increment)));
    node.client().check("GET n => '800'");
}
