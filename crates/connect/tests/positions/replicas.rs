//! Loads from a replica, and what is refused as one.

use std::time::Duration;

use tidewall_testkit::{Engine, MariaDb, Proxy, eventually};

use crate::rig::{Cache, Pair, check, followed, on_both, server, split, unfollowed};

const HOUR: Duration = Duration::from_secs(3600);
const WRITE: &str = "UPDATE items SET name = 'new' WHERE id = 1; INSERT INTO items VALUES (9, 'in')";

on_both!(
    nothing_old_is_kept_once_the_replica_has_caught_up,
    what_a_cut_stream_still_held_is_reported_by_the_next,
    a_source_and_its_gate_wait_for_the_replica_at_the_start,
    ddl_is_reported_when_the_replica_has_it,
    a_lookup_waits_for_the_replica,
    check_refuses_an_unrelated_log_and_warns_of_an_unfollowed_replica,
    a_balancer_over_several_servers_needs_settle,
);

fn nothing_old_is_kept_once_the_replica_has_caught_up(engine: Engine) {
    let pair = Pair::start(engine);
    let cache = Cache::start(pair.loading_from_replica());
    pair.replica.pause_replay();
    pair.primary.sql(WRITE);
    cache.stays("1 9", "n1 -");
    assert!(!cache.passes_soon() && !cache.is_visible_soon());
    pair.replica.resume_replay();
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "new in");
    eventually("loads are found to be fresh", || cache.is_visible_soon());
    assert_eq!((cache.stream().keys_changed, cache.stream().flushes), (2, 0));
}

fn what_a_cut_stream_still_held_is_reported_by_the_next(engine: Engine) {
    let pair = Pair::start(engine);
    let link = Proxy::start(pair.primary.port());
    let cache = Cache::start(split(&pair.replica.url(), &pair.primary.url_through(link.port())));
    pair.replica.pause_replay();
    pair.primary.sql(WRITE);
    cache.stays("1 9", "n1 -");
    link.cut();
    cache.wait_until_lost("waits until the server behind url");
    pair.replica.resume_replay();
    assert_eq!(cache.ready().read("1 9"), "new in");
}

fn a_source_and_its_gate_wait_for_the_replica_at_the_start(engine: Engine) {
    let pair = Pair::start(engine);
    pair.replica.pause_replay();
    pair.primary.sql(WRITE);
    let cache = Cache::begin(pair.loading_from_replica(), HOUR);
    cache.wait_until_lost("waits until the server behind url");
    assert_eq!(cache.read("1 9"), "n1 -");
    pair.replica.resume_replay();
    assert_eq!(cache.ready().read("1 9"), "new in");
}

fn ddl_is_reported_when_the_replica_has_it(engine: Engine) {
    let pair = Pair::start(engine);
    let cache = Cache::start(pair.loading_from_replica());
    pair.replica.pause_replay();
    pair.primary.sql(
        "ALTER TABLE items RENAME COLUMN name TO old; ALTER TABLE items ADD name VARCHAR(9) DEFAULT 'new'",
    );
    assert!(!cache.passes_soon());
    cache.stays("1", "n1");
    pair.replica.resume_replay();
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "new");
}

fn a_lookup_waits_for_the_replica(engine: Engine) {
    let pair = Pair::start(engine);
    pair.primary.sql(
        "CREATE TABLE boxes (id INT PRIMARY KEY, item INT); CREATE INDEX by_item ON boxes (item);
         CREATE TABLE labels (id INT PRIMARY KEY, box INT, label VARCHAR(9)); CREATE INDEX by_box ON labels (box)",
    );
    if engine == Engine::Postgres {
        pair.primary.sql("ALTER TABLE boxes REPLICA IDENTITY FULL; ALTER TABLE labels REPLICA IDENTITY FULL");
    }
    pair.replica.catch_up_with(&pair.primary);
    let query = "SELECT max(l.label) FROM boxes b JOIN labels l ON l.box = b.id WHERE b.item = {id}";
    let cache = Cache::start_with_query(pair.loading_from_replica(), query);
    pair.primary.sql("INSERT INTO boxes VALUES (7, 1)");
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "-");

    pair.replica.pause_replay();
    pair.primary.sql("INSERT INTO labels VALUES (1, 7, 'new')");
    cache.stays("1", "-");
    assert_eq!(cache.stream().lookups, 0);
    pair.replica.resume_replay();
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "new");
    assert_eq!((cache.stream().lookups, cache.stream().flushes), (1, 0));
}

fn check_refuses_an_unrelated_log_and_warns_of_an_unfollowed_replica(engine: Engine) {
    let pair = Pair::start(engine);
    let stranger = server(engine);
    assert_eq!(check(pair.loading_from_replica()), Ok(vec![]));
    for url in [pair.primary.url(), pair.replica.url()] {
        let error = check(split(&url, &stranger.url())).unwrap_err();
        assert!(error.starts_with("changes-url: "), "{error}");
    }
    Cache::begin(split(&pair.primary.url(), &stranger.url()), HOUR)
        .wait_until_lost("changes-url: it leads neither");

    let mut options = unfollowed(&pair.replica.url());
    assert!(check(options.clone()).unwrap()[0].starts_with("settle: url is a replica"));
    options.settle = Duration::from_secs(1);
    assert_eq!(check(options), Ok(vec![]));
    assert_eq!(check(unfollowed(&pair.primary.url())), Ok(vec![]));
}

fn a_balancer_over_several_servers_needs_settle(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let mut options = split(&pair.primary.url_through(name.port()), &pair.primary.url());
    options.settle = Duration::from_millis(200);
    let cache = Cache::start(options);
    name.redirect(pair.replica.port());
    eventually("the move is noticed", || cache.stream().losses == 1);
    cache.wait_until_ready();

    name.redirect(pair.primary.port());
    let connections = name.connections();
    eventually("it has been probed twice", || name.connections() >= connections + 2);
    pair.primary.sql(WRITE);
    cache.becomes("1 9", "new in");
    assert_eq!(cache.stream().losses, 1);
}

#[test]
fn a_replica_whose_position_may_not_be_read_needs_a_grant_or_settle() {
    let pair = Pair::start(Engine::MariaDb);
    let (monitor, remedy) = if MariaDb::is_mysql() {
        ("REPLICATION CLIENT", "REPLICATION CLIENT")
    } else {
        ("BINLOG MONITOR", "SLAVE MONITOR")
    };
    pair.primary.sql("CREATE USER reader; GRANT SELECT ON test.* TO reader");
    pair.primary.sql(&format!("SET sql_log_bin = 0; GRANT REPLICATION SLAVE, {monitor} ON *.* TO reader"));
    pair.replica.catch_up_with(&pair.primary);
    pair.replica.sql("SET GLOBAL read_only = ON");
    let as_reader = |url: String| url.replace("root@", "reader@");
    let mut options = split(&as_reader(pair.replica.url()), &as_reader(pair.primary.url()));
    assert!(check(options.clone()).unwrap_err().contains(&format!("GRANT {remedy} ON")));
    let without_settle = Cache::begin(options.clone(), HOUR);
    without_settle.wait_until_lost(&format!("GRANT {remedy} ON"));

    options.settle = Duration::from_secs(1);
    assert_eq!(check(options.clone()), Ok(vec![]));
    let with_settle = Cache::start(options);
    pair.primary.sql(WRITE);
    with_settle.becomes("1 9", "new in");
    eventually("each key is reported again", || with_settle.stream().keys_changed == 4);

    pair.replica.sql(&format!("SET sql_log_bin = 0; GRANT {remedy} ON *.* TO reader"));
    without_settle.wait_until_ready();
}

#[test]
fn a_standby_needs_no_privilege_and_must_not_be_of_a_primary_that_was_left_behind() {
    let pair = Pair::start(Engine::Postgres);
    pair.primary.sql(
        "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'hunter2'; GRANT SELECT ON items TO reader;
         ALTER ROLE reader SET default_transaction_read_only = on; CREATE PUBLICATION tidewall FOR TABLE items",
    );
    pair.replica.catch_up_with(&pair.primary);
    let as_reader = |url: String| url.replace("app@", "reader:hunter2@");
    let cache = Cache::start(split(&as_reader(pair.replica.url()), &as_reader(pair.primary.url())));
    pair.primary.sql(&format!("SET synchronous_commit = off; {WRITE}"));
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "new in");

    pair.replica.promote();
    cache.wait_until_lost("both are primaries");
    let standby_of_new = pair.replica.start_replica();
    let error = check(split(&as_reader(standby_of_new.url()), &as_reader(pair.primary.url()))).unwrap_err();
    assert!(error.contains("different timelines"), "{error}");
}

#[test]
fn the_two_urls_must_name_one_database() {
    for engine in Engine::ALL {
        let server = server(engine);
        let enter = if engine == Engine::Postgres { "\\connect other\n" } else { "USE other;" };
        server.sql(&format!("CREATE DATABASE other;\n{enter}{}", crate::rig::ITEMS));
        let url = server.url();
        let other = format!("{}/other", url.rsplit_once('/').unwrap().0);
        assert_eq!(check(followed(&other)), Ok(vec![]));
        assert!(check(split(&url, &other)).unwrap_err().contains("names the database `other`"), "{engine}");
    }
}
