//! Short commands take a quicker path when they come as arrays. Nothing but the speed may show it.

use tidewall_testclient::{Reply, Talk, show, words};

use crate::rig::{Client, Node, start};

#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "SET @ #", "set @ #", "SET @ # EX 100000", "Set @ # px 100000000", "SET @ # EX 0", "SET @ # NX", "GET @", "get @",
    "GET @", "GET", "STRLEN @", "APPEND @ #", "GETDEL @", "PERSIST @", "EXISTS @", "EXISTS @ @", "UNLINK @", "TYPE @",
    "RPUSH @ #", "LPOP @", "SADD @ #", "SISMEMBER @ #", "BF.ADD @ #", "bf.exists @ #", "INCR @", "PING", "GEt @", "GE @",
    "MULTI\nGET @\nSET @ #\nEXEC", "SELECT 1", "SELECT 0", "SWAPDB 0 1",
];

fn node(threads: &str) -> Node {
    start(&format!("--threads {threads}"))
}

fn counts(client: &mut Client) -> Vec<String> {
    let info = client.call(["INFO", "stats", "commandstats", "errorstats", "persistence"]);
    let names = ["keyspace_", "cmdstat_", "errorstat_", "total_commands", "rdb_changes"];
    let lines = info.text().lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    let lines = lines.filter(|line| !line.starts_with("cmdstat_info") && !line.starts_with("cmdstat_config"));
    lines.map(|line| line.split(',').filter(|part| !part.starts_with("usec")).collect()).collect()
}

#[test]
fn arrays_and_inline_commands_give_the_same_replies_and_counts() {
    for (seed, threads) in [(1, "1"), (2, "2")] {
        let nodes = [node(threads), node(threads)];
        let mut rng = fastrand::Rng::with_seed(seed);
        let [mut arrays, mut inline] = nodes.each_ref().map(Node::client);
        [&mut arrays, &mut inline].into_iter().for_each(|client| client.check("CONFIG RESETSTAT => +OK"));
        for _ in 0..50 {
            let mut script = String::new();
            for letter in
                (0..100).flat_map(|_| rng.choice(COMMANDS).unwrap().chars().chain(['\n'])).collect::<Vec<_>>()
            {
                match letter {
                    '@' => {
                        script += &rng.choice(["a", "b"]).unwrap().repeat(rng.choice([1, 9, 20, 40]).unwrap())
                    }
                    '#' => script += &"7".repeat(rng.choice([1, 5, 8, 60, 600, 620]).unwrap()),
                    letter => script.push(letter),
                }
            }
            inline.send_raw(script.replace('\n', "\r\n"));
            for (line, reply) in script.lines().zip(arrays.pipeline(script.lines().map(words))) {
                assert_eq!(show(&reply), show(&inline.read()), "{line}");
            }
        }
        assert_eq!(counts(&mut arrays), counts(&mut inline));
    }
}

#[test]
fn a_blocked_client_is_served_before_the_next_command_of_a_pipeline() {
    let node = node("1");
    let mut waiter = node.client();
    let mut pusher = node.client();
    waiter.send_raw("BLPOP jobs 0\r\n");
    assert_eq!(pusher.figure("blocked_clients"), 1);
    let replies = pusher.pipeline(["RPUSH jobs a", "LLEN jobs", "RPUSH jobs b", "LPOP jobs"].map(words));
    assert_eq!(replies, [Reply::Int(1), Reply::Int(0), Reply::Int(1), Reply::bulk("b")]);
    assert_eq!(show(&waiter.read()), "['jobs', 'a']");
}
