//! Answers that wait for other loads, in a transaction, a script, an MGET or a pipeline.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tidewall_testkit::{Client, Reply, Response, eventually};

use crate::rig::{Site, Talk, show};

/// Gives `page:a` a version that the test can raise.
fn versioned(site: &Site) -> Arc<AtomicUsize> {
    let version = Arc::new(AtomicUsize::new(0));
    let served = Arc::clone(&version);
    let hold = Arc::clone(&site.hold);
    site.origin.respond(move |request| match request.path.as_str() {
        "/a" => Response::ok(served.load(SeqCst).to_string()),
        _ => {
            drop(hold.read());
            Response::ok("slow")
        }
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
            let site = Site::start("", "");
            let version = versioned(&site);
            let mut reader = site.node.client();
            let mut writer = site.node.client();
            if is_resident {
                reader.check("GET page:a => '0'");
            }
            let held = site.hold.write();
            reader.send_raw(format!("{requests}\n"));
            eventually("the loads have begun", || {
                has_state(&mut writer, "page:a", "fresh") && has_state(&mut writer, "page:held", "loading")
            });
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
    let site = Site::start("", "null-ttl = '500ms'");
    let mut reader = site.node.client();
    let mut other = site.node.client();
    let held = site.hold.write();
    reader.send_raw("GET page:none\nMULTI\nGET page:none\nGET page:held\nEXEC\n");
    eventually("the null has lapsed", || {
        has_state(&mut other, "page:held", "loading") && has_state(&mut other, "page:none", "absent")
    });
    let requests = site.origin.request_count();
    drop(held);
    assert_eq!(show(&(0..5).map(|_| reader.read()).last().unwrap()), "[nil, '/held']");
    assert!(site.origin.request_count() <= requests.max(2));
}

#[test]
fn a_key_that_is_invalidated_during_every_load_fails_its_read_alone() {
    let site = Site::start("", "");
    let port = site.node.port();
    site.origin.respond(move |_| {
        Client::connect(port).ask("DEL page:a");
        Response::ok("old")
    });
    let mut client = site.node.client();
    let replies = client.pipeline(["MULTI", "GET page:a", "INCR n", "EXEC"].map(|line| line.split(' ')));
    assert_eq!(replies[3].items()[0].error_code(), Some("ERR"));
    assert_eq!(replies[3].items()[1], Reply::Int(1));
    assert_eq!(site.origin.request_count(), 5);
    client.check("GET page:a => 'old'\nMGET page:a n => ['old', '1']");
}
