//! Against real databases.

use std::fs;
use std::net::TcpListener;

use serde_json::Value;
use tidewall_testkit::Engine;

use crate::rig::{Folder, figures};

const ITEMS: &str = r#"
[sources.item]
key = "item:{id}"
origin = "shop"
table = "items"
columns = "*"
db = 3
bloom = true
warm = true
"#;

/// More rows than the drill reads.
fn items() -> String {
    let rows: Vec<_> = (1..=1500).map(|id| format!("({id})")).collect();
    format!("CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES {};", rows.join(","))
}

#[track_caller]
fn assert_protected(source: &Value) {
    assert_eq!((&source["keys"], &source["gate"]), (&1000.into(), &"built".into()), "{source:#}");
    for (flood, most) in [("penetration", 10), ("breakdown", 1), ("avalanche", 500)] {
        let [without, with] = figures(source, flood, "queries");
        assert!(with <= most && without > with, "{source:#}");
        let [without, with] = figures(source, flood, "peak_concurrency");
        assert!(without <= 3 && with <= 2, "{source:#}");
        assert_eq!(figures(source, flood, "errors"), [0, 0]);
    }
    assert!(figures(source, "avalanche", "queries")[1] > 0, "the cache was not cold");
}

#[test]
fn a_database_is_flooded_and_nothing_else_is_touched() {
    for engine in Engine::ALL {
        let db = engine.start_with_change_log();
        db.sql(&items());
        let written = || match engine {
            Engine::MariaDb => db.sql("SELECT @@gtid_binlog_pos"),
            Engine::Postgres => {
                db.sql("SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots")
            }
        };
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = db.url();
        let address = taken.local_addr().unwrap();
        let folder = Folder::with_config(&format!(
            "[server]\nport = {}\nhttp = '{address}'\nsave = '1 0'\n[shared]\nurl = 'redis://{address}'\n\
             [origins.shop]\nurl = '{url}'\nfollow-changes = true\nmax-concurrency = 2\ntimeout = '30s'\n{ITEMS}",
            address.port()
        ));
        let before = written();
        let results = folder.results("--up-to 3");
        assert_protected(&results["sources"][0]);
        assert_eq!(results["ramp"].as_array().unwrap().len(), 3);

        assert_eq!(written(), before);
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
        taken.set_nonblocking(true).unwrap();
        assert!(taken.accept().is_err(), "the shared tier was called");
    }
}

#[test]
fn the_results_are_a_table_unless_json_is_asked_for() {
    let empty =
        "[sources.none]\nkey = 'none:{id}'\norigin = 'shop'\ntable = 'none'\ncolumns = '*'\nformat = 'hash'";
    let folder = Folder::with_config(&format!(
        "[origins.shop]\nurl = 'sqlite:shop.db'\ntimeout = '30s'\n{ITEMS}{empty}"
    ));
    let shop = rusqlite::Connection::open(folder.0.path().join("shop.db")).unwrap();
    shop.execute_batch(&(items() + "CREATE TABLE none (id INTEGER PRIMARY KEY)")).unwrap();
    let ended = folder.drill("--yes --up-to 2");
    for part in [
        "Source item",
        "Source none",
        "avalanche",
        "It has no gate",
        "times of misses",
        "max-concurrency = 2",
    ] {
        assert!(ended.status == Some(0) && ended.stdout.contains(part), "{part}: {ended:#?}");
    }
}
