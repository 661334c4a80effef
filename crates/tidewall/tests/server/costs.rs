//! Requests whose cost would be the product of two sizes, and clients that would take every descriptor.

use std::io::Read;
use std::net::TcpStream;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tidewall_testkit::{Redis, Reply};

use crate::oracle::Oracle;
use crate::rig::{Site, Talk, builder, show, start};

/// A search from each position would take hours here, so the client's own timeout is bound enough.
#[test]
fn a_long_glob_is_matched_in_one_pass_or_refused() {
    let node = start("");
    let mut client = node.client();
    let name = "a".repeat(4_000_000);
    client.call(["SADD", &name, &name]);
    let run = "a".repeat(300_000);
    for (pattern, found) in [(format!("*{run}b*"), 0), (format!("*{run}?b"), 0), (format!("*{run}*[ab]"), 1)]
    {
        assert_eq!(client.call(["KEYS", &pattern]).items().len(), found);
        assert_eq!(client.call(["SCAN", "0", "MATCH", &pattern]).items()[1].items().len(), found);
        assert_eq!(client.call(["SSCAN", &name, "0", "MATCH", &pattern]).items()[1].items().len(), found);
        let mut subscriber = node.client();
        subscriber.call(["PSUBSCRIBE", &pattern]);
        assert_eq!(client.call(["PUBLISH", &name, "m"]).int() as usize, found);
        client.call(["ACL", "SETUSER", "reader", "reset", "+@all", &format!("~{pattern}")]);
        assert_eq!(client.call(["ACL", "DRYRUN", "reader", "GET", &name]) == Reply::ok(), found == 1);
    }
    let pattern = format!("*{run}?b*");
    for command in [&["KEYS"][..], &["SCAN", "0", "MATCH"], &["PSUBSCRIBE"], &["CONFIG", "GET"]] {
        let reply = show(&client.call(command.iter().chain([&&*pattern])));
        assert!(reply.starts_with("-ERR pattern too complex"), "{reply:.200}");
    }
    assert_eq!(client.call(["ACL", "SETUSER", "reader", &format!("&{pattern}")]).error_code(), Some("ERR"));
}

#[test]
fn lcs_of_strings_that_span_many_words_is_that_of_redis() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut commands = Vec::new();
    for _ in 0..60 {
        let letters = rng.u8(1..20);
        let mut text =
            || (0..rng.usize(1..300)).map(|_| char::from(b'a' + rng.u8(..letters))).collect::<String>();
        commands.push(format!("MSET a {} b {}; LCS a b; LCS b a IDX WITHMATCHLEN", text(), text()));
    }
    Oracle::start().agrees_on(&commands.join("\n"));
}

#[test]
fn scripts_that_are_costly_to_optimize_still_run_or_are_refused() {
    let node = start("");
    let mut client = node.client();
    let uses = "n = n + #t[long] ".repeat(20_000);
    let script =
        format!("local long, n = '{}', 0 local t = {{ [long] = 'v' }} {uses} return n", "x".repeat(4 << 20));
    assert_eq!(client.call(["EVAL", &script, "0"]).int(), 20_000);
    let functions = show(&client.call(["SCRIPT", "LOAD", &"do local function f() end end ".repeat(5001)]));
    assert!(functions.ends_with("the script has more than 5000 functions"), "{functions}");
    let loaded = "return select(2, loadstring(('a = a '):rep(200000)))";
    assert_eq!(
        client.call(["EVAL", loaded, "0"]).text(),
        "loadstring:1: the script has more than 500000 tokens"
    );
}

#[test]
fn clients_leave_descriptors_for_loads_and_saves() {
    let site = Site::start("", "");
    let mut client = site.node.client();
    let pid = Pid::from_raw(site.node.pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(100), maximum: Some(400) }).unwrap();
    client.check("CONFIG SET maxclients 9000 => +OK");
    let most = client.figure("maxclients");
    assert!((200..340).contains(&most), "{most}");

    let mut idle: Vec<_> =
        (0..420).map(|_| TcpStream::connect(("127.0.0.1", site.node.port())).unwrap()).collect();
    let mut refusal = String::new();
    idle.pop().unwrap().read_to_string(&mut refusal).unwrap();
    assert_eq!(refusal, "-ERR max number of clients reached\r\n");
    client.check("MGET page:1 page:2 => ['/1', '/2']\nSAVE => +OK");
    drop(idle);

    let path = site.node.folder().join("tidewall.toml");
    let before = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, before.replace("timeout =", "max-concurrency = 50\ntimeout =")).unwrap();
    client.check("TW.RELOAD => +OK");
    assert!(client.figure("maxclients") <= most - 34);
    std::fs::write(&path, before).unwrap();
    client.check("TW.RELOAD => +OK");
    assert_eq!(client.figure("maxclients"), most);
    client.check("CONFIG SET maxclients 20 => +OK\nCONFIG GET maxclients => ['maxclients', '20']");
}

#[test]
fn every_client_that_a_fleet_node_admits_can_reach_the_shared_redis() {
    let redis = Redis::start();
    let node = builder().config(format!("[shared]\nurl = 'redis://127.0.0.1:{}'", redis.port())).start();
    let mut first = node.client();
    let pid = Pid::from_raw(node.pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(300), maximum: Some(300) }).unwrap();
    first.check("CONFIG SET maxclients 9000 => +OK");
    let most = first.figure("maxclients");
    assert!((40..100).contains(&most), "{most}");
    // The connections with which the node was awaited may not have gone yet.
    let mut clients: Vec<_> = (3..most).map(|_| node.client()).collect();
    for client in &mut clients {
        client.check("CLIENT TRACKING ON BCAST PREFIX other: => +OK\nSET k v => +OK");
    }
    first.check("GET k => 'v'\nSAVE => +OK");
}
