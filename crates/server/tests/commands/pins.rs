//! Answers that wait for other loads, in a transaction, a script, an MGET or a pipeline.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tidewall_shield::Loaded;
use tidewall_testclient::{Reply, Talk, show};

use crate::rig::{Client, MILLISECOND, Site};

/// Gives `page:a` a version that the test can raise.
fn versioned(site: &Site) -> Arc<AtomicUsize> {
    let version = Arc::new(AtomicUsize::new(0));
    let served = Arc::clone(&version);
    site.origin.respond(move |id| match id {
        "a" => Ok(Loaded::Found(served.load(SeqCst).to_string().into())),
        _ => Ok(Loaded::Found("slow".into())),
    });
    version
}

fn has_state(client: &mut Client, key: &str, state: &str) -> bool {
    client.call(["TW.EXPLAIN", key]).field("state").unwrap().text() == state
}

#[test]
fn an_old_value_is_never_seen_beside_a_write_that_followed_its_del() {
    let script = r#"EVAL "return redis.call('mget', 'flag', KEYS[1])" 2 page:a page:held"#;
    let cases = [
        ("MULTI\nGET flag\nGET page:a\nGET page:held\nEXEC", "['after', '1', 'slow']"),
        (script, "['after', '1']"),
        ("MGET flag page:a page:held", "['after', '1', 'slow']"),
        ("GET page:held\nGET flag\nGET page:a", "'1'"),
    ];
    for (requests, expected) in cases {
        for is_resident in [false, true] {
            let site = Site::start();
            let version = versioned(&site);
            let mut reader = site.node.client();
            let mut writer = site.node.client();
            if is_resident {
                reader.check("GET page:a => '0'");
            }
            let held = site.hold();
            reader.send_raw(format!("{requests}\n"));
            assert!(has_state(&mut writer, "page:a", "fresh"));
            assert!(has_state(&mut writer, "page:held", "loading"));
            version.store(1, SeqCst);
            writer.check("DEL page:a => 1\nSET flag after => +OK");
            drop(held);
            let last = requests.lines().map(|_| reader.read()).last().unwrap();
            assert_eq!(show(&last), expected, "{requests}");
        }
    }
}

#[test]
fn a_transaction_keeps_a_null_that_lapses_while_it_waits() {
    let site = Site::with(|options| options.null_ttl = 500 * MILLISECOND);
    let mut reader = site.node.client();
    let mut other = site.node.client();
    let held = site.hold();
    reader.send_raw("GET page:none\nMULTI\nGET page:none\nGET page:held\nEXEC\n");
    site.node.advance(501 * MILLISECOND);
    assert!(has_state(&mut other, "page:held", "loading"));
    assert!(has_state(&mut other, "page:none", "absent"));
    let requests = site.origin.request_count();
    drop(held);
    assert_eq!(show(&(0..5).map(|_| reader.read()).last().unwrap()), "[nil, '/held']");
    assert!(site.origin.request_count() <= requests.max(2));
}

#[test]
fn a_key_that_is_invalidated_during_every_load_fails_its_read_alone() {
    let site = Site::start();
    let mut client = site.node.client();
    let mut writer = site.node.client();
    let held = site.hold();
    let mut read_while_invalidating = |requests: &str| {
        client.send_raw(format!("{requests}\n"));
        for _ in 0..100 {
            if site.origin.running() == 0 {
                break;
            }
            writer.ask("DEL page:held");
            held.release_waiting();
        }
        requests.lines().map(|_| client.read()).last().unwrap()
    };
    let replies = read_while_invalidating("MULTI\nGET page:held\nINCR n\nEXEC");
    assert_eq!(replies.items()[0].error_code(), Some("ERR"));
    assert_eq!(replies.items()[1], Reply::Int(1));
    assert_eq!(site.origin.request_count(), 5);
    assert_eq!(show(&read_while_invalidating("GET page:held")), "'/held'");
    assert_eq!(show(&read_while_invalidating("MGET page:held n")), "['/held', '1']");
}
