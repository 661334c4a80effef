//! The shop in `examples/`, run as its instructions say.

use std::process::Command;

use tidewall_testkit::Engine;

use crate::rig::server;

/// Debian's own, which has its redis-py.
const PYTHON: &str = "/usr/bin/python3";
const TOUR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shop/tour.py");

const SHOWN: &str = "\
At first
  purchases:1 is Product 8 (Category 8), Product 3 (Category 3), Product 45 (Category 20)
UPDATE products SET name = 'Teapot' WHERE id = 8
  93 of 100 keys stayed cached
  purchases:1 is Teapot (Category 8), Product 3 (Category 3), Product 45 (Category 20)
UPDATE categories SET name = 'Kitchen' WHERE id = 8
  86 of 100 keys stayed cached
  purchases:1 is Teapot (Kitchen), Product 3 (Category 3), Product 45 (Category 20)
INSERT INTO order_lines VALUES (301, 1, 50)
  99 of 100 keys stayed cached
  purchases:1 is Teapot (Kitchen), Product 3 (Category 3), Product 45 (Category 20), Product 50 (Category 25)
UPDATE products SET stock = stock - 1
  100 of 100 keys stayed cached
  purchases:1 is Teapot (Kitchen), Product 3 (Category 3), Product 45 (Category 20), Product 50 (Category 25)
";

on_both_databases!(the_tour_shows_a_join_that_stays_fresh_and_mostly_cached);

fn the_tour_shows_a_join_that_stays_fresh_and_mostly_cached(engine: Engine) {
    let database = engine.start_with_change_log();
    database.sql(include_str!("../../../../examples/shop/schema.sql"));
    let sql_client = match engine {
        Engine::MariaDb => format!("mariadb --no-defaults -h 127.0.0.1 -P {} -u root test", database.port()),
        Engine::Postgres => {
            database.sql(include_str!("../../../../examples/shop/postgres.sql"));
            format!("psql --no-psqlrc {}", database.url())
        }
    };
    let config = include_str!("../../../../examples/shop/tidewall.toml");
    let node = server(config).env("SHOP_URL", &database.url()).start();

    let mut tour = Command::new(PYTHON);
    let output = tour.args([TOUR, "--port", &node.port().to_string()]).args(sql_client.split(' ')).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), SHOWN);
}
