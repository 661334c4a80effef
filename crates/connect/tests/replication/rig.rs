//! A database of its own for each test, and a shield that follows it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tidewall_connect::{
    Columns, Connector, Definition, Fetch, FollowOptions, Format, Inspection, OriginOptions,
};
use tidewall_shield::{
    ChangeFeed, GateOptions, GateState, KeyState, Limits, Shield, SourceOptions, StreamStatus, TracedTable,
    Tracing,
};
use tidewall_store::{Store, StoreOptions};
use tidewall_testkit::{Certificates, Postgres, eventually};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// The rows `item:1` to `item:3`, whose values are `n1` to `n3`.
pub const ITEMS: &str = "
CREATE TABLE items (id int PRIMARY KEY, name text);
INSERT INTO items SELECT id, 'n' || id FROM generate_series(1, 3) AS id;";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(Certificates::generate);
/// A transaction that stays open here holds up every other test's slot.
pub static SHARED: LazyLock<Postgres> = LazyLock::new(start_server);

pub fn start_server() -> Postgres {
    let room = ["max_replication_slots=64", "max_wal_senders=64", "max_connections=300"];
    let settings = [&room[..], &["wal_level=logical", "max_prepared_transactions=4"]].concat();
    Postgres::start_with(&settings, Some(&CERTIFICATES))
}

pub struct Db {
    pub name: String,
    port: u16,
    client: Client,
}

impl Db {
    pub fn new(schema: &str) -> Self {
        Self::on(&SHARED, "", schema)
    }

    pub fn on(server: &Postgres, options: &str, schema: &str) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{}", SERIAL.fetch_add(1, Relaxed));
        server.sql(&format!("CREATE DATABASE {name} {options}"));
        let db = Self::connect(server.port(), name);
        db.run(schema);
        db
    }

    fn connect(port: u16, name: String) -> Self {
        let url = format!("postgres://app@127.0.0.1:{port}/{name}");
        let (client, connection) = RUNTIME.block_on(tokio_postgres::connect(&url, NoTls)).unwrap();
        RUNTIME.spawn(connection);
        Self { name, port, client }
    }

    pub fn session(&self) -> Self {
        Self::connect(self.port, self.name.clone())
    }

    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    pub fn url_at(&self, port: u16) -> String {
        format!("postgres://app@127.0.0.1:{port}/{}", self.name)
    }

    /// Makes a role that is named after the database and may read its tables, and gives its URL.
    pub fn role(&self, attributes: &str) -> String {
        let Self { name, port, .. } = self;
        self.run(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD 'hunter2' {attributes} IN ROLE pg_read_all_data"
        ));
        format!("postgres://{name}:hunter2@localhost:{port}/{name}")
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.try_run(sql).unwrap();
    }

    pub fn try_run(&self, sql: &str) -> Result<(), tokio_postgres::Error> {
        RUNTIME.block_on(self.client.batch_execute(sql))
    }

    /// The first column of each row.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        let messages = RUNTIME.block_on(self.client.simple_query(sql)).unwrap();
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }

    pub fn is(&self, condition: &str) -> bool {
        self.column(&format!("SELECT {condition}")) == ["t"]
    }

    pub fn is_at_least(&self, major_version: u32) -> bool {
        self.is(&format!("current_setting('server_version_num')::int / 10000 >= {major_version}"))
    }

    pub fn published(&self) -> Vec<String> {
        self.column("SELECT prrelid::regclass::text FROM pg_publication_rel ORDER BY 1")
    }

    pub fn slots(&self) -> Vec<String> {
        self.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
    }

    #[track_caller]
    pub fn mend(&self, message: &str) {
        self.run(offered_sql(message));
    }

    /// Returns when the feed has acted on a reading of the catalogue that began after this call.
    pub fn await_reading(&self) {
        let sql = format!(
            "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
             WHERE datname = '{}' AND query LIKE '%AS is_standby%'",
            self.name
        );
        let statistics = Self::connect(self.port, "postgres".into());
        let begun = || statistics.column(&sql)[0].parse::<u64>().unwrap();
        let before = begun();
        eventually("the catalogue is read twice", || begun() >= before + 2);
    }

    /// Follows `item:{id}` from the table `items`, and caches its first rows.
    pub fn follow_items(&self) -> Cache {
        let cache = self.follow(&[items()]);
        cache.hold(&["item:1", "item:2", "item:3"]);
        cache
    }

    pub fn follow(&self, definitions: &[Definition]) -> Cache {
        Cache::start(following(&self.url()), definitions).ready()
    }
}

/// The first SQL that a message says to run.
#[track_caller]
pub fn offered_sql(message: &str) -> &str {
    message.split("run `").nth(1).and_then(|rest| rest.split('`').next()).expect(message)
}

pub fn following(url: &str) -> OriginOptions {
    let mut options = OriginOptions::new(url);
    options.follow = Some(FollowOptions::default());
    options.timeout = Duration::from_secs(10);
    options
}

pub fn with_publication(url: &str, publication: &str) -> OriginOptions {
    let mut options = following(url);
    options.follow.as_mut().unwrap().publication = Some(publication.into());
    options
}

/// A source whose values are the column `name`.
pub fn table(key: &str, table: &str) -> Definition {
    let fetch =
        Fetch::Table { table: table.into(), columns: Columns::Named(vec!["name".into()]), condition: None };
    let mut definition = Definition::new(key.parse().unwrap(), fetch);
    definition.format = Format::Value;
    definition
}

pub fn items() -> Definition {
    table("item:{id}", "items")
}

/// The warnings, or the error.
pub fn check(options: OriginOptions, definition: &Definition) -> Result<Vec<String>, String> {
    Ok(inspect(options, definition)?.warnings.into_iter().map(|warning| warning.message).collect())
}

pub fn inspect(options: OriginOptions, definition: &Definition) -> Result<Inspection, String> {
    RUNTIME.block_on(Connector::new(options).unwrap().inspect(definition)).map_err(|error| error.to_string())
}

/// Each table with how it is traced, sorted.
pub fn verdicts(tables: &[TracedTable]) -> Vec<String> {
    let mut verdicts: Vec<_> =
        tables.iter().map(|traced| format!("{} {}", traced.table, traced.tracing.name())).collect();
    verdicts.sort();
    verdicts
}

pub fn first_mend(tables: &[TracedTable]) -> Option<String> {
    tables.iter().find_map(|traced| match &traced.tracing {
        Tracing::WholeSource { mend, .. } => mend.clone(),
        _ => None,
    })
}

/// Nothing in it expires, so only the feed can make it forget. A source is named as its keys begin.
pub struct Cache(Shield, Arc<dyn ChangeFeed>);

impl Cache {
    pub fn start(options: OriginOptions, definitions: &[Definition]) -> Self {
        Self::start_gated(options, definitions, |definition| matches!(definition.fetch, Fetch::Table { .. }))
    }

    pub fn start_gated(
        options: OriginOptions,
        definitions: &[Definition],
        is_gated: fn(&Definition) -> bool,
    ) -> Self {
        let mut limits = Limits::default();
        limits.timeout = options.timeout;
        limits.max_lag = Duration::from_secs(3600);
        let connector = Connector::new(options).unwrap();
        let names: Vec<_> =
            definitions.iter().map(|definition| source_of(&definition.key.to_string())).collect();
        let mut builder =
            Shield::builder(Arc::new(Store::new(&StoreOptions::default()))).origin("db", limits);
        for (name, definition) in names.iter().zip(definitions) {
            let mut options = SourceOptions::default();
            options.ttl = None;
            options.null_ttl = Duration::from_secs(3600);
            options.gate = is_gated(definition).then(GateOptions::default);
            let loader = connector.loader(definition.clone()).unwrap();
            builder = builder.source(name, definition.key.clone(), "db", loader, options);
        }
        let feed = connector.feed(names.iter().map(String::as_str).zip(definitions)).unwrap();
        let _inside = RUNTIME.enter();
        Self(builder.follow(Arc::clone(&feed)).start().unwrap(), feed)
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        eventually("the shield is ready", || self.0.is_ready());
        self
    }

    /// The value, `absent`, or `failed`.
    pub fn get(&self, key: &str) -> String {
        match RUNTIME.block_on(self.0.get(0, key.as_bytes())) {
            Ok(Some(value)) => String::from_utf8(value.into()).unwrap(),
            Ok(None) => "absent".into(),
            Err(_) => "failed".into(),
        }
    }

    /// Caches the keys' values or their absence for good.
    #[track_caller]
    pub fn hold(&self, keys: &[&str]) {
        eventually("the keys stay cached", || {
            let are_followed = keys.iter().all(|key| self.0.source(&source_of(key)).unwrap().is_ready());
            keys.iter().for_each(|key| drop(self.get(key)));
            are_followed && keys.iter().all(|key| self.is_held(key))
        });
    }

    pub fn is_held(&self, key: &str) -> bool {
        let state = self.0.source(&source_of(key)).unwrap().explain(key.as_bytes()).state;
        matches!(state, KeyState::Fresh | KeyState::Null | KeyState::Gated)
    }

    #[track_caller]
    pub fn becomes(&self, key: &str, value: &str) {
        eventually(&format!("{key} is {value}"), || self.get(key) == value);
    }

    /// Returns once the feed has reported all that was committed before.
    pub fn await_barrier(&self) {
        RUNTIME.block_on(self.1.barrier()).unwrap();
    }

    pub fn gate(&self, source: &str) -> GateState {
        self.0.source(source).unwrap().status().gate.unwrap().state
    }

    pub fn stream(&self, source: &str) -> StreamStatus {
        self.0.source(source).unwrap().status().stream.unwrap()
    }

    /// Runs `sql`, and shows that each key gets its value while nothing else is invalidated.
    #[track_caller]
    pub fn traces(&self, db: &Db, sql: &str, expected: &[(&str, &str)]) {
        let keys: Vec<_> = expected.iter().map(|(key, _)| *key).collect();
        self.hold(&keys);
        let disturbances = || {
            let streams = keys.iter().map(|key| self.stream(&source_of(key)));
            streams.map(|stream| stream.flushes + stream.losses).sum::<u64>()
        };
        let before = disturbances();
        db.run(sql);
        expected.iter().for_each(|(key, value)| self.becomes(key, value));
        assert_eq!(disturbances(), before, "{sql} invalidated a whole source");
    }

    /// Runs `sql`, and shows that the key gets its value because its whole source is invalidated.
    #[track_caller]
    pub fn flushes(&self, db: &Db, sql: &str, key: &str, value: &str) {
        self.hold(&[key]);
        let flushes = || self.stream(&source_of(key)).flushes;
        let before = flushes();
        db.run(sql);
        eventually(&format!("{sql} invalidates the source"), || flushes() > before);
        self.becomes(key, value);
    }

    /// Waits for the source to be lost for a cause that holds `text`, and gives the cause.
    #[track_caller]
    pub fn lost(&self, source: &str, text: &str) -> String {
        let mut last = String::new();
        eventually(&format!("{source} is lost for {text:?}"), || {
            let cause = self.stream(source).down.unwrap_or_default();
            if cause != last {
                println!("{source}: {cause}");
                last = cause;
            }
            !last.is_empty() && last.contains(text)
        });
        last
    }
}

fn source_of(key: &str) -> String {
    key.split(':').next().unwrap().into()
}
