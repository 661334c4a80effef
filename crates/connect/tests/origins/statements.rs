//! MySQL's limit on prepared statements, which all of a server's clients share.

use std::collections::BTreeSet;

use tidewall_connect::{Definition, Format};
use tidewall_shield::{Listing, Loaded};

use crate::rig::*;

#[test]
fn however_many_nodes_connect_most_statements_are_left_to_others() {
    let db = Db::private(Kind::MySql);
    let name = db.items(64);
    for limit in [40, 400] {
        db.sql(&format!("SET GLOBAL max_prepared_stmt_count = {limit}, GLOBAL max_connections = 20"));
        let nodes: Vec<_> =
            (0..12).map(|_| Source::on(&connector(&db.url(), 1), column("k:{id}", &name, "name"))).collect();
        for node in &nodes {
            for len in [1, 2, 4, 8, 16, 32, 64] {
                let keys: Vec<_> = (1..=len).map(|id| format!("k:{id}")).collect();
                assert_eq!(node.load(&keys).pop(), Some(found(format!("n{len}"))));
            }
        }
        let kept = 12 * (limit / 80);
        tidewall_testkit::eventually("the rest is closed", || {
            db.mariadb().status("Prepared_stmt_count") == kept
        });
    }
}

#[test]
fn a_server_that_has_none_left_gives_the_same_answers() {
    let db = Db::private(Kind::MySql);
    let name = db.table(
        "id BIGINT UNSIGNED PRIMARY KEY, word VARCHAR(20) CHARACTER SET latin1, bytes VARBINARY(4), single FLOAT,
         `double` DOUBLE, price DECIMAL(9, 2), day DATE, moment DATETIME(6), instant TIMESTAMP(3) NULL, span TIME(2),
         year YEAR, bits BIT(9), padded INT(5) ZEROFILL, KEY (word)",
        r"(18446744073709551615, 'é\\''; --', X'ff00', 1.2345678, 0.1e0 + 0.2e0, -1.5, '2024-02-29',
           '2024-02-29 01:02:03.000400', '2024-02-29 01:02:03.5', '-838:00:01.25', 2024, 257, 7),
          (2, 'b', '', 16777216, 1e300, 0, NULL, NULL, NULL, '00:00:00', NULL, NULL, NULL)",
    );
    let many = db.items(2500);
    let ordered =
        format!("SELECT id, single, {{n}} + 1 FROM {name} WHERE id > {{n}} ORDER BY id DESC LIMIT 5");
    let cases: Vec<(Definition, Vec<&[u8]>)> = vec![
        (table("k:{id}", &name), vec![b"k:18446744073709551615", b"k:2", b"k:3"]),
        (column("k:{word}", &name, "span"), vec![r"k:é\'; --".as_bytes(), b"k:B", b"k:b", "k:缓".as_bytes()]),
        (column("k:{bytes}", &name, "price"), vec![b"k:\xff\0", b"k:\xff"]),
        (column("k:{single}", &name, "day"), vec![b"k:1.2345678", b"k:1.23457"]),
        (column("k:{instant:rest}", &name, "moment"), vec![b"k:2024-02-28T19:32:03.5Z"]),
        (query("k:{n:int}", &ordered).format(Format::JsonRows), vec![b"k:0", b"k:-1", b"k:2"]),
        (
            query("k:{w}", &format!("SELECT instant, {{w}} FROM {name} WHERE word = {{w}}")),
            vec![b"k:b", b"k:' OR ''='"],
        ),
    ];
    let answers = || {
        let answer = |(definition, keys): &(Definition, Vec<&[u8]>)| {
            db.check(definition.clone()).unwrap();
            db.source(definition.clone()).load(keys)
        };
        cases.iter().map(answer).collect::<Vec<_>>()
    };
    let prepared = answers();
    assert!(prepared.iter().all(|answers| matches!(answers[0], Loaded::Found(_))), "{prepared:?}");
    let planned_before = db.source(column("k:{id}", &many, "name"));
    assert_eq!(planned_before.get("k:1"), found("n1"));

    db.sql("SET GLOBAL max_prepared_stmt_count = 0");
    assert_eq!(answers(), prepared);
    assert_eq!(planned_before.load(&["k:2", "k:3"]), [found("n2"), found("n3")]);
    assert_eq!(BTreeSet::from_iter(planned_before.list(Listing::All)).len(), 2500);
}
