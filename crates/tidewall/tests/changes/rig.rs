//! A followed table that Tidewall reaches as an ordinary user with a password.

use tidewall_testkit::{Database, Node, NodeBuilder};

pub const TIDEWALL: &str = env!("CARGO_BIN_EXE_tidewall");
pub const PASSWORD: &str = "hunter2";

/// Makes the table, and the user `cache` with no more privileges than following it takes.
pub fn with_users(database: Database) -> Database {
    database.sql("CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'Ada')");
    database.sql(&match database {
        Database::MariaDb(_) => format!(
            "CREATE USER cache IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT ON test.users TO cache;
             GRANT REPLICATION SLAVE, BINLOG MONITOR ON *.* TO cache"
        ),
        Database::Postgres(_) => format!(
            "CREATE ROLE cache LOGIN REPLICATION PASSWORD '{PASSWORD}';
             GRANT CREATE ON DATABASE postgres TO cache;
             ALTER TABLE users OWNER TO cache"
        ),
    });
    database
}

/// `follow-changes` is on line 3.
pub fn config(database: &Database, changes_port: u16) -> String {
    let as_cache = |url: String| {
        let scheme = url.split_once("://").unwrap().0;
        let address = url.split_once('@').unwrap().1;
        format!("{scheme}://cache:{PASSWORD}@{address}")
    };
    format!(
        "[origins.shop]
        url = '{}'
        follow-changes = true
        changes-url = '{}'
        timeout = '20s'

        [sources.user]
        key = 'user:{{id}}'
        origin = 'shop'
        table = 'users'
        columns = ['name']
        format = 'value'
        ttl = '1h'
        null-ttl = '1h'
        bloom = true",
        as_cache(database.url()),
        as_cache(database.url_through(changes_port)),
    )
}

pub fn server(config: &str) -> NodeBuilder {
    Node::builder(TIDEWALL).flags(["--threads", "2", "--loglevel", "debug"]).config(config)
}

/// Any other password that a test makes up begins with this one.
#[track_caller]
pub fn assert_no_password(text: &str) {
    assert!(!text.contains(PASSWORD), "the password is in:\n{text}");
}
