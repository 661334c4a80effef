//! What a database server sees of Tidewall, and what happens when it goes away.

use std::thread;
use std::time::Instant;

use tidewall_connect::{Connector, Definition, OriginOptions};
use tidewall_shield::{Listing, Loaded};
use tidewall_testkit::{Proxy, eventually};

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, pgbouncer: Pooled => [
    each_load_is_one_select,
    a_query_has_stopped_when_its_load_times_out,
    a_dropped_load_or_listing_is_cancelled,
    loads_and_listings_share_the_pool,
    a_silent_connection_ends_loads_and_listings,
]);

mod direct {
    use super::*;

    suite!(mysql: MySql, postgres: Postgres => [loads_outlive_dead_connections_and_a_restart]);

    fn loads_outlive_dead_connections_and_a_restart(kind: Kind) {
        let db = Db::private(kind);
        let source = db.source(column("k:{id}", &db.items(1), "name"));
        assert_eq!(source.get("k:1"), found("n1"));
        match &db {
            Db::MySql(server) => server.cut_connections(),
            other => other.postgres().cut_connections(),
        }
        assert_eq!(source.get("k:1"), found("n1"));
        match &db {
            Db::MySql(server) => server.stop(),
            other => other.postgres().stop(),
        }
        assert!(source.try_get("k:1", PATIENCE).unwrap_err().to_string().contains("cannot connect"));
        match &db {
            Db::MySql(server) => server.start_again(),
            other => other.postgres().start_again(),
        }
        assert_eq!(source.get("k:1"), found("n1"));
    }
}

fn running(db: &Db, text: &str) -> usize {
    match db {
        Db::MySql(server) => server.running(text),
        other => other.postgres().running(text),
    }
}

/// A source whose key is how many seconds its load takes, and a text by which to know its statements.
fn sleeper(db: &Db) -> (Definition, String) {
    let mark = unique("mark");
    let select = |seconds| format!("SELECT 1 AS {mark} WHERE {}", db.stall(seconds));
    (query("k:{seconds}", &select("{seconds}")).listed_by(&select("600")), mark)
}

fn each_load_is_one_select(kind: Kind) {
    let db = Db::private(kind);
    let name = db.items(600);
    let selects = |text| match &db {
        Db::MySql(server) => server.selects(),
        // Each new connection asks once which server it has reached.
        other if str::is_empty(text) => {
            other.postgres().selects("") - other.postgres().selects("pg_postmaster_start_time")
        }
        other => other.postgres().selects(text),
    };
    let by_table = db.source(table("k:{id}", &name));
    let by_query = db.source(query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}")));
    let before = selects(&name);
    assert_eq!(by_table.json("k:1")["id"], 1);
    assert_eq!(selects(&name), before + 1, "describing a table does not read it");
    assert_eq!(by_query.json("k:1")["id"], 1);

    let before = selects("");
    let keys: Vec<_> = (1..=500).map(|id| format!("k:{id}")).collect();
    let begin = |size: usize| [by_table.begin(&keys[..size], PATIENCE), by_query.begin(&keys[..1], PATIENCE)];
    for load in [1, 2, 3, 77, 500, 1, 9, 500].map(begin).into_iter().flatten() {
        assert!(
            RUNTIME.block_on(load).unwrap().unwrap().iter().all(|answer| matches!(answer, Loaded::Found(_)))
        );
    }
    assert_eq!(selects(""), before + 16);
}

fn a_query_has_stopped_when_its_load_times_out(kind: Kind) {
    let db = Db::shared(kind);
    let (definition, mark) = sleeper(&db);
    let source = Source::on(&connector(&db.url(), 1), definition);
    assert_eq!(source.json("k:0")[&mark], 1);
    let start = Instant::now();
    assert_eq!(source.try_get("k:60", ROOMY).unwrap_err().to_string(), "timed out after 2s");
    assert!(start.elapsed() < ROOMY * 5, "the loader gave up waiting for its cancel");
    assert_eq!(running(&db, &mark), 0);
}

fn a_dropped_load_or_listing_is_cancelled(kind: Kind) {
    let db = Db::shared(kind);
    let (definition, mark) = sleeper(&db);
    let source = Source::on(&connector(&db.url(), 2), definition);
    assert_eq!(source.json("k:0")[&mark], 1);
    let load = source.begin(&["k:600"], PATIENCE * 20);
    let loader = source.loader.clone();
    let listing =
        RUNTIME.spawn(async move { loader.list(Listing::All, &mut |_| unreachable!("it sleeps")).await });
    eventually("both run", || running(&db, &mark) == 2);
    load.abort();
    listing.abort();
    eventually("both have stopped", || running(&db, &mark) == 0);
}

fn loads_and_listings_share_the_pool(kind: Kind) {
    let db = Db::shared(kind);
    let (definition, mark) = sleeper(&db);
    let connector = connector(&db.url(), 2);
    let slow = Source::on(&connector, definition);
    let listed = Source::on(&connector, table("k:{id}", &db.items(1)));
    let loads = [(); 4].map(|()| slow.begin(&["k:60"], PATIENCE * 2));
    eventually("the pool is full", || running(&db, &mark) == 2);
    thread::scope(|scope| {
        let listing = scope.spawn(|| listed.list(Listing::All));
        assert!(listed.try_get("k:1", SHORT).is_err());
        assert_eq!((running(&db, &mark), listing.is_finished()), (2, false));
        loads.iter().for_each(|load| load.abort());
        assert_eq!(listing.join().unwrap(), ["k:1"]);
    });
    assert_eq!(listed.json("k:1")["name"], "n1");
}

fn a_silent_connection_ends_loads_and_listings(kind: Kind) {
    let db = Db::shared(kind);
    let url = db.url();
    let (_, port) = url.rsplit_once(':').unwrap();
    let port = port.split('/').next().unwrap();
    let proxy = Proxy::start(port.parse().unwrap());
    let mut options = OriginOptions::new(url.replace(port, &proxy.port().to_string()));
    options.timeout = SHORT;
    options.max_connections = 1;
    let source = Source::on(&Connector::new(options).unwrap(), column("k:{id}", &db.items(1), "name"));
    assert_eq!(source.get("k:1"), found("n1"));

    proxy.hang();
    let start = Instant::now();
    assert!(source.try_get("k:1", SHORT).unwrap_err().to_string().contains("timed out"));
    assert!(start.elapsed() >= SHORT * 5, "nothing showed that the query had stopped");
    assert!(source.try_list(Listing::All, 9).unwrap_err().to_string().contains("timed out"));
    proxy.resume();
    assert_eq!(source.get("k:1"), found("n1"));
    proxy.cut();
    assert_eq!(source.get("k:1"), found("n1"));
}
