use std::collections::BTreeMap;

use tidewall_connect::redis::fingerprint;
use tidewall_connect::{Columns, Connector, Definition, Fetch, FollowOptions, Format, OriginOptions};
use tidewall_shield::{Cache, Limits, Raw, Served, StartError};
use tidewall_testkit::{Engine, HttpOrigin, Redis, Response};

use crate::{PATIENCE, soon, tier_at, until};

type Row = BTreeMap<String, String>;

fn users() -> Definition {
    let columns = Columns::Named(vec!["name".into()]);
    Definition::new(
        "user:{id}".parse().unwrap(),
        Fetch::Table { table: "users".into(), columns, condition: None },
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_table_is_typed_gated_shared_and_followed() {
    let (database, redis) = tokio::task::block_in_place(|| {
        let database = Engine::Postgres.start_with_change_log();
        database.sql("CREATE TABLE users (id BIGINT PRIMARY KEY, name TEXT NOT NULL)");
        database.sql("INSERT INTO users VALUES (1, 'Ada')");
        (database, Redis::start())
    });
    let mut options = OriginOptions::new(database.url());
    options.follow = Some(FollowOptions::default());
    options.timeout = PATIENCE;
    let shop = Connector::new(options).unwrap();
    let definition = users();
    let users: Cache<u64, Row> = Cache::builder("user", "user:{id}")
        .loader(shop.loader(definition.clone()).unwrap())
        .follow(shop.feed([("user", &definition)]).unwrap())
        .fingerprint(fingerprint(&shop, &definition))
        .limits(Limits::default().timeout(PATIENCE))
        .shared(tier_at(redis.port()))
        .gate()
        .start()
        .unwrap();
    soon("the cache is ready", users.ready()).await;
    let name = async |id| users.get(&id).await.unwrap().map(|row| row["name"].clone());
    assert_eq!(name(1).await.as_deref(), Some("Ada"));
    assert_eq!(users.lookup(&2).await.unwrap().served, Served::Gated);

    tokio::task::block_in_place(|| {
        database.sql("UPDATE users SET name = 'Grace'");
        database.sql("INSERT INTO users VALUES (2, 'Edsger')");
    });
    let expected = [Some("Grace".to_owned()), Some("Edsger".to_owned())];
    until("both changes are seen", async || [name(1).await, name(2).await] == expected).await;
}

#[tokio::test]
async fn a_loader_of_hashes_is_refused() {
    let mut definition = users();
    definition.format = Format::Hash;
    let loader = Connector::new(OriginOptions::new("sqlite:shop.db")).unwrap().loader(definition).unwrap();
    let refusal = Cache::<u64, Row>::builder("user", "user:{id}").loader(loader).start().unwrap_err();
    assert_eq!(refusal, StartError::Hashes("user".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn programs_with_different_origins_share_no_values_by_default() {
    let (redis, web) = tokio::task::block_in_place(|| {
        (Redis::start(), HttpOrigin::start(|request| Response::ok(request.header("x-tenant").unwrap())))
    });
    for (tenant, requests) in [("acme", 1), ("globex", 2), ("acme", 2)] {
        let mut options = OriginOptions::new(web.url());
        options.headers.push(("X-Tenant".into(), tenant.into()));
        let definition = Definition::new("user:{id}".parse().unwrap(), Fetch::Path("/{id}".into()));
        let users: Cache<u64, Raw> = Cache::builder("user", "user:{id}")
            .loader(Connector::new(options).unwrap().loader(definition).unwrap())
            .limits(Limits::default().timeout(PATIENCE))
            .shared(tier_at(redis.port()))
            .start()
            .unwrap();
        soon("the cache is ready", users.ready()).await;
        assert_eq!((users.get(&1).await.unwrap(), web.request_count()), (Some(tenant.into()), requests));
    }
}
