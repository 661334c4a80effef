//! The causes of misses, and the size that would end them.

use fastrand::Rng;
use serde_json::Value;
use tidewall_testkit::{Client, Node, Reply, eventually};

use crate::rig::{MB, findings, get_each, server, until_found};

const ROWS: u32 = 6000;

/// About a third of its rows fit. They are random, so that no encoding makes them smaller.
fn small_cache(settings: &str) -> Node {
    cache("6mb", "randomblob(2500)", settings)
}

fn cache(limit: &str, body: &str, settings: &str) -> Node {
    let builder = server().flags(["--maxmemory", limit]).config(format!(
        "[origins.shop]\nurl = 'sqlite:shop.db'\ntimeout = '30s'
         [sources.item]\nkey = 'item:{{id:int}}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['body']
         format = 'value'\nrefresh-ahead = false\n{settings}"
    ));
    let rows = format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, body BLOB);
         WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
         INSERT INTO items SELECT i, {body} FROM n"
    );
    rusqlite::Connection::open(builder.folder().join("shop.db")).unwrap().execute_batch(&rows).unwrap();
    builder.start()
}

fn read(client: &mut Client, ids: impl Iterator<Item = u32>) {
    for ids in Vec::from_iter(ids).chunks(100) {
        client.pipeline(ids.iter().map(|id| ["STRLEN".into(), format!("item:{id}")]));
    }
}

/// First reads, expired, evicted and invalidated, which must add up to the loads.
#[track_caller]
fn causes(client: &mut Client) -> [i64; 4] {
    let causes = ["first_read", "expired", "evicted", "invalidated"];
    let counts = causes.map(|cause| client.source_field("item", &format!("missed_{cause}")).int());
    assert_eq!(counts.iter().sum::<i64>(), client.source_field("item", "loaded").int());
    counts
}

fn is_too_small(node: &Node) -> bool {
    findings(node).iter().any(|finding| finding["kind"] == "too-small" && finding["active"] == true)
}

fn curve(node: &Node) -> Value {
    serde_json::from_str::<Value>(node.client().call(["TW.DOCTOR"]).text()).unwrap()["sizing"].take()
}

fn until_doctor_has_seen_all(node: &Node) {
    let seconds = || curve(node)["seconds"].as_f64().unwrap();
    let before = seconds();
    eventually("the doctor looks again", || seconds() > before);
}

#[test]
fn a_few_keys_have_exact_causes() {
    let node = small_cache("");
    let mut client = node.client();
    read(&mut client, 0..10);
    client.call(["DEL", "item:0", "item:1", "item:2", "item:10"]);
    client.call(["PEXPIRE", "item:3", "1"]);
    eventually("it expires", || client.call(["EXISTS", "item:3"]).int() == 0);
    read(&mut client, 0..11);
    assert_eq!(causes(&mut client), [11, 1, 0, 3]);
    client.call(["TW.INVALIDATE", "item"]);
    read(&mut client, 0..12);
    assert_eq!(causes(&mut client), [12, 1, 0, 14]);
    assert_eq!(client.source_field("item", "missed_estimated").int(), 0);
    client.call(["CONFIG", "RESETSTAT"]);
    assert_eq!(causes(&mut client), [0; 4]);
}

#[test]
fn a_lease_has_causes_too() {
    let node = server().config("[sources.item]\nkey = 'item:{id}'\nlease = '1s'").start();
    let mut client = node.client();
    for _ in 0..3 {
        client.pipeline([&["GET", "item:1"][..], &["SET", "item:1", "page"], &["DEL", "item:1"]]);
    }
    assert_eq!(causes(&mut client), [1, 0, 0, 2]);
}

#[test]
fn the_size_that_the_finding_names_ends_the_misses_and_the_finding() {
    let node = small_cache("");
    let mut client = node.client();
    let mut rng = Rng::with_seed(1);
    read(&mut client, (0..5 * ROWS).map(|_| rng.u32(..ROWS)));
    until_doctor_has_seen_all(&node);
    let [first_reads, expired, evicted, invalidated] = causes(&mut client);
    assert!((4500..7500).contains(&first_reads) && evicted > 10_000, "{first_reads} and {evicted}");
    assert_eq!((expired, invalidated), (0, 0));

    let finding = until_found(&node, "too-small", &["CONFIG SET maxmemory"], || ());
    let size = finding["maxmemory"].as_u64().unwrap() as usize;
    assert!((15 * MB..=24 * MB).contains(&size), "{finding}");
    assert_eq!(client.call(["CONFIG", "SET", "maxmemory", &size.to_string()]), Reply::ok());
    read(&mut client, 0..ROWS);
    let before = causes(&mut client);
    eventually("it ends", || {
        read(&mut client, (0..200).map(|_| rng.u32(..ROWS)));
        !is_too_small(&node)
    });
    assert_eq!(causes(&mut client), before);
}

#[test]
fn misses_of_a_scan_of_changed_rows_and_of_expired_ones_call_for_no_memory() {
    let node = small_cache("");
    let mut client = node.client();
    read(&mut client, 0..ROWS);
    for _ in 0..2 {
        // After TW.INVALIDATE, hot keys would be loaded again, and some of those would be evicted before their read.
        client.call(["DEL".into()].into_iter().chain((0..ROWS).map(|id| format!("item:{id}"))));
        read(&mut client, 0..ROWS);
    }
    until_doctor_has_seen_all(&node);
    let [_, _, evicted, invalidated] = causes(&mut client);
    assert!(evicted == 0 && invalidated > 10_000, "{evicted} and {invalidated}");
    assert_ne!(client.info("stats", "evicted_keys").unwrap(), "0");
    assert!(!is_too_small(&node));

    let node = small_cache("ttl = '1s'");
    let mut client = node.client();
    for _ in 0..3 {
        read(&mut client, 0..ROWS);
        eventually("all have expired", || client.call(["DBSIZE"]).int() == 0);
    }
    until_doctor_has_seen_all(&node);
    let [_, expired, evicted, _] = causes(&mut client);
    assert!(evicted == 0 && expired > 10_000, "{evicted} and {expired}");
    assert!(!is_too_small(&node));
}

#[test]
fn clients_own_keys_that_do_not_fit_are_reported() {
    let node = server().flags(["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]).start();
    let mut client = node.client();
    let mut rng = Rng::with_seed(1);
    crate::rig::fill(&mut client, "cart:#", 20_000, 1000, &[]);
    let traffic = || get_each(&mut client, (0..500).map(|_| format!("cart:{}", rng.u32(..20_000))));
    let finding = until_found(&node, "too-small", &[], traffic);
    assert!((20 * MB..=32 * MB).contains(&(finding["maxmemory"].as_u64().unwrap() as usize)), "{finding}");
}

#[test]
fn rows_count_at_their_compact_size_though_they_are_never_hit() {
    let node = cache("64mb", "hex(randomblob(100)) || hex(zeroblob(900))", "");
    let mut client = node.client();
    read(&mut client, 0..ROWS);
    eventually("the rows are compact", || client.source_field("item", "memory").int() < 3 << 20);
    // Plain, they would take 12 MB.
    eventually("the curve knows", || {
        curve(&node)["working_set"].as_u64().is_some_and(|bytes| bytes < 5 << 20)
    });
}
