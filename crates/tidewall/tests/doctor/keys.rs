use tidewall_testkit::Reply;

use crate::rig::{assert_healthy, doctor_at, fill, get_each, printed, server, until_found};

#[test]
fn the_block_for_a_hot_key_protects_it_whatever_its_text() {
    let long = [b"long:".repeat(400), b"end".to_vec()].concat();
    let keys: [&[u8]; 5] = [
        b"item:42",
        "\"home\" \\ ${HOME} $${x} {a}\n\x1b[2J\x7f\u{9b}é".as_bytes(),
        b"price$\xff\x00",
        b"]'''",
        &long,
    ];
    let node = server().start();
    let mut client = node.client();
    client.call(["SELECT", "2"]);
    keys.iter().for_each(|key| _ = client.call([b"SET", *key, b"secret", b"EX", b"600"]));
    let mut traffic = || get_each(&mut client, keys.iter().cycle().take(1000));
    let starts = ["item:42", "home", "price", "]'''", "long:"];
    let blocks = starts.map(|start| until_found(&node, "hot-key", &[start], &mut traffic)["config"].clone());

    for shown in [printed(&mut doctor_at(node.port())), node.stderr()] {
        assert!(
            !shown.contains(|c: char| c.is_control() && c != '\n') && !shown.contains("secret"),
            "{shown}"
        );
    }
    let protected = server().config(String::from_iter(blocks.iter().map(|at| at.as_str().unwrap()))).start();
    let mut client = protected.client();
    client.call(["SELECT", "2"]);
    for key in keys {
        let explained = client.call([b"TW.EXPLAIN", key]);
        assert!(explained.field("source").unwrap().text().starts_with("hot"), "{explained:?}");
        assert_eq!(client.call([b"SET", key, b"value"]), Reply::ok());
    }
    assert_healthy(&protected, 3, || get_each(&mut client, keys.iter().cycle().take(1000)));
}

#[test]
fn a_busy_counter_and_a_busy_hash_need_no_lease() {
    let node = server().start();
    let mut client = node.client();
    client.call(["HSET", "flags", "dark", "1"]);
    assert_healthy(&node, 4, || {
        client.pipeline((0..500).flat_map(|_| [vec!["INCR", "visits"], vec!["HGET", "flags", "dark"]]));
    });
}

#[test]
fn keys_that_expire_together_are_a_wave() {
    let node = server().start();
    let mut client = node.client();
    fill(&mut client, "cart:#", 5000, 10, &["EX", "3600"]);
    fill(&mut client, "page:#", 10_000, 10, &["EX", "200"]);
    assert_eq!(until_found(&node, "expiry-wave", &["expire together"], || ())["prefix"], "page:");
}

#[test]
fn keys_whose_ttls_are_spread_are_no_wave() {
    let node = server().start();
    let set =
        |at: u32| ["SET".into(), format!("page:{at}"), "v".into(), "EX".into(), (100 + at % 100).to_string()];
    node.client().pipeline((0..20_000).map(set));
    assert_healthy(&node, 8, || ());
}

#[test]
fn misses_that_are_never_filled_are_a_flood() {
    let node = server().start();
    let mut client = node.client();
    let mut ids = 0..;
    let traffic = || get_each(&mut client, ids.by_ref().take(3000).map(|id: u64| format!("user:-{id}")));
    until_found(&node, "absent-flood", &["have no origin"], traffic);
}

#[test]
fn a_cold_cache_that_is_being_filled_is_no_flood() {
    let node = server().start();
    let mut client = node.client();
    let mut ids = 0..;
    assert_healthy(&node, 3, || {
        let keys = ids.by_ref().take(500).map(|id: u64| format!("user:{id}"));
        client.pipeline(
            keys.flat_map(|key| [vec!["GET".into(), key.clone()], vec!["SET".into(), key, "v".into()]]),
        );
    });
}
