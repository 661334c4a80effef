//! Large values are freed in the background, and count until they are. Upkeep runs only when the clock moves.

use tidewall_testclient::{MB, Talk};

use crate::rig::{Client, MILLISECOND, start};

/// Makes a collection of about this many megabytes. `add` is a command, with `%` for each item.
fn make_large(client: &mut Client, add: &str, megabytes: usize) {
    for number in 0..100 * megabytes {
        let reply = client.ask(&add.replace('%', &format!("{number:010000}")));
        assert_eq!(reply.error_code(), None, "{add}");
    }
}

#[test]
fn a_large_value_of_any_type_is_left_to_upkeep_and_counted_meanwhile() {
    let node = start("--expire-mode lazy");
    let mut client = node.client();
    client.check("SET small 1 => +OK");
    let idle = client.figure("used_memory");
    for add in ["SADD big %", "RPUSH big %", "HSET big % 1", "ZADD big 1 %", "XADD big * f %"] {
        make_large(&mut client, add, 1);
        for removal in
            ["UNLINK copy", "SET copy 1", "COPY small copy REPLACE", "EXPIRE copy 0", "EXISTS copy"]
        {
            client.check("COPY big copy REPLACE => 1");
            if removal.starts_with("EXISTS") {
                client.check("PEXPIRE copy 1 => 1");
                node.advance(20 * MILLISECOND);
            }
            let full = client.figure("used_memory");
            client.ask(removal);
            assert_eq!(client.figure("lazyfree_pending_objects"), 1, "{add}, {removal}");
            assert!(client.figure("used_memory") > full - MB / 10, "{add}, {removal}");
            node.advance(20 * MILLISECOND);
            assert!(client.figure("used_memory") < full - MB / 2, "{add}, {removal}");
        }
        client.check("DEL big => 1");
        assert!(client.figure("used_memory") < idle + MB / 10, "DEL frees at once");
    }
    client.check("SETRANGE text 9000000 x => 9000001\n UNLINK text small => 2");
    assert_eq!((client.figure("lazyfree_pending_objects"), client.figure("lazyfreed_objects")), (1, 25));
}

#[test]
fn a_write_takes_the_room_of_garbage_before_it_evicts_or_is_refused() {
    for policy in ["noeviction", "allkeys-lru"] {
        for removal in ["UNLINK big", "FLUSHALL ASYNC", "SET big 1"] {
            let node = start(&format!("--maxmemory 8mb --maxmemory-policy {policy}"));
            let mut client = node.client();
            make_large(&mut client, "SADD big %", 6);
            client.ask(removal);
            assert_eq!(client.fill("new", 600, 10_000, ""), 600, "{policy}, {removal}");
            assert_eq!(client.figure("evicted_keys"), 0, "{policy}, {removal}");
            assert!(client.figure("used_memory_peak") <= 8 * MB + MB / 2, "{policy}, {removal}");
        }
    }
}

#[test]
fn an_eviction_leaves_its_victim_to_upkeep_and_takes_no_other() {
    // With one shard, the first victim is sure to be the set.
    let node = start("--threads 1 --maxmemory 8mb --maxmemory-policy volatile-ttl");
    let mut client = node.client();
    make_large(&mut client, "SADD big %", 4);
    client.check("EXPIRE big 100 => 1");
    let mut written = 0;
    while client.figure("evicted_keys") == 0 {
        written += client.fill(&format!("new{written}"), 1, 10_000, "EX 1000");
    }
    assert_eq!(client.figure("lazyfree_pending_objects"), 1);
    assert!(client.figure("used_memory") > 7 * MB);
    assert_eq!(client.fill("more", 200, 10_000, "EX 1000"), 200);
    assert_eq!((client.figure("lazyfree_pending_objects"), client.figure("evicted_keys")), (0, 1));
    assert!(client.figure("used_memory_peak") <= 8 * MB + MB / 2);
    node.store().validate();
}
