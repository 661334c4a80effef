//! Statements in the log that change no value of a source.

use tidewall_connect::{Columns, Definition, Fetch, Format, Rule};
use tidewall_testkit::MariaDb;

use crate::rig::{Db, dialect, items, query, source, start_server};

fn whole_rows() -> Definition {
    let fetch = Fetch::Table { table: "items".into(), columns: Columns::All, condition: None };
    let mut definition = Definition::new("row:{id}".parse().unwrap(), fetch);
    definition.format = Format::Json;
    definition
}

#[test]
fn a_hosts_own_statements_flush_nothing_unless_they_can_reach_a_source() {
    let db = Db::alone();
    db.sql(
        "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT, name TEXT);
         CREATE TABLE rds_heartbeat2 LIKE mysql.rds_heartbeat2;
         CREATE TRIGGER carry AFTER INSERT ON rds_heartbeat2 FOR EACH ROW UPDATE items SET name = 'carried';
         CREATE FUNCTION own_id() RETURNS INT DETERMINISTIC RETURN 1",
    );
    let cache = db.cache(&[items(), source("beat:{id}", "mysql.rds_heartbeat2")]);
    let flushed_by = |sql: &str| cache.flushed_by(&format!("SET binlog_format = STATEMENT; {sql}"));
    assert_eq!(cache.read("item:1"), "n1");
    for sql in [
        "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,7) ON DUPLICATE KEY UPDATE value = 7",
        "USE mysql; UPDATE rds_heartbeat2 SET value = UNIX_TIMESTAMP()",
        "/* internal */ DELETE FROM `mysql`.`rds_heartbeat2` WHERE id = 1",
    ] {
        assert_eq!(flushed_by(sql), "beat", "{sql}");
    }
    let reset = dialect("RESET QUERY CACHE; FLUSH QUERY CACHE", "FLUSH OPTIMIZER_COSTS");
    assert_eq!(flushed_by(&format!("{reset}; FLUSH PRIVILEGES; FLUSH STATUS")), "");
    assert_eq!((cache.read("item:1").as_str(), cache.loads("item")), ("n1", 1));

    for sql in [
        "INSERT INTO mysql.rds_heartbeat2 (id) VALUES (own_id())",
        "INSERT INTO rds_heartbeat2 (id) VALUES (1)",
    ] {
        assert!(flushed_by(sql).contains("item"), "{sql}");
    }
    assert_eq!(cache.read("item:1"), "carried");
}

#[test]
fn ddl_flushes_only_the_sources_whose_values_it_can_change() {
    let db = Db::shared();
    let mut ruled = query("ruled:{id:int}", "SELECT {id} AS id");
    ruled.invalidated_by = vec![Rule::new("items", Some("ruled:{id}".parse().unwrap()))];
    let joined = query("query:{id}", "SELECT name FROM items WHERE id = {id}");
    let cache = db.cache(&[items(), joined, whole_rows(), ruled]);
    let every = "item query row ruled";
    for (round, (ddl, flushed)) in [
        ("CREATE INDEX named ON items (name)", ""),
        ("ALTER TABLE items DROP INDEX named, ADD UNIQUE once (name), COMMENT 'x'", ""),
        ("DROP INDEX once ON items; OPTIMIZE TABLE items; ALTER TABLE items ENGINE = InnoDB", ""),
        ("CREATE TABLE IF NOT EXISTS items (id INT); ALTER TABLE items AUTO_INCREMENT = 9", ""),
        ("ALTER TABLE items ALTER name SET DEFAULT 'none'", ""),
        ("ALTER TABLE items ADD extra INT DEFAULT 7", "row ruled"),
        ("ALTER TABLE items ADD other INT AFTER name", "row ruled"),
        ("ALTER TABLE items CHANGE extra more BIGINT", "row ruled"),
        ("ALTER TABLE items DROP other", "row ruled"),
        ("ALTER TABLE items ADD early INT AFTER id", every),
        ("ALTER TABLE items DROP early", every),
        ("ALTER TABLE items MODIFY name VARCHAR(80)", every),
        ("ALTER TABLE items DROP more, DROP name, ADD name VARCHAR(80)", every),
    ]
    .into_iter()
    .enumerate()
    {
        let mut names: Vec<_> = cache.flushed_by(ddl).split_whitespace().map(String::from).collect();
        names.sort();
        assert_eq!(names.join(" "), flushed, "{ddl}");
        cache.read("item:1");
        cache.traces(&format!("UPDATE items SET name = 'v{round}' WHERE id = 1"));
        assert_eq!(cache.read("item:1"), format!("v{round}"), "{ddl}");
    }
}

#[test]
fn a_query_that_is_planned_again_while_its_table_is_rebuilt_is_not_flushed() {
    let db = Db::shared();
    let cache = db.cache(&[query("query:{id}", "SELECT name FROM items WHERE id = {id}")]);
    let rebuild = "OPTIMIZE TABLE items; ALTER TABLE items ENGINE = InnoDB;";
    let round = format!("CREATE INDEX named ON items (name); {rebuild} DROP INDEX named ON items; {rebuild}");
    cache.traces(&round.repeat(5));
}

#[test]
fn a_table_is_traced_with_a_primary_key_that_the_server_made_and_hides() {
    let hiding = [
        "--loose-sql-generate-invisible-primary-key=ON",
        "--loose-show-gipk-in-create-table-and-information-schema=OFF",
    ];
    let db = Db::on(&start_server(&hiding));
    // MariaDB makes no such key, and has the nearest thing to it.
    let own_key =
        if MariaDb::is_mysql() { "" } else { "my_row_id INT INVISIBLE AUTO_INCREMENT PRIMARY KEY," };
    db.sql(&format!("CREATE TABLE bare ({own_key} id INT, name TEXT); INSERT INTO bare VALUES (7, 'old')"));
    let cache = db.cache(&[source("bare:{id}", "bare")]);
    assert_eq!(cache.read("bare:7"), "old");
    cache.traces("UPDATE bare SET name = 'new'");
    assert_eq!(cache.read("bare:7"), "new");
}

#[test]
fn a_server_with_no_prepared_statements_left_is_followed() {
    let db = Db::on(&start_server(&["--max-prepared-stmt-count=0"]));
    db.sql(
        "CREATE TABLE words (word VARCHAR(9) CHARSET latin1 PRIMARY KEY, item INT, KEY (item));
            INSERT INTO words VALUES ('é', 1)",
    );
    let sql = "SELECT concat(name, '!') AS name FROM words JOIN items ON id = item WHERE word = {word}";
    let cache = db.cache(&[query("word:{word}", sql)]);
    assert_eq!(cache.read("word:é"), r#"[{"name":"n1!"}]"#);
    cache.traces("UPDATE items SET name = 'new' WHERE id = 1");
    cache.sync();
    assert_eq!(cache.read("word:é"), r#"[{"name":"new!"}]"#);
}
