//! What INFO says of the process.

use tidewall_testkit::{Reply, eventually};

use crate::rig::{MB, Talk, start};

#[test]
fn info_counts_what_happened() {
    let node = start("--maxmemory 64mb");
    let mut client = node.client();
    client.check(
        "CONFIG RESETSTAT => +OK\n SET a 1 => +OK\n SET b 1 EX 1000 => +OK\n MGET a b c => ['1', '1', nil]",
    );
    for (name, expected) in [
        ("keyspace_hits", 2),
        ("keyspace_misses", 1),
        ("evicted_keys", 0),
        ("maxmemory", 64 * MB),
        ("loading", 0),
        ("tcp_port", node.port().into()),
        ("process_id", node.pid() as usize),
    ] {
        assert_eq!(client.figure(name), expected, "{name}");
    }
    for name in ["used_memory", "used_memory_rss", "used_memory_peak", "total_commands_processed"] {
        assert!(client.figure(name) > 0, "{name}");
    }
    assert!(client.info("keyspace", "db0").unwrap().starts_with("keys=2,expires=1,avg_ttl="));
    assert_eq!(client.info("SERVER", "redis_version").unwrap(), "7.4.0");
    assert_eq!(client.info("memory", "maxmemory_human").unwrap(), "64.00M");
    assert_eq!(client.info("memory", "redis_version"), None);
    client.ask("HELLO 3");
    assert!(matches!(client.ask("INFO"), Reply::Verbatim(_)));
}

#[test]
fn info_counts_the_tasks_of_every_worker() {
    let node = start("--threads 2");
    let mut client = node.client();
    let mut others: Vec<_> = (0..100).map(|_| node.client()).collect();
    others.iter_mut().for_each(|other| other.check("PING => +PONG"));
    assert!(client.figure("live_tasks") > 101);
    drop(others);
    eventually("their tasks end", || client.figure("live_tasks") < 50);
}
