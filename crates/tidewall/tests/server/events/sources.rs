//! CLIENT TRACKING on keys that have a source.

use tidewall_testkit::{Engine, eventually};

use super::{exchange, invalidation, pushed, resp3, shown};
use crate::rig::{Site, Talk, builder};

#[test]
fn a_loaded_value_is_trusted_until_it_is_invalidated() {
    let site = Site::start("", "");
    let (mut client, mut admin) = (resp3(&site.node), site.node.client());
    assert_eq!(
        exchange(&mut client, "CLIENT TRACKING ON; GET page:1; GET page:none"),
        ["+OK", "'/1'", "nil"]
    );
    assert_eq!(exchange(&mut client, "MULTI; GET page:2; EXEC")[2..], ["['/2']"]);
    admin.check("DEL page:1 page:none page:2 => 2");
    assert_eq!(pushed(&mut client), ["page:1", "page:none", "page:2"].map(invalidation));
    admin.ask("TW.INVALIDATE page");
    assert_eq!(pushed(&mut client), [">['invalidate', nil]"]);
}

#[test]
fn an_answer_that_was_invalidated_while_it_loaded_is_not_left_cached() {
    for mode in ["", "BCAST"] {
        let site = Site::start("", "");
        let (mut client, mut admin, hold) =
            (resp3(&site.node), site.node.client(), site.hold.write().unwrap());
        client.check(&format!("CLIENT TRACKING ON {mode} => +OK"));
        let heard = std::thread::scope(|scope| {
            let reading = scope.spawn(|| exchange(&mut client, "GET page:held"));
            eventually("it loads", || site.origin.running() == 1);
            admin.check("DEL page:held => 0");
            drop(hold);
            reading.join().unwrap()
        });
        let [.., reply, last] = &heard[..] else { panic!("{heard:?}") };
        assert!(reply.contains("'/held'") && *last == invalidation("page:held"), "{heard:?}");
    }
}

#[test]
fn a_transaction_loads_such_an_answer_again_and_its_key_stays_tracked() {
    let site = Site::start("", "");
    let mut client = resp3(&site.node);
    let mut admin = site.node.client();
    let hold = site.hold.write().unwrap();
    client.check("CLIENT TRACKING ON => +OK");
    let heard = std::thread::scope(|scope| {
        let reading = scope.spawn(|| exchange(&mut client, "MULTI; GET page:held; EXEC"));
        eventually("it loads", || site.origin.running() == 1);
        admin.check("DEL page:held => 0");
        drop(hold);
        reading.join().unwrap()
    });
    assert_eq!(heard, ["+OK", "+QUEUED", "['/held']"]);
    assert_eq!(site.origin.request_count(), 2);
    admin.check("DEL page:held => 1");
    assert_eq!(pushed(&mut client), [invalidation("page:held")]);
}

#[test]
fn a_remembered_null_is_invalidated_when_it_lapses() {
    let site = Site::start("", "null-ttl = '200ms'");
    for mode in ["", "BCAST"] {
        let mut client = resp3(&site.node);
        client.check(&format!("CLIENT TRACKING ON {mode} => +OK\n GET page:none => nil"));
        assert_eq!(shown(&client.read()), invalidation("page:none"));
    }
}

#[test]
fn a_stale_copy_and_a_key_that_is_yet_to_load_are_not_left_cached() {
    let site = Site::start("", "ttl = '100ms'\nstale-while-revalidate = '1h'\nrefresh-ahead = false");
    let mut client = resp3(&site.node);
    client.check("GET page:held => '/held'");
    let _hold = site.hold.write().unwrap();
    eventually("it expires", || client.ask("EXISTS page:held").int() == 0);
    assert_eq!(
        exchange(&mut client, "CLIENT TRACKING ON; GET page:held; EXISTS page:1"),
        ["+OK", "'/held'", &invalidation("page:held"), "0", &invalidation("page:1")]
    );
}

#[test]
fn a_change_in_the_database_reaches_a_near_cache() {
    let database = Engine::MariaDb.start_with_change_log();
    database.sql("CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'Ada')");
    let config = format!(
        "[origins.shop]\nurl = '{}'\nfollow-changes = true\ntimeout = '20s'\n\
         [sources.user]\nkey = 'user:{{id}}'\norigin = 'shop'\ntable = 'users'\ncolumns = ['name']\n\
         format = 'value'\nttl = '1h'\nnull-ttl = '1h'\nbloom = true",
        database.url()
    );
    let node = builder().config(config).start();
    let mut client = resp3(&node);
    eventually("the stream is up", || client.figure("shield_ready") == 1);
    assert_eq!(exchange(&mut client, "CLIENT TRACKING ON; MGET user:1 user:2"), ["+OK", "['Ada', nil]"]);
    database.sql("UPDATE users SET name = 'Grace'; INSERT INTO users VALUES (2, 'Edsger')");
    assert_eq!([client.read(), client.read()].each_ref().map(shown), ["user:1", "user:2"].map(invalidation));
    assert_eq!(exchange(&mut client, "MGET user:1 user:2")[0], "['Grace', 'Edsger']");
}
