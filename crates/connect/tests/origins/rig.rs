//! Databases and sources, with a blocking interface.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tidewall_connect::{Columns, Connector, Definition, DefinitionError, Fetch, Format, OriginOptions};
use tidewall_shield::{Listing, LoadError, Loaded, Loader, Pattern};
use tidewall_testkit::{MariaDb, PgBouncer, Postgres};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

pub const PATIENCE: Duration = Duration::from_secs(30);
/// A timeout for a load that cannot succeed.
pub const SHORT: Duration = Duration::from_millis(500);
/// A timeout after which something must still happen. A loader waits until five times its timeout for a cancel
/// to work or a reply to come, and this leaves a busy machine eight seconds.
pub const ROOMY: Duration = Duration::from_secs(2);
pub const MAX_VALUE_LEN: usize = 16 << 20;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static MARIADB: LazyLock<Arc<MariaDb>> = LazyLock::new(start_mariadb);
static POSTGRES: LazyLock<Arc<Postgres>> = LazyLock::new(start_postgres);

fn start_mariadb() -> Arc<MariaDb> {
    Arc::new(MariaDb::start_with(&["--max-allowed-packet=64M", "--default-time-zone=+05:30"], None))
}

fn start_postgres() -> Arc<Postgres> {
    Arc::new(Postgres::start_with(&["timezone=Asia/Kolkata", "datestyle=German", "autovacuum=off"], None))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    MySql,
    Postgres,
    /// PostgreSQL behind pgbouncer.
    Pooled,
    Sqlite,
    Http,
}

pub enum Db {
    MySql(Arc<MariaDb>),
    Postgres(Arc<Postgres>, Option<PgBouncer>),
    Sqlite(TempDir),
}

impl Db {
    /// On a server that other tests use too.
    pub fn shared(kind: Kind) -> Self {
        Self::on(kind, || Arc::clone(&MARIADB), || Arc::clone(&POSTGRES))
    }

    pub fn private(kind: Kind) -> Self {
        Self::on(kind, start_mariadb, start_postgres)
    }

    fn on(kind: Kind, mariadb: fn() -> Arc<MariaDb>, postgres: fn() -> Arc<Postgres>) -> Self {
        match kind {
            Kind::MySql => Self::MySql(mariadb()),
            Kind::Postgres | Kind::Pooled => {
                let server = postgres();
                let pooler = (kind == Kind::Pooled).then(|| PgBouncer::start(&server, 3));
                Self::Postgres(server, pooler)
            }
            Kind::Sqlite => Self::Sqlite(tempfile::tempdir().unwrap()),
            Kind::Http => unreachable!("it is no database"),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::MySql(server) => server.url(),
            Self::Postgres(server, pooler) => pooler.as_ref().map_or(server.url(), PgBouncer::url),
            Self::Sqlite(_) => format!("sqlite://{}", self.file().display()),
        }
    }

    pub fn file(&self) -> PathBuf {
        let Self::Sqlite(folder) = self else { unreachable!("only SQLite has one") };
        folder.path().join("origin.db")
    }

    pub fn mariadb(&self) -> &MariaDb {
        let Self::MySql(server) = self else { unreachable!("it is another database") };
        server
    }

    pub fn postgres(&self) -> &Postgres {
        let Self::Postgres(server, _) = self else { unreachable!("it is another database") };
        server
    }

    /// The one of the three that is meant for this database.
    pub fn dialect<T>(&self, mysql: T, postgres: T, sqlite: T) -> T {
        match self {
            Self::MySql(_) => mysql,
            Self::Postgres(..) => postgres,
            Self::Sqlite(_) => sqlite,
        }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        match self {
            Self::MySql(server) => drop(server.sql(statements)),
            Self::Postgres(server, _) => drop(server.sql(statements)),
            Self::Sqlite(_) => {
                rusqlite::Connection::open(self.file()).unwrap().execute_batch(statements).unwrap()
            }
        }
    }

    /// Creates a table with a name of its own.
    #[track_caller]
    pub fn table(&self, columns: &str, rows: &str) -> String {
        let name = unique("t");
        self.sql(&format!("CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES {rows}"));
        name
    }

    /// A table of `id` from 1 to `count`, and `name` from `n1`.
    pub fn items(&self, count: usize) -> String {
        let rows: Vec<_> = (1..=count).map(|id| format!("({id}, 'n{id}')")).collect();
        self.table("id INT PRIMARY KEY, name VARCHAR(80)", &rows.join(","))
    }

    /// A condition that is true at once where `seconds` is 0, and otherwise takes that long or more.
    pub fn stall(&self, seconds: &str) -> String {
        let count = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i <";
        self.dialect(
            format!("SLEEP({seconds}) >= 0"),
            format!("pg_sleep({seconds}) IS NOT NULL"),
            format!("({count} {seconds} * 100000000) SELECT count(*) FROM n) > 0"),
        )
    }

    pub fn source(&self, definition: Definition) -> Source {
        Source::new(&self.url(), definition)
    }

    pub fn check(&self, definition: Definition) -> Result<Vec<String>, DefinitionError> {
        check(&self.url(), definition)
    }
}

pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}{}x", NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn connector(url: &str, max_connections: usize) -> Connector {
    let mut options = OriginOptions::new(url);
    options.max_connections = max_connections;
    options.timeout = PATIENCE;
    Connector::new(options).unwrap()
}

/// Each warning as `setting: message`.
pub fn check(url: &str, definition: Definition) -> Result<Vec<String>, DefinitionError> {
    let warnings = RUNTIME.block_on(connector(url, 1).check(&definition))?;
    Ok(warnings.iter().map(|warning| format!("{}: {}", warning.setting, warning.message)).collect())
}

/// A source of whole rows.
pub fn table(key: &str, name: &str) -> Definition {
    Definition::new(
        key.parse().unwrap(),
        Fetch::Table { table: name.into(), columns: Columns::All, condition: None },
    )
}

/// A source of one column's raw value.
pub fn column(key: &str, table: &str, name: &str) -> Definition {
    let fetch =
        Fetch::Table { table: table.into(), columns: Columns::Named(vec![name.into()]), condition: None };
    Definition::new(key.parse().unwrap(), fetch).format(Format::Value)
}

pub fn query(key: &str, sql: &str) -> Definition {
    Definition::new(key.parse().unwrap(), Fetch::Query { query: sql.into(), keys_query: None })
}

pub fn path(key: &str, path: &str) -> Definition {
    Definition::new(key.parse().unwrap(), Fetch::Path(path.into()))
}

pub trait Settings {
    fn format(self, format: Format) -> Self;
    fn only(self, condition: &str) -> Self;
    fn listed_by(self, sql: &str) -> Self;
}

impl Settings for Definition {
    fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    fn only(mut self, sql: &str) -> Self {
        let Fetch::Table { condition, .. } = &mut self.fetch else { unreachable!("it is no table") };
        *condition = Some(sql.into());
        self
    }

    fn listed_by(mut self, sql: &str) -> Self {
        let Fetch::Query { keys_query, .. } = &mut self.fetch else { unreachable!("it is no query") };
        *keys_query = Some(sql.into());
        self
    }
}

pub fn found(value: impl AsRef<[u8]>) -> Loaded {
    Loaded::Found(value.as_ref().to_vec().into())
}

#[track_caller]
pub fn assert_failed(loaded: &Loaded, expected: &str) {
    match loaded {
        Loaded::Failed(cause) => assert!(cause.contains(expected), "{cause}"),
        Loaded::Found(value) => panic!("found {} bytes", value.len()),
        Loaded::Absent => panic!("absent"),
    }
}

pub struct Source {
    key: Pattern,
    pub loader: Arc<dyn Loader>,
}

impl Source {
    pub fn new(url: &str, definition: Definition) -> Self {
        Self::on(&connector(url, 4), definition)
    }

    pub fn on(connector: &Connector, definition: Definition) -> Self {
        Self { key: definition.key.clone(), loader: connector.loader(definition).unwrap() }
    }

    pub fn begin(
        &self,
        keys: &[impl AsRef<[u8]>],
        timeout: Duration,
    ) -> JoinHandle<Result<Vec<Loaded>, LoadError>> {
        let keys: Vec<_> =
            keys.iter().map(|key| self.key.parse(key.as_ref()).expect("the key matches")).collect();
        let loader = Arc::clone(&self.loader);
        // A shield halves a batch that a bad key breaks.
        RUNTIME.spawn(async move {
            let mut answers = Vec::new();
            let mut batches = vec![&keys[..]];
            while let Some(batch) = batches.pop() {
                match loader.load(batch, timeout).await {
                    Err(error) if error.is_bad_key() => {
                        let (first, second) = batch.split_at(batch.len() / 2);
                        assert!(!first.is_empty(), "a lone key fails alone");
                        batches.extend([second, first]);
                    }
                    outcome => answers.extend(outcome?),
                }
            }
            Ok(answers)
        })
    }

    pub fn try_get(&self, key: &str, timeout: Duration) -> Result<Loaded, LoadError> {
        Ok(RUNTIME.block_on(self.begin(&[key], timeout)).unwrap()?.remove(0))
    }

    #[track_caller]
    pub fn load(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Loaded> {
        RUNTIME.block_on(self.begin(keys, PATIENCE)).unwrap().unwrap()
    }

    #[track_caller]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Loaded {
        self.load(&[key]).remove(0)
    }

    #[track_caller]
    pub fn json(&self, key: &str) -> Value {
        match self.get(key) {
            Loaded::Found(json) => serde_json::from_slice(&json).unwrap(),
            other => panic!("{key} is {other:?}"),
        }
    }

    /// The first `limit` keys of a listing.
    pub fn try_list(&self, listing: Listing, limit: usize) -> Result<Vec<Vec<u8>>, LoadError> {
        let mut keys = Vec::new();
        RUNTIME.block_on(self.loader.list(listing, &mut |parts| {
            self.key.spell(parts, keys.push_mut(Vec::new()));
            if keys.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }))?;
        Ok(keys)
    }

    #[track_caller]
    pub fn list(&self, listing: Listing) -> Vec<String> {
        self.try_list(listing, usize::MAX)
            .unwrap()
            .into_iter()
            .map(|key| String::from_utf8(key).unwrap())
            .collect()
    }
}

/// Checks that the row whose key column is `literal` answers `spelling`, is listed so, and answers no other.
#[track_caller]
pub fn assert_spelled(db: &Db, column_type: &str, literal: &str, spelling: &[u8], others: &[&str]) {
    let name =
        db.table(&format!("k {column_type}, v VARCHAR(9), UNIQUE (k)"), &format!("({literal}, 'row')"));
    let source = db.source(column("k:{k:rest}", &name, "v"));
    let junk = ["\0", "缓存", "🌊", "'", "\\", "{\"", "NULL", &"9".repeat(70), &"x".repeat(70_000)];
    let others = others.iter().chain(&junk).map(|text| text.as_bytes()).chain([&b"\xff"[..]]);
    let keys: Vec<_> = [spelling].into_iter().chain(others).map(|text| [b"k:", text].concat()).collect();

    let mut expected = vec![Loaded::Absent; keys.len()];
    expected[0] = found("row");
    assert_eq!(source.load(&keys), expected, "{column_type} in a batch");
    assert_eq!(keys.iter().map(|key| source.get(key)).collect::<Vec<_>>(), expected, "{column_type} alone");
    assert_eq!(source.try_list(Listing::All, 9).unwrap(), keys[..1], "{column_type} listed");
}

/// Checks the JSON of each type's literal, and that of its NULL.
#[track_caller]
pub fn assert_rendered(db: &Db, cases: &[(&str, &str, &str)]) {
    let join = |write: &dyn Fn(usize) -> String| (0..cases.len()).map(write).collect::<String>();
    let columns = join(&|at| format!(", c{at} {} NULL", cases[at].0));
    let rows = format!("(1{}), (2{})", join(&|at| format!(", {}", cases[at].1)), join(&|_| ", NULL".into()));
    let name = db.table(&format!("id INT{columns}"), &rows);
    let full = format!("{{\"id\":1{}}}", join(&|at| format!(",\"c{at}\":{}", cases[at].2)));
    let empty = format!("{{\"id\":2{}}}", join(&|at| format!(",\"c{at}\":null")));
    for definition in
        [table("k:{id}", &name), query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}"))]
    {
        assert_eq!(db.source(definition).load(&["k:1", "k:2"]), [found(&full), found(&empty)]);
    }
}
