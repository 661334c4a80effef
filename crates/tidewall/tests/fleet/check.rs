//! `tidewall check` on a file with `[shared]`.

use std::process::Command;

use tidewall_testkit::{Cluster, Redis, free_port};

use crate::rig::{Origin, TIDEWALL};

/// Whether it passed, and all that it said. `[shared]` is on line 3.
fn check(settings: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("[server]\nmaxmemory = '64mb'\n[shared]\n{settings}");
    std::fs::write(folder.path().join("fleet.toml"), file).unwrap();
    let output = Command::new(TIDEWALL).args(["check", "fleet.toml"]).current_dir(&folder).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!said.contains("hunter"), "{said}");
    (output.status.success(), said)
}

#[test]
fn it_connects_and_warns_of_risks() {
    let redis = Redis::start_with(&["--requirepass", "hunter2"]);
    let url = format!("url = 'redis://:hunter2@127.0.0.1:{}'", redis.port());
    for (settings, warning) in [
        ("maxmemory 0", Some("no maxmemory")),
        ("maxmemory 64mb", None),
        ("maxmemory-policy volatile-ttl", Some("takes locks first")),
        ("maxmemory-policy volatile-lru", None),
    ] {
        redis.run(&format!("CONFIG SET {settings}"));
        let (passed, said) = check(&url);
        assert!(passed && said.contains(&format!("shared tier: ok: {}", redis.url())), "{said}");
        assert_eq!(said.contains("warning: fleet.toml:4: shared.url: "), warning.is_some(), "{said}");
        assert!(said.contains(warning.unwrap_or_default()), "{said}");
    }
    assert_eq!(redis.run("DBSIZE").int(), 0);

    let (passed, said) = check(&url.replace("hunter2", "hunter3"));
    assert!(!passed && said.contains("password is wrong"), "{said}");
}

#[test]
fn errors_name_the_line_the_setting_and_the_remedy() {
    let url = format!("url = 'redis://:hunter2@127.0.0.1:{}'", free_port());
    for (settings, place, remedy) in [
        (String::new(), "3: shared.url", "add one"),
        ("url = 'http://:hunter2@127.0.0.1'".into(), "4: shared.url", "redis+cluster://"),
        (url.clone(), "4: shared.url", "servers are up"),
        (format!("{url}\nlock-ttl = 3"), "5: shared.lock-ttl", "with its unit"),
        (format!("{url}\nlock_tll = '3s'"), "5: shared.lock_tll", "`lock-ttl`"),
        (format!("{url}\nprefix = '{{tw}}'"), "5: shared.prefix", "such as \"tw:\""),
    ] {
        let (passed, said) = check(&settings);
        assert!(
            !passed && said.contains(&format!("fleet.toml:{place}: ")) && said.contains(remedy),
            "{said}"
        );
    }
}

/// A source for `item:{id}`, and a lease that takes some of its keys.
fn with_sources(url: &str, origin: &Origin, db: usize) -> String {
    format!(
        "url = '{url}'
        [origins.web]
        url = '{}'
        timeout = '25s'
        [sources.item]
        key = 'item:{{id}}'
        db = {db}
        origin = 'web'
        path = '/{{id}}'
        [sources.draft]
        key = 'item:draft-{{id}}'
        db = {db}
        lease = '1s'",
        origin.web.url()
    )
}

#[test]
fn it_reports_the_keys_that_a_pattern_would_hide() {
    let redis = Redis::start();
    let origin = Origin::start();
    let mut client = redis.client();
    client.call(["SET", "item:elsewhere", "v"]);
    client.call(["SELECT", "3"]);
    client.call(["SADD", "item:online", "42"]);
    client.call(["MSET", "item:count", "7", "item:draft-1", "v", "item:1:views", "v", "other", "v"]);
    let (passed, said) = check(&with_sources(&redis.url(), &origin, 3));
    let report = r#"would hide 2 keys in the shared Redis, such as "item:count", "item:online";"#;
    assert!(passed && said.contains(report), "{said}");
    assert!(!check(&with_sources(&redis.url(), &origin, 2)).1.contains("hide"));
}

#[test]
fn it_looks_for_hidden_keys_on_every_primary() {
    let cluster = Cluster::start();
    let origin = Origin::start();
    for key in (0..30).map(|id| format!("item:{id}")) {
        cluster.owner_of(cluster.slot_of(&key)).run(&format!("SET {key} v"));
    }
    let (_, said) = check(&with_sources(&cluster.url(), &origin, 0));
    assert!(said.contains("would hide 30 keys"), "{said}");
}
