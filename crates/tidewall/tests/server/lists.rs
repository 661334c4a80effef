//! Lists, and commands that block on them.

use tidewall_testkit::{Client, Node, Reply, eventually};

use crate::oracle::{Choices, Oracle};
use crate::rig::{MB, Talk, show, start, words};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "LPUSH key item item?", "RPUSH key item item?", "RPUSH key many", "LPUSH key many", "LPUSHX key item", "RPUSHX key item item?",
    "LPOP key count?", "RPOP key count?", "LLEN key", "LINDEX key index", "LRANGE key index index", "LRANGE key 0 -1",
    "LSET key index item", "LINSERT key where item item", "LREM key count item", "LTRIM key index index",
    "LPOS key item finding? finding?", "LMOVE key key end end", "RPOPLPUSH key key", "LMPOP 2 key key end taking?",
    "LMPOP count key end", "TYPE key", "SET text x", "DEL key", "COPY key key REPLACE", "RENAME key key", "EXPIRE key 100000", "TTL key",
    "MULTI; BLPOP key key timeout; BRPOP key 0; BLMOVE key key end end timeout; BRPOPLPUSH key key 0; BLMPOP 0 1 key end taking?; EXEC",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "a", "b", "b", "c", "text"]),
    ("item", &["x", "y", "''", "12", "-7", "a-longer-item-than-the-others"]),
    ("few", &["item item item item item item item item item item"]),
    ("many", &["few", "few few few few few few few few few few few few few few"]),
    ("index", &["0", "1", "5", "130", "-1", "-1", "-2", "-129", "1000", "-1000", "9223372036854775807", "x"]),
    ("count", &["0", "1", "2", "-1", "-3", "140", "x"]),
    ("where", &["BEFORE", "After", "WHAT"]),
    ("end", &["LEFT", "Right", "LEFT", "RIGHT", "WHAT"]),
    ("finding", &["RANK count", "COUNT count", "MAXLEN count", "WHAT 1", "RANK"]),
    ("taking", &["COUNT count", "COUNT 1 COUNT 1", "COUNT"]),
    ("timeout", &["0", "0.5", "-1", "x"]),
];

#[test]
fn random_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_at_random(TEMPLATES, CHOICES, 30);
}

#[test]
fn an_expired_list_is_gone() {
    Oracle::start().agrees_on("RPUSH a 1 2; PEXPIRE a 1; RPUSH b 1; PEXPIRE b 1; SLEEP; LLEN a; LPUSHX a 1; RPUSH b 2; TTL b; LRANGE b 0 -1");
}

/// Returns once the server has the command waiting.
fn blocked(node: &Node, command: &str) -> Client {
    let mut watcher = node.client();
    let mut client = node.client();
    let before = watcher.figure("blocked_clients");
    client.send(words(command));
    eventually("it blocks", || watcher.figure("blocked_clients") > before);
    client
}

#[test]
fn a_wait_times_out_and_a_client_that_left_takes_nothing() {
    let node = start("");
    let mut client = node.client();
    client.check_pipelined("BLPOP jobs 0.01 => nil\n PING => +PONG");
    drop(blocked(&node, "BLPOP jobs 0"));
    eventually("the server sees it leave", || client.figure("connected_clients") == 1);
    client.check("RPUSH jobs kept => 1\n LLEN jobs => 1");
}

#[test]
fn every_job_goes_to_exactly_one_of_several_workers() {
    let node = start("");
    let work = || {
        let mut client = node.client();
        let jobs = std::iter::from_fn(|| client.ask("BRPOP jobs 0").items()[1].text().parse::<u32>().ok());
        jobs.collect::<Vec<_>>()
    };
    let mut done: Vec<u32> = std::thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(work));
        let mut client = node.client();
        for job in (0..2000).map(|job| job.to_string()).chain(["stop"; 4].map(String::from)) {
            assert!(matches!(client.call(["LPUSH", "jobs", &job]), Reply::Int(1..)));
        }
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    done.sort();
    assert!(done.into_iter().eq(0..2000));
}

#[test]
fn a_client_that_was_answered_while_it_slept_is_no_longer_counted_and_goes_on() {
    let node = start("");
    let mut pusher = node.client();
    let mut worker = blocked(&node, "BLPOP jobs other 0");
    pusher.check("RPUSH jobs a => 1");
    assert_eq!(show(&worker.read()), "['jobs', 'a']");
    eventually("it is not counted", || pusher.figure("blocked_clients") == 0);
    assert_eq!(pusher.figure("total_blocking_keys"), 0);
    pusher.check("RPUSH other kept => 1\n LLEN other => 1");
    worker.check("PING => +PONG\n BLPOP other 0 => ['other', 'kept']");
}

#[test]
fn a_reply_that_the_socket_takes_in_parts_arrives_whole_and_before_later_ones() {
    let node = start("");
    let mut worker = blocked(&node, "BLPOP jobs 0");
    let job: Vec<u8> = (0..32 * MB).map(|position| (position % 251) as u8).collect();
    assert_eq!(node.client().call([b"RPUSH".as_slice(), b"jobs", &job]), Reply::Int(1));
    worker.send(["PING"]);
    assert!(worker.read().items()[1] == Reply::bulk(&job));
    assert_eq!(worker.read(), Reply::simple("PONG"));
}

#[test]
fn requests_that_race_with_a_wake_up_are_answered_in_order() {
    let node = start("");
    let mut pusher = node.client();
    let mut worker = node.client();
    for round in 0..2000 {
        let job = round.to_string();
        worker.send(["BLPOP", "jobs", if round % 3 == 0 { "0" } else { "100" }]);
        pusher.send(["RPUSH", "jobs", &job]);
        let has_follower = round % 2 == 0;
        if has_follower {
            worker.send(["ECHO", &job]);
        }
        assert_eq!(worker.read().items()[1], Reply::bulk(&job));
        if has_follower {
            assert_eq!(worker.read(), Reply::bulk(&job));
        }
        assert_eq!(pusher.read(), Reply::Int(1));
    }
}
