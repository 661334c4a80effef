//! A cache of one table, with a blocking interface.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tidewall_connect::{Columns, Connector, Definition, Fetch, FollowOptions, Format, OriginOptions};
use tidewall_shield::{ChangeFeed, GateOptions, Limits, Shield, SourceOptions, StreamStatus};
use tidewall_store::{Store, StoreOptions};
use tidewall_testkit::{Database, Engine, eventually};
use tokio::runtime::Runtime;

pub const ITEMS: &str = "
CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(80));
INSERT INTO items VALUES (1, 'n1'), (2, 'n2'), (3, 'n3');";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Makes a test for each database of every function that is listed.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod mysql {
            $(#[test] fn $test() { super::$test(tidewall_testkit::Engine::MariaDb) })+
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(tidewall_testkit::Engine::Postgres) })+
        }
    };
}
pub(crate) use on_both;

pub fn server(engine: Engine) -> Database {
    let server = engine.start_with_change_log();
    server.sql(ITEMS);
    server
}

pub struct Pair {
    pub primary: Database,
    pub replica: Database,
}

impl Pair {
    pub fn start(engine: Engine) -> Self {
        let primary = engine.start_with_change_log();
        let replica = primary.start_replica();
        primary.sql(ITEMS);
        replica.catch_up_with(&primary);
        Self { primary, replica }
    }

    pub fn loading_from_replica(&self) -> OriginOptions {
        split(&self.replica.url(), &self.primary.url())
    }
}

pub fn unfollowed(url: &str) -> OriginOptions {
    let mut options = OriginOptions::new(url);
    options.timeout = Duration::from_secs(10);
    options
}

pub fn followed(url: &str) -> OriginOptions {
    let mut options = unfollowed(url);
    options.follow = Some(FollowOptions::default());
    options
}

pub fn split(url: &str, changes_url: &str) -> OriginOptions {
    let mut options = followed(url);
    options.follow.as_mut().unwrap().url = Some(changes_url.into());
    options
}

/// The warnings, or the error.
pub fn check(options: OriginOptions) -> Result<Vec<String>, String> {
    let warnings = RUNTIME.block_on(Connector::new(options).unwrap().check(&items()));
    let warnings = warnings.map_err(|error| error.to_string())?;
    Ok(warnings.into_iter().map(|warning| format!("{}: {}", warning.setting, warning.message)).collect())
}

fn items() -> Definition {
    let columns = Columns::Named(vec!["name".into()]);
    let fetch = Fetch::Table { table: "items".into(), columns, condition: None };
    let mut definition = Definition::new("item:{id:int}".parse().unwrap(), fetch);
    definition.format = Format::Value;
    definition
}

/// Nothing in it expires, so only the feed can make it forget. A followed one has a gate.
pub struct Cache {
    shield: Shield,
    feed: Option<Arc<dyn ChangeFeed>>,
}

impl Cache {
    /// Waits until it is ready. No lag makes it distrust its stream.
    #[track_caller]
    pub fn start(options: OriginOptions) -> Self {
        Self::begin(options, Duration::from_secs(3600)).ready()
    }

    pub fn begin(options: OriginOptions, max_lag: Duration) -> Self {
        Self::of(items(), options, max_lag)
    }

    /// Its values are those of a query, and it has no gate.
    #[track_caller]
    pub fn start_with_query(options: OriginOptions, query: &str) -> Self {
        let mut definition = items();
        definition.fetch = Fetch::Query { query: query.into(), keys_query: None };
        Self::of(definition, options, Duration::from_secs(3600)).ready()
    }

    fn of(definition: Definition, options: OriginOptions, max_lag: Duration) -> Self {
        let limits = Limits::default().timeout(options.timeout).settle(options.settle).max_lag(max_lag);
        let connector = Connector::new(options).unwrap();
        let feed = connector.feed([("item", &definition)]);
        let mut source = SourceOptions::default();
        source.ttl = None;
        source.null_ttl = Duration::from_secs(3600);
        source.gate = (feed.is_some() && definition == items()).then(GateOptions::default);
        let loader = connector.loader(definition.clone()).unwrap();
        let builder = Shield::builder(Arc::new(Store::new(&StoreOptions::default())))
            .origin("db", limits)
            .source("item", definition.key, "db", loader, source);
        let _inside = RUNTIME.enter();
        let shield = feed.iter().fold(builder, |builder, feed| builder.follow(Arc::clone(feed))).start();
        Self { shield: shield.unwrap(), feed }
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_until_ready();
        self
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the cache is ready", || self.shield.is_ready());
    }

    #[track_caller]
    pub fn wait_until_lost(&self, cause: &str) {
        eventually(&format!("the stream is lost for '{cause}'"), || {
            self.stream().down.is_some_and(|down| down.contains(cause))
        });
    }

    /// The names of the items with these ids, with `-` for absence and `!` for a failure.
    pub fn read(&self, ids: &str) -> String {
        let name = |id| match RUNTIME.block_on(self.shield.get(0, format!("item:{id}").as_bytes())) {
            Ok(Some(value)) => String::from_utf8(value.into()).unwrap(),
            Ok(None) => "-".into(),
            Err(_) => "!".into(),
        };
        ids.split(' ').map(name).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn becomes(&self, ids: &str, names: &str) {
        eventually(&format!("{ids} are {names}"), || self.read(ids) == names);
    }

    /// Reads for longer than any timer of the feed's, so that whatever is wrongly reported is loaded again.
    #[track_caller]
    pub fn stays(&self, ids: &str, names: &str) {
        for _ in 0..40 {
            assert_eq!(self.read(ids), names);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn sync(&self) -> Result<(), String> {
        RUNTIME.block_on(self.shield.sync(None)).map_err(|error| error.to_string())
    }

    /// Whether the feed's barrier passes in a second.
    pub fn passes_soon(&self) -> bool {
        self.succeeds_soon(self.feed.as_ref().unwrap().barrier())
    }

    /// Whether the feed finds in a second that loads see every commit.
    pub fn is_visible_soon(&self) -> bool {
        self.succeeds_soon(self.feed.as_ref().unwrap().until_visible())
    }

    fn succeeds_soon<E>(&self, call: impl Future<Output = Result<(), E>>) -> bool {
        matches!(
            RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(1), call).await }),
            Ok(Ok(()))
        )
    }

    pub fn is_ready(&self) -> bool {
        self.shield.is_ready()
    }

    pub fn stream(&self) -> StreamStatus {
        self.shield.source("item").unwrap().status().stream.unwrap()
    }

    pub fn loads(&self) -> u64 {
        self.shield.source("item").unwrap().status().reads.loaded
    }
}
