//! Databases and the caches that follow them, with a blocking interface.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::RwLock;
use tidewall_connect::{Columns, Connector, Definition, Fetch, FollowOptions, Format, OriginOptions};
use tidewall_shield::{Builder, ChangeFeed, Limits, Shield, SourceOptions, StreamStatus, TracedTable};
use tidewall_store::{Store, StoreOptions};
use tidewall_testkit::{MariaDb, Rows, eventually};
use tokio::runtime::Runtime;

/// Defaults that must not change how keys are spelled. With GTIDs, MySQL would refuse some of the writes.
const AWKWARD: &[&str] = &[
    "--default-time-zone=+05:30",
    "--sql-mode=STRICT_TRANS_TABLES,PAD_CHAR_TO_FULL_LENGTH,NO_ENGINE_SUBSTITUTION,ANSI_QUOTES",
    "--loose-gtid-mode=OFF",
    "--loose-enforce-gtid-consistency=OFF",
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SERVER: LazyLock<Arc<MariaDb>> = LazyLock::new(|| start_server(AWKWARD));
static TURN: RwLock<()> = RwLock::new(());

pub fn start_server(flags: &[&str]) -> Arc<MariaDb> {
    let usual = ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"];
    Arc::new(MariaDb::start_with(&[&usual, flags].concat(), None))
}

/// The one of the two that is meant for the server under test.
pub fn dialect<T>(mariadb: T, mysql: T) -> T {
    if MariaDb::is_mysql() { mysql } else { mariadb }
}

/// A database with a table `items`, whose `id` is from 1 to 3 and `name` from `n1`.
pub struct Db {
    pub server: Arc<MariaDb>,
    pub name: String,
    _turn: Box<dyn Any>,
}

impl Db {
    /// On a server that other tests use meanwhile.
    pub fn shared() -> Self {
        Self::new(&SERVER, Box::new(TURN.read()))
    }

    /// On the same server, for a test that would disturb the others.
    pub fn alone() -> Self {
        Self::new(&SERVER, Box::new(TURN.write()))
    }

    pub fn on(server: &Arc<MariaDb>) -> Self {
        Self::new(server, Box::new(()))
    }

    fn new(server: &Arc<MariaDb>, turn: Box<dyn Any>) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed));
        server.sql(&format!(
            "CREATE DATABASE {0}; USE {0};
             CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(80));
             INSERT INTO items VALUES (1, 'n1'), (2, 'n2'), (3, 'n3');
             CREATE TABLE test.beacon_{0} (id INT PRIMARY KEY, name INT);
             INSERT INTO test.beacon_{0} VALUES (1, 0)",
            name
        ));
        Self { server: Arc::clone(server), name, _turn: turn }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        self.server.sql(&format!("USE {};\n{statements}", self.name))
    }

    pub fn url(&self) -> String {
        self.url_at("root", self.server.port())
    }

    pub fn url_at(&self, login: &str, port: u16) -> String {
        format!("mysql://{login}@127.0.0.1:{port}/{}", self.name)
    }

    /// Creates a user who may only read `tables`, and gives its URL.
    pub fn reader(&self, tables: &[&str]) -> String {
        let user = &self.name;
        self.sql(&format!(
            "CREATE USER {user} IDENTIFIED BY 'hunter2'; GRANT SELECT ON test.beacon_{user} TO {user}"
        ));
        tables.iter().for_each(|table| drop(self.sql(&format!("GRANT SELECT ON {table} TO {user}"))));
        self.url_at(&format!("{user}:hunter2"), self.server.port())
    }

    /// Waits until every source is followed.
    pub fn cache(&self, sources: &[Definition]) -> Cache<'_> {
        let cache = self.cache_at(&self.url(), sources);
        cache.wait_until_followed();
        cache
    }

    /// Each source is named as its keys start. Nothing expires, so only the feed can make a value change.
    pub fn cache_at(&self, url: &str, sources: &[Definition]) -> Cache<'_> {
        let connector = connector(url);
        let beacon = source("beacon:{id}", &format!("test.beacon_{}", self.name));
        let named: Vec<_> = sources
            .iter()
            .chain([&beacon])
            .map(|source| (prefix(&source.key.to_string()).to_owned(), source))
            .collect();
        let builder = builder(&connector, named.iter().map(|(_, source)| *source));
        let feed = connector.feed(named.iter().map(|(name, source)| (name.as_str(), *source))).unwrap();
        let shield = RUNTIME.block_on(async { builder.follow(Arc::clone(&feed)).start().unwrap() });
        Cache { db: self, shield, feed, unfollowed: connector.apart(4).unwrap(), sources: sources.into() }
    }
}

fn builder<'a>(connector: &Connector, sources: impl IntoIterator<Item = &'a Definition>) -> Builder {
    let mut limits = Limits::default();
    let mut options = SourceOptions::default();
    limits.timeout = Duration::from_secs(30);
    limits.max_lag = Duration::from_secs(3600);
    options.ttl = None;
    options.null_ttl = Duration::from_secs(3600);
    let mut builder = Shield::builder(Arc::new(Store::new(&StoreOptions::default()))).origin("db", limits);
    for source in sources {
        let loader = connector.loader(source.clone()).unwrap();
        builder = builder.source(
            prefix(&source.key.to_string()),
            source.key.clone(),
            "db",
            loader,
            options.clone(),
        );
    }
    builder
}

pub struct Cache<'a> {
    pub db: &'a Db,
    shield: Shield,
    feed: Arc<dyn ChangeFeed>,
    unfollowed: Connector,
    sources: Vec<Definition>,
}

impl Cache<'_> {
    #[track_caller]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<String> {
        let value = RUNTIME.block_on(self.shield.get(0, key.as_ref())).unwrap();
        value.map(|value| String::from_utf8(value.into()).unwrap())
    }

    /// The keys' values, with `-` for absence.
    #[track_caller]
    pub fn read(&self, keys: &str) -> String {
        keys.split(' ').map(|key| self.get(key).unwrap_or("-".into())).collect::<Vec<_>>().join(" ")
    }

    /// What an empty cache gives for the keys.
    pub fn load_afresh(&self, keys: &[String]) -> Vec<Option<String>> {
        RUNTIME.block_on(async {
            let shield = builder(&self.unfollowed, &self.sources).start().unwrap();
            let values = join_all(keys.iter().map(|key| shield.get(0, key.as_bytes()))).await;
            values.into_iter().map(|value| Some(String::from_utf8(value.unwrap()?.into()).unwrap())).collect()
        })
    }

    /// Waits until every commit so far shows, lookups included.
    #[track_caller]
    pub fn sync(&self) {
        eventually("the feed catches up", || RUNTIME.block_on(self.feed.barrier()).is_ok());
        self.wait_for_feed();
    }

    pub fn stream(&self, source: &str) -> StreamStatus {
        self.shield.source(source).unwrap().status().stream.unwrap()
    }

    pub fn age(&self, key: &str) -> Option<Duration> {
        self.shield.source(prefix(key)).unwrap().explain(key.as_bytes()).age
    }

    pub fn loads(&self, source: &str) -> u64 {
        self.shield.source(source).unwrap().status().reads.loaded
    }

    #[track_caller]
    pub fn wait_until_followed(&self) {
        eventually("every source is followed", || self.shield.is_ready());
    }

    #[track_caller]
    pub fn wait_until_lost(&self, source: &str, cause: &str) {
        eventually(&format!("{source} is lost for '{cause}'"), || {
            self.stream(source).down.is_some_and(|down| down.contains(cause))
        });
    }

    /// Runs statements, waits until the feed has read past them, and names the sources that it flushed.
    #[track_caller]
    pub fn flushed_by(&self, statements: &str) -> String {
        let flushes = || {
            let sources = self.shield.sources().into_iter().filter(|source| source.name() != "beacon");
            sources
                .map(|source| (source.name().to_owned(), self.stream(source.name()).flushes))
                .collect::<Vec<_>>()
        };
        let before = flushes();
        self.db.sql(statements);
        self.wait_for_feed();
        let flushed = flushes().into_iter().filter(|source| !before.contains(source));
        flushed.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    }

    /// Runs statements whose changes must all be traced to keys.
    #[track_caller]
    pub fn traces(&self, statements: &str) {
        assert_eq!(self.flushed_by(statements), "", "{statements}");
    }

    /// Makes a change of its own, and waits until that is reported.
    #[track_caller]
    pub fn wait_for_feed(&self) {
        let before = self.stream("beacon").keys_changed;
        self.db.server.sql(&format!("UPDATE beacon_{} SET name = name + 1", self.db.name));
        eventually("the feed reports the beacon", || self.stream("beacon").keys_changed > before);
    }
}

pub fn prefix(key: &str) -> &str {
    key.split(':').next().unwrap()
}

fn connector(url: &str) -> Connector {
    let mut options = OriginOptions::new(url);
    options.follow = Some(FollowOptions::default());
    options.timeout = Duration::from_secs(10);
    Connector::new(options).unwrap()
}

/// The warnings, or the error.
pub fn check(url: &str, source: &Definition) -> Result<Vec<String>, String> {
    let warnings = RUNTIME.block_on(connector(url).check(source)).map_err(|error| error.to_string())?;
    Ok(warnings.into_iter().map(|warning| warning.message).collect())
}

/// How each table is traced, as in `items:key notes:lookup`.
#[track_caller]
pub fn verdicts(url: &str, source: &Definition) -> String {
    let verdict = |traced: TracedTable| {
        format!("{}:{}", traced.table.rsplit('.').next().unwrap(), traced.tracing.name())
    };
    let mut verdicts: Vec<_> = traced_tables(url, source).into_iter().map(verdict).collect();
    verdicts.sort();
    verdicts.join(" ")
}

#[track_caller]
pub fn traced_tables(url: &str, source: &Definition) -> Vec<TracedTable> {
    RUNTIME.block_on(connector(url).inspect(source)).unwrap().tables
}

/// A source of the table's column `name`.
pub fn source(key: &str, table: &str) -> Definition {
    let fetch =
        Fetch::Table { table: table.into(), columns: Columns::Named(vec!["name".into()]), condition: None };
    let mut definition = Definition::new(key.parse().unwrap(), fetch);
    definition.format = Format::Value;
    definition
}

pub fn query(key: &str, sql: &str) -> Definition {
    let mut definition =
        Definition::new(key.parse().unwrap(), Fetch::Query { query: sql.into(), keys_query: None });
    definition.format = Format::JsonRows;
    definition
}

pub fn items() -> Definition {
    source("item:{id}", "items")
}
