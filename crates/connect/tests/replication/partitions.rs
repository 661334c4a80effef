//! Partitions and inheritance children.

use crate::rig::*;

const PARTITIONED: &str = "
CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
CREATE TABLE upper PARTITION OF items FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
CREATE TABLE high (name text, id int NOT NULL);
ALTER TABLE upper ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO items VALUES (1, 'one'), (2, 'two'), (11, 'eleven');";

#[test]
fn rows_are_traced_in_every_partition_and_between_them() {
    let db = Db::new(PARTITIONED);
    let cache = db.follow(&[items(), table("high:{id}", "high")]);
    let moved = [("item:1", "absent"), ("item:12", "one"), ("high:12", "one")];
    cache.traces(&db, "UPDATE items SET id = 12 WHERE id = 1", &moved);
    cache.traces(
        &db,
        "UPDATE high SET name = 'new' WHERE id = 11",
        &[("item:11", "new"), ("high:11", "new")],
    );
    cache.flushes(&db, "TRUNCATE low", "item:2", "absent");
    assert_eq!(cache.stream("high").flushes, 0);
    assert_eq!(db.published(), ["high", "low"]);
}

#[test]
fn partitions_may_be_attached_created_and_detached() {
    let db = Db::new(PARTITIONED);
    let cache = db.follow(&[items()]);
    let attach =
        "CREATE TABLE late (id int PRIMARY KEY, name text); INSERT INTO late VALUES (21, 'attached');
                  ALTER TABLE upper ATTACH PARTITION late FOR VALUES FROM (20) TO (30)";
    cache.flushes(&db, attach, "item:21", "attached");
    let create = "CREATE TABLE rest PARTITION OF items DEFAULT; INSERT INTO items VALUES (99, 'created')";
    cache.flushes(&db, create, "item:99", "created");
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:21", "new"), ("item:99", "new")]);
    cache.flushes(&db, "ALTER TABLE items DETACH PARTITION low", "item:1", "absent");
}

#[test]
fn a_partition_that_comes_and_goes_between_two_readings_is_noticed() {
    let db = Db::new(PARTITIONED);
    let cache = db.follow(&[items()]);
    cache.hold(&["item:1"]);
    // In one transaction, so that no reading can see it. A session reports its counts when it ends.
    db.session().run(
        "BEGIN; CREATE TABLE late (id int PRIMARY KEY, name text);
         ALTER TABLE upper ATTACH PARTITION late FOR VALUES FROM (20) TO (30);
         ALTER TABLE upper DETACH PARTITION late; COMMIT",
    );
    tidewall_testkit::eventually("the source is invalidated", || !cache.is_held("item:1"));
}

#[test]
fn a_new_partition_without_an_identity_is_not_published() {
    let db = Db::new(
        "CREATE TABLE items (id int, name text) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF items FOR VALUES IN (1); ALTER TABLE one REPLICA IDENTITY FULL",
    );
    let cache = db.follow(&[items()]);
    db.run("CREATE TABLE two PARTITION OF items FOR VALUES IN (2); INSERT INTO items VALUES (2, 'old')");
    let cause = cache.lost("item", "`two` has no replica identity");
    db.run("UPDATE items SET name = 'allowed'");
    db.mend(&cause);
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:2", "new")]);
}

#[test]
fn a_publication_may_report_partitions_as_their_root() {
    let db = Db::new(&format!(
        "{PARTITIONED} ALTER TABLE items REPLICA IDENTITY FULL;
         CREATE PUBLICATION whole FOR TABLE items WITH (publish_via_partition_root)"
    ));
    let sources = [items(), table("high:{id}", "high"), table("named:{name}", "items")];
    let cache = Cache::start(with_publication(&db.url(), "whole"), &sources).ready();
    let moved = [("item:11", "absent"), ("item:12", "eleven"), ("high:11", "absent"), ("high:12", "eleven")];
    cache.traces(&db, "UPDATE items SET id = 12 WHERE id = 11", &moved);
    // The stream gives the root's full identity, while the partition logged only its primary key.
    cache.flushes(&db, "UPDATE items SET name = 'uno' WHERE id = 1", "named:one", "absent");
    cache.flushes(&db, "TRUNCATE low", "item:2", "absent");
}

#[test]
fn inheritance_children_count_as_their_parent() {
    let db = Db::new(ITEMS);
    let cache = db.follow_items();
    let inherit = "CREATE TABLE child (name text, id int PRIMARY KEY); INSERT INTO child VALUES ('heir', 7);
                   ALTER TABLE child INHERIT items";
    cache.flushes(&db, inherit, "item:7", "heir");
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new"), ("item:7", "new")]);
    cache.flushes(&db, "ALTER TABLE child NO INHERIT items", "item:7", "absent");
}
