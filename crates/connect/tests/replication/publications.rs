//! Tidewall's own publication, and those that others made.

use tidewall_testkit::eventually;

use crate::rig::*;

#[test]
fn several_nodes_publish_at_once_and_again_when_the_publication_is_dropped() {
    let db = Db::new(ITEMS);
    let caches = [(); 3].map(|()| Cache::start(following(&db.url()), &[items()])).map(Cache::ready);
    caches.iter().for_each(|cache| cache.hold(&["item:1"]));
    db.run("DROP PUBLICATION tidewall; UPDATE items SET name = 'unsent'");
    caches.iter().for_each(|cache| cache.becomes("item:1", "unsent"));
    for (number, cache) in caches.iter().enumerate() {
        cache.traces(&db, &format!("UPDATE items SET name = {number}"), &[("item:1", &number.to_string())]);
    }
    assert_eq!((db.published(), db.slots().len()), (vec!["items".into()], 3));
}

#[test]
fn publishing_gives_way_to_a_lock() {
    let db = Db::new(ITEMS);
    db.run("BEGIN; LOCK items IN SHARE UPDATE EXCLUSIVE MODE");
    let cache = Cache::start(following(&db.url()), &[items()]);
    cache.lost("item", "lock timeout");
    db.run("COMMIT");
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn a_table_that_loses_its_identity_is_unpublished_and_only_its_source_is_lost() {
    let db = Db::new(&format!("{ITEMS} {}", ITEMS.replace("items", "others")));
    let cache = db.follow(&[items(), table("other:{id}", "others")]);
    cache.hold(&["other:1"]);
    db.run("ALTER TABLE items DROP CONSTRAINT items_pkey");
    let cause = cache.lost("item", "`items` has no replica identity");
    db.run("UPDATE items SET name = 'allowed'");
    assert_eq!(db.published(), ["others"]);
    assert!(cache.is_held("other:1"));
    db.mend(&cause);
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn a_transaction_that_wrote_before_its_table_was_published_is_waited_for() {
    let server = start_server();
    let db = Db::on(&server, "", &format!("{ITEMS} {}", ITEMS.replace("items", "others")));
    db.run("CREATE PUBLICATION theirs FOR TABLE others");
    let cache =
        Cache::start(with_publication(&db.url(), "theirs"), &[items(), table("other:{id}", "others")]);
    cache.hold(&["other:1"]);
    let writer = db.session();
    writer.run("BEGIN; UPDATE items SET name = 'unsent' WHERE id = 1");
    db.mend(&cache.lost("item", "`items` is not in the publication `theirs`"));
    cache.lost("item", &format!("process {}", writer.column("SELECT pg_backend_pid()")[0]));
    writer.run("PREPARE TRANSACTION 'slow'");
    cache.lost("item", "a prepared one");
    writer.run("COMMIT PREPARED 'slow'");
    cache.traces(
        &db,
        "UPDATE items SET name = 'new' WHERE id = 2",
        &[("item:1", "unsent"), ("item:2", "new")],
    );
}

#[test]
fn a_role_that_owns_nothing_follows_a_publication_of_any_name() {
    let db = Db::new(&ITEMS.replace("items", r#""It's""#));
    let options = with_publication(&db.role("REPLICATION"), r#"Their "o'wn", \"#);
    let source = table("item:{id}", "It's");
    let cache = Cache::start(options.clone(), std::slice::from_ref(&source));
    let cause = cache.lost("item", "there is no publication");
    assert_eq!(check(options.clone(), &source), Err(cause.clone()));
    db.mend(&cause);
    cache.traces(&db, r#"UPDATE "It's" SET name = 'new'"#, &[("item:1", "new")]);
    assert_eq!(check(options, &source), Ok(vec![]));
    assert!(db.is("count(*) = 1 FROM pg_publication"));
}

#[test]
fn a_publication_that_would_hide_changes_is_refused() {
    let db = Db::new(&format!("{ITEMS} CREATE PUBLICATION theirs FOR TABLE items"));
    let options = with_publication(&db.url(), "theirs");
    let cache = Cache::start(options.clone(), &[items()]).ready();
    let mut cases = vec![("SET (publish = 'insert, update')", "leaves out")];
    if db.is_at_least(15) {
        cases.extend([
            ("SET TABLE items WHERE (id > 1)", "row filter"),
            ("SET TABLE items (id)", "column list"),
        ]);
    }
    for (alteration, problem) in cases {
        db.run(&format!("ALTER PUBLICATION theirs {alteration}"));
        let error = check(options.clone(), &items()).unwrap_err();
        assert!(error.starts_with("publication: ") && error.contains(problem), "{error}");
        db.mend(&cache.lost("item", &error));
        eventually("it is followed again", || cache.stream("item").down.is_none());
    }
    cache.traces(&db, "DELETE FROM items", &[("item:1", "absent")]);
}

#[test]
fn a_publication_may_hold_a_whole_schema_or_database() {
    let db = Db::new(&format!("CREATE SCHEMA shop; {}", ITEMS.replace("items", "shop.items")));
    let scopes = ["ALL TABLES"].into_iter().chain(db.is_at_least(15).then_some("TABLES IN SCHEMA shop"));
    for (number, scope) in scopes.enumerate() {
        db.run(&format!("CREATE PUBLICATION p{number} FOR {scope}"));
        let options = with_publication(&db.url(), &format!("p{number}"));
        let cache = Cache::start(options, &[table("item:{id}", "shop.items")]);
        cache.traces(
            &db,
            &format!("UPDATE shop.items SET name = {number}"),
            &[("item:1", &number.to_string())],
        );
    }
}
