//! `maxmemory` bounds the process, and what cannot fit costs nobody else anything.

mod compact_rows;
mod large_rows;
mod large_table;

use std::io::Write;

use tidewall_testkit::{Node, Reply, eventually};

use crate::rig::{MB, Site, Talk, builder, resident, start};

/// A debug build is much larger than a release before it holds anything, so its idle size is left out.
#[track_caller]
fn assert_within(node: &Node, idle: usize, limit: usize) {
    let held = resident(node, "VmHWM") - idle;
    assert!(held <= limit * 115 / 100 + 10 * MB, "{} MB under a limit of {}", held / MB, limit / MB);
}

fn limited(megabytes: usize, policy: &str) -> (Node, usize) {
    let flags = ["--maxmemory", &format!("{megabytes}mb"), "--maxmemory-policy", policy];
    let node = builder().flags(flags).start();
    let idle = resident(&node, "VmRSS");
    (node, idle)
}

#[test]
fn resident_memory_keeps_to_the_limit_as_sizes_shift() {
    let (node, idle) = limited(32, "allkeys-lru");
    let mut client = node.client();
    for len in [1500, 6000, 70_000, 3 * MB, 9 * MB, 4000] {
        let count = 36 * MB / len;
        assert_eq!(client.fill(&format!("len{len}"), count, len, ""), count);
    }
    assert!(client.figure("used_memory_dataset") > 16 * MB);
    assert_within(&node, idle, 32 * MB);
}

#[test]
fn what_can_never_fit_is_refused_and_evicts_nothing() {
    let (node, idle) = limited(16, "allkeys-lru");
    let mut client = node.client();
    client.fill("k", 2000, 4000, "");
    assert_eq!(client.fill("huge", 2, 40 * MB, ""), 0);
    client.check(&format!(
        "SETRANGE huge 400000000 x => -OOM ...
        MGET {} => -OOM ...
        SETRANGE left 2500000 x => 2500001
        SET right x => +OK
        LCS left right => -OOM ...
        EXISTS {} => -OOM ...",
        "k:0 ".repeat(20_000),
        "k ".repeat(400_000),
    ));
    assert_eq!((client.ask("DBSIZE").int(), client.figure("evicted_keys")), (2002, 0));
    assert_within(&node, idle, 16 * MB);
}

#[test]
fn a_full_cache_that_may_not_evict_is_still_read_and_emptied() {
    let (node, _) = limited(16, "noeviction");
    let mut client = node.client();
    let stored = client.fill("k", 6000, 4000, "");
    assert!((3000..4200).contains(&stored), "{stored}");
    assert_eq!(client.fill("large", 1, 8 * MB, ""), 0);
    assert_eq!(client.ask(&format!("MGET {}", "k:0 ".repeat(500))).items().len(), 500);
    client.check(&format!("EXPIRE k:0 1000 => 1\n DBSIZE => {stored}\n FLUSHALL => +OK\n SET k v => +OK"));
}

#[test]
fn greedy_clients_are_closed_and_a_modest_one_is_not() {
    let (node, idle) = limited(32, "allkeys-lru");
    let mut modest = node.client();
    modest.fill("k", 8000, 4000, "");
    modest.fill("wanted", 1, 4000, "");
    let flood = "*2\r\n$3\r\nGET\r\n$8\r\nwanted:0\r\n".repeat(40_000);
    std::thread::scope(|scope| {
        let greedy = [(); 4].map(|()| {
            scope.spawn(|| {
                let client = node.client();
                assert!((0..100).any(|_| client.stream().write_all(flood.as_bytes()).is_err()));
            })
        });
        while !greedy.iter().all(|thread| thread.is_finished()) {
            assert_eq!(modest.call(["EXISTS", &"k".repeat(70_000)]), Reply::Int(0));
        }
    });
    assert_eq!(modest.figure("evicted_clients"), 4);
    assert_within(&node, idle, 32 * MB);
}

#[test]
fn one_read_cannot_load_more_than_fits() {
    let site = Site::start("max-concurrency = 2", "");
    let mut client = site.node.client();
    let keys: String = (0..300).map(|at| format!("page:big{at} ")).collect();
    client.check(&format!("CONFIG SET maxmemory 32mb => +OK\n MGET {keys} => -OOM ...\n GET page:1 => '/1'"));
    assert!(site.origin.request_count() < 300);
}

#[test]
fn loaded_values_are_not_held_for_a_client_that_does_not_read() {
    let site = Site::start("max-concurrency = 2", "");
    let mut client = site.node.client();
    let mut deaf = site.node.client();
    client.check("CONFIG SET maxmemory 32mb => +OK");
    deaf.send_raw((0..120).map(|at| format!("GET page:big{at}\r\n")).collect::<String>());
    eventually("its replies back up, and nothing else is held", || {
        let is_backed_up = client.ask("CLIENT LIST").text().matches("omem=0 ").count() == 1;
        is_backed_up && site.origin.request_count() > 4 && client.figure("mem_pending") == 0
    });
    (0..120).for_each(|_| assert_eq!(deaf.read().text().len(), MB / 2));
}

#[test]
fn memory_returns_to_the_system() {
    let node = start("");
    let idle = resident(&node, "VmRSS");
    let mut client = node.client();
    for (options, command) in [("", "FLUSHALL"), ("", "FLUSHALL ASYNC"), ("PX 1500", "PING")] {
        client.fill("small", 6000, 4000, options);
        client.fill("large", 24, MB, options);
        client.ask(command);
        eventually("the memory is back", || resident(&node, "VmRSS") < idle + 10 * MB);
    }
    assert!(client.figure("used_memory_peak") > 40 * MB);
}
