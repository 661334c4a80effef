//! Each failure that clients feel, provoked for real, has its cause on the dashboard's first screen.

use tidewall_testkit::{Database, Engine, HttpOrigin, Proxy, Redis, Reply, Response};

use crate::rig::{Site, node, origin, sources};

/// The text of an error reply.
#[track_caller]
fn error_of(reply: &Reply) -> String {
    let Reply::Error(text) = reply else { panic!("{reply:?} is no error") };
    text.to_string()
}

#[test]
fn an_expired_token() {
    let origin = HttpOrigin::start(|_| Response::status(401));
    let site = Site::start(&sources(&origin));
    let mut client = site.node.client();
    let error = error_of(&client.call(["GET", "item:1"]));
    assert!(error.contains("401"), "{error}");
    site.open("").until_first_screen_has(&["failing reads", "item", &error], || {
        client.call(["GET", "item:1"]);
    });
}

#[test]
fn an_origin_that_is_missing_from_the_start() {
    let config = "[origins.shop]\nurl = 'sqlite:missing.db'
                  [sources.item]\nkey = 'item:{id}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['id']\nbloom = true";
    let site = Site::of(node().config(config).without_waiting_until_ready());
    let window = site.open("");
    window.until_first_screen_has(&["failing scan", "shop", "missing.db"], || ());
    let mut client = site.node.client();
    window.until_first_screen_has(&["failing reads", "ORIGINDOWN origin 'shop'", "missing.db"], || {
        client.call(["GET", "item:1"]);
    });
}

#[test]
fn an_origin_that_nothing_has_asked_yet_is_missing() {
    let config = "[origins.shop]\nurl = 'sqlite:missing.db'
                  [sources.item]\nkey = 'item:{id}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['id']";
    let site = Site::start(config);
    let window = site.open("");
    window.until_first_screen_has(&["unreachable origin", "shop", "missing.db"], || ());
    assert!(window.text("#source-item").contains("Unreachable origin"));
}

#[test]
fn shed_reads() {
    let origin = origin();
    let config = sources(&origin).replace(r#"timeout = "30s""#, "timeout = '1s'\nmax-rate = 2");
    let site = Site::start(&config);
    let mut client = site.node.client();
    let mut ids = 0..;
    let window = site.open("");
    window.until_first_screen_has(&["failing reads", "ORIGINBUSY origin 'main'", "at its limits"], || {
        client.pipeline(ids.by_ref().take(50).map(|id| ["GET".into(), format!("item:{id}")]));
    });
    assert!(window.text("#source-item").contains("Shedding"));
}

#[test]
fn refused_writes() {
    let site = Site::start("[server]\nmaxmemory = '8mb'");
    let mut client = site.node.client();
    let value = "v".repeat(10_000);
    let mut ids = 0..;
    site.open("").until_first_screen_has(&["refused writes", "OOM command not allowed when"], || {
        client.pipeline(ids.by_ref().take(200).map(|id| ["SET".into(), format!("cart:{id}"), value.clone()]));
    });
}

#[test]
fn a_shared_redis_that_is_down() {
    let redis = Redis::start();
    let site = Site::start(&format!("[shared]\nurl = '{}'", redis.url()));
    let window = site.open("");
    assert_eq!(window.text("#overview .badge"), "All clear");
    redis.kill();
    let mut client = site.node.client();
    window.until_first_screen_has(&["shared down", "BACKENDDOWN the shared Redis is not available"], || {
        client.call(["SET", "cart:1", "value"]);
    });
}

/// Its query reads `tags` with no index to lead from there to a key.
fn following(engine: Engine) -> (Database, Proxy, Site) {
    let database = engine.start_with_change_log();
    database.sql(
        "CREATE TABLE items (id INT PRIMARY KEY, tag INT, name TEXT); INSERT INTO items VALUES (1, 1, 'one');
         CREATE TABLE tags (id INT PRIMARY KEY, label TEXT); INSERT INTO tags VALUES (1, 'new')",
    );
    let link = Proxy::start(database.port());
    let config = format!(
        "[origins.shop]\nurl = '{}'\nchanges-url = '{}'\nfollow-changes = true\ntimeout = '20s'\nmax-lag = '1m'
         [sources.item]\nkey = 'item:{{id:int}}'\norigin = 'shop'
         query = 'SELECT i.name, t.label FROM items i JOIN tags t ON t.id = i.tag WHERE i.id = {{id}}'",
        database.url(),
        database.url_through(link.port())
    );
    let site = Site::start(&config);
    (database, link, site)
}

fn a_stream_that_flushes_lags_and_is_lost(engine: Engine) {
    let (database, link, site) = following(engine);
    let window = site.open("");
    window.until(
        "/items\\s*By key/.test(textOf('#opened')) && /tags\\s*Empties/.test(textOf('#opened'))",
        || (),
    );
    let mut labels = 0..;
    window.until_first_screen_has(&["frequent flushes", "tags", "untraced", "index"], || {
        database.sql(&format!("UPDATE tags SET label = '{}'", labels.next().unwrap()));
    });
    assert!(window.value("textsOf('.finding p code').join()").to_string().contains("CREATE INDEX"));

    link.limit_rate(Some(50_000));
    let rows = if engine == Engine::MariaDb { "seq_2_to_3000" } else { "generate_series(2, 3000) AS seq" };
    database.sql(&format!("INSERT INTO items SELECT seq, 1, REPEAT('n', 1000) FROM {rows}"));
    window.until_first_screen_has(&["stream lag", "shop", "behind"], || ());

    link.limit_rate(None);
    database.kill();
    window.until_first_screen_has(&["stream lost", "shop", "is down"], || ());
    window.until("isInView('.finding', ['stream lost', textOf('#source-item .state small')])", || ());
    assert!(window.text("#source-item").contains("Stream down"));
}

#[test]
fn a_mariadb_stream_that_flushes_lags_and_is_lost() {
    a_stream_that_flushes_lags_and_is_lost(Engine::MariaDb);
}

#[test]
fn a_postgresql_stream_that_flushes_lags_and_is_lost() {
    a_stream_that_flushes_lags_and_is_lost(Engine::Postgres);
}

#[test]
fn a_stale_value() {
    let origin = origin();
    let site = Site::start(&sources(&origin).replace("null-ttl", "audit = 100\nnull-ttl"));
    let mut client = site.node.client();
    let mut versions = 0..;
    site.open("").until_first_screen_has(&["stale value", "item", "changed unannounced"], || {
        client.call(["GET", "item:1"]);
        let version = versions.next().unwrap().to_string();
        origin.respond(move |_| Response::ok(&version));
    });
}
