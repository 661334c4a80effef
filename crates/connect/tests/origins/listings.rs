//! Listings in pages.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use async_trait::async_trait;
use fastrand::Rng;
use tidewall_connect::Definition;
use tidewall_shield::{Listing, LoadError, Pacer};
use tidewall_testkit::MariaDb;

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, sqlite: Sqlite => [
    pages_list_what_one_statement_does,
    a_key_that_stays_is_listed_however_the_others_change,
    a_scan_fails_if_its_keys_are_put_in_another_order_meanwhile,
]);

mod limited {
    use super::*;

    suite!(mysql: MySql, postgres: Postgres => [a_statement_limit_stops_no_listing]);

    /// One row in a hundred takes 5 ms, so that a whole scan takes at least a second.
    fn a_statement_limit_stops_no_listing(kind: Kind) {
        let db = Db::private(kind);
        let name = db.items(20_000);
        let slow = format!("CASE WHEN id % 100 = 0 THEN {} ELSE true END", db.stall("0.005"));
        db.sql(&format!("CREATE VIEW slow AS SELECT id, name FROM {name} WHERE {slow}"));
        let limit = if MariaDb::is_mysql() { "max_execution_time = 700" } else { "max_statement_time = 0.7" };
        db.sql(&db.dialect(
            format!(
                "CREATE USER reader IDENTIFIED BY 'pw'; GRANT SELECT ON slow TO reader; SET GLOBAL {limit}"
            ),
            format!(
                "CREATE ROLE reader LOGIN PASSWORD 'pw'; GRANT SELECT ON slow TO reader; ANALYZE {name};
                 ALTER ROLE reader SET statement_timeout = '700ms'"
            ),
            String::new(),
        ));
        let url = db.url().replace(db.dialect("root@", "app@", ""), "reader:pw@");
        let mut ordered = table("k:{id}", "slow");
        ordered.warm_query = Some("SELECT s.id AS n FROM slow s ORDER BY name DESC".into());
        // MySQL shows a view's definition only with a further privilege, without which there is no gate.
        let all = db.dialect(Listing::Warm, Listing::All, Listing::All);
        for (definition, listing) in [(table("k:{id}", "slow"), all), (ordered, Listing::Warm)] {
            let listed = BTreeSet::from_iter(Source::new(&url, definition).list(listing));
            assert_eq!(listed.len(), 20_000);
        }
    }
}

/// Runs a function before each query but the first.
struct Between<F>(usize, F);

#[async_trait]
impl<F: FnMut(usize) + Send> Pacer for Between<F> {
    async fn next_query(&mut self) {
        self.0 += 1;
        self.1(self.0);
    }
}

type Keys = BTreeSet<Vec<Vec<u8>>>;

/// The keys, and how many queries they took.
fn scan(
    db: &Db,
    definition: Definition,
    between: impl FnMut(usize) + Send,
) -> Result<(Keys, usize), LoadError> {
    let mut keys = Keys::new();
    let mut pacer = Between(0, between);
    let mut sink = |parts: &[&[u8]]| {
        keys.insert(parts.iter().map(|part| part.to_vec()).collect());
        ControlFlow::Continue(())
    };
    RUNTIME.block_on(db.source(definition).loader.list_in_pages(Listing::All, &mut sink, &mut pacer))?;
    Ok((keys, pacer.0))
}

/// Two to plan, a bound and a page twice, and one to verify the order.
const QUERIES_OF_TWO_PAGES: usize = 6;

/// Spellings that a loose collation finds equal, and text that needs quoting.
fn text(rng: &mut Rng) -> String {
    let letters = ["a", "A", "á", "b", "B", " ", "''", "%", "?", "ß", "ss", "{", "--"];
    format!("'{}'", (0..rng.usize(1..5)).map(|_| letters[rng.usize(..letters.len())]).collect::<String>())
}

fn pages_list_what_one_statement_does(kind: Kind) {
    type Literal = fn(&mut Rng) -> String;
    let db = Db::shared(kind);
    let rng = &mut Rng::with_seed(1);
    let integer: Literal = |rng| ((1_i64 << 60) * rng.i64(-1..=1) + rng.i64(0..700)).to_string();
    let few: Literal = |rng| ["NULL", "1", "2", "2", "2"][rng.usize(..5)].into();
    let decimal: Literal = |rng| format!("1234567890123456.{:04}", rng.u32(..3000));
    let date: Literal = |rng| format!("'2024-02-{:02} 01:02:03.{:03}'", rng.u8(1..=29), rng.u32(..200));
    let zero_date: Literal = |rng| format!("'{}-{:02}-00'", rng.u32(1000..3000), rng.u8(..=12));
    let label: Literal = |rng| ["'2'", "'1'", "'a'"][rng.usize(..3)].into();
    let bytes: Literal = |rng| format!("X'{:04x}'", rng.u16(..));
    let escaped: Literal = |rng| format!(r"'\x{:04x}'", rng.u16(..));
    let mixed: Literal = |rng| match rng.u8(..4) {
        0 => text(rng),
        1 => format!("X'{:04x}'", rng.u16(..)),
        2 => format!("{}.5", rng.u16(..)),
        _ => rng.u16(..).to_string(),
    };
    let mut cases: Vec<[(&str, Literal); 2]> = vec![
        [("BIGINT", integer), ("INT", few)],
        [("INT", few), ("VARCHAR(12)", text)],
        [("CHAR(12)", text), ("BIGINT", integer)],
        // SQLite would keep it as a float, with too few digits.
        [("DECIMAL(22, 4)", db.dialect(decimal, decimal, integer)), ("INT", few)],
    ];
    cases.extend(db.dialect::<Vec<[(&str, Literal); 2]>>(
        vec![
            [("VARCHAR(12) CHARACTER SET latin1", text), ("INT", few)],
            [("DATETIME(3)", date), ("TIMESTAMP(3) NULL", date)],
            [("VARBINARY(4)", bytes), ("ENUM('2', '1', 'a')", label)],
            [("INT", |rng| rng.u8(..3).to_string()), ("DATE", zero_date)],
        ],
        vec![[("TIMESTAMPTZ", date), ("BYTEA", escaped)], [("BYTEA", escaped), ("TEXT", text)]],
        vec![[("", mixed), ("TEXT COLLATE NOCASE", text)], [("TEXT COLLATE NOCASE", text), ("BLOB", bytes)]],
    ));
    for [(first_type, first), (second_type, second)] in cases {
        let name = unique("t");
        let rows: Vec<_> = (0..2500).map(|_| format!("({}, {})", first(rng), second(rng))).collect();
        db.sql(&format!(
            "{} CREATE TABLE {name} (a {first_type}, b {second_type}); INSERT INTO {name} VALUES {};
             CREATE INDEX {name}_key ON {name} (a, b); CREATE VIEW {name}_view AS SELECT t.b AS y, a AS x FROM {name} t",
            db.dialect("SET sql_mode = '';", "", ""),
            rows.join(",")
        ));
        let listed_by = |sql: String| query("k:{x}/{y}", "SELECT {x}, {y}").listed_by(&sql);
        let at_once = listed_by(format!("SELECT a AS x, b AS y FROM {name} LIMIT 9999"));
        let (expected, queries) = scan(&db, at_once, |_| ()).unwrap();
        assert!(expected.len() > 500 && queries == 1, "{first_type}: {}, {queries}", expected.len());
        for definition in [table("k:{a}/{b}", &name), listed_by(format!("SELECT * FROM {name}_view"))] {
            let (keys, queries) = scan(&db, definition, |_| ()).unwrap();
            assert!(keys == expected, "{first_type}, {second_type}: {} of {}", keys.len(), expected.len());
            // No date without a day can be a bound.
            assert!(queries >= QUERIES_OF_TWO_PAGES || second_type == "DATE", "{first_type}: {queries}");
        }
    }
}

fn a_key_that_stays_is_listed_however_the_others_change(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(8000);
    // Each bound is a multiple of a thousand at first, and is deleted before its page is read.
    let churn = |query: usize| {
        db.sql(&format!(
            "DELETE FROM {name} WHERE id % 2 = 0 AND id <= {query} * 400; INSERT INTO {name} VALUES (-{query}, 'new');
             UPDATE {name} SET name = 'moved' WHERE id % 7 = {query}"
        ));
    };
    let (keys, queries) = scan(&db, table("k:{id}", &name), churn).unwrap();
    assert!(queries >= QUERIES_OF_TWO_PAGES);
    assert!((1..8000).step_by(2).all(|id: usize| keys.contains(&vec![id.to_string().into_bytes()])));
}

fn a_scan_fails_if_its_keys_are_put_in_another_order_meanwhile(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1500);
    db.sql(&format!("CREATE INDEX {name}_key ON {name} (name)"));
    let reorder = db.dialect(
        format!("ALTER TABLE {name} MODIFY name VARCHAR(80) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
        format!("ALTER TABLE {name} ALTER name TYPE VARCHAR(80) COLLATE \"POSIX\""),
        format!("DROP TABLE {name}; CREATE TABLE {name} (id INT, name TEXT COLLATE NOCASE)"),
    );
    let between = |query| {
        if query == 4 {
            db.sql(&reorder);
        }
    };
    let error = scan(&db, table("k:{name}", &name), between).unwrap_err();
    assert!(error.to_string().contains("the schema changed"), "{error}");
}
