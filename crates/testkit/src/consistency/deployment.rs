//! The database, the server that follows it through a proxy, and the faults that a run injects.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;

use super::transaction::first_rows;
use super::zone::{SOURCES, Zone};
use super::{Fault, Plan, Round, quiet};
use crate::{Database, Engine, Node, Proxy, Reply, eventually};

const SCHEMA: &str = "
CREATE TABLE accounts (
    id BIGINT PRIMARY KEY, login VARCHAR(20) NOT NULL UNIQUE, team BIGINT NOT NULL, stamp BIGINT NOT NULL);
CREATE INDEX by_team ON accounts (team);
CREATE TABLE marks (id BIGINT PRIMARY KEY, stamp BIGINT NOT NULL);
INSERT INTO marks VALUES (1, 0);";

/// Nothing expires during a run, so a missed invalidation cannot heal by itself.
const SOURCE_SETTINGS: &str = "
origin = 'shop'
ttl = '10h'
null-ttl = '10h'
stale-while-revalidate = '10h'
stale-if-error = '10h'";

pub(super) struct Deployment {
    pub node: Node,
    proxy: Proxy,
    pub database: Database,
    pub zones: Vec<Mutex<Zone>>,
}

impl Deployment {
    /// Leaves every key in memory.
    pub fn set_up(plan: &Plan, engine: Engine, binary: &Path, random: &mut fastrand::Rng) -> Self {
        let database = engine.start_with_change_log();
        database.sql(SCHEMA);
        if engine == Engine::Postgres {
            // Otherwise the log lacks a row's old login and team, and each change flushes their sources.
            database.sql("ALTER TABLE accounts REPLICA IDENTITY FULL");
        }
        let zones = Vec::from_iter((0..plan.zones).map(|zone| Zone::new(zone, first_rows(zone, random))));
        let rows = Vec::from_iter(zones.iter().flat_map(Zone::accounts).map(|(id, row)| row.as_sql(*id)));
        database.sql(&format!("INSERT INTO accounts VALUES {}", rows.join(", ")));

        let proxy = Proxy::start(database.port());
        let config = config(&database.url(), &database.url_through(proxy.port()));
        let node = Node::builder(binary).flags(["--threads", "2"]).config(config).start();
        let zones = zones.into_iter().map(Mutex::new).collect();
        let deployment = Self { node, proxy, database, zones };
        let mut first_reading = Round::default();
        quiet::compare(&deployment, &mut first_reading);
        assert!(first_reading.violations.is_empty(), "before any write: {first_reading}");
        deployment
    }

    /// Returns once the server has recovered.
    pub fn inject(&self, fault: Fault) {
        let losses = self.stream_losses();
        let until_noticed = || eventually("the stream counts as lost", || self.stream_losses() > losses);
        match fault {
            Fault::Cut => self.proxy.cut(),
            Fault::Silence => {
                self.proxy.hang();
                until_noticed();
                // What was held back must not arrive after all.
                self.proxy.cut();
                self.proxy.resume();
            }
            Fault::Restart => {
                self.database.stop();
                self.database.start_again();
            }
        }
        until_noticed();
        self.node.wait_until_ready();
        let mut client = self.node.client();
        let mut unknown_teams = (1_u64 << 40..).map(|id| format!("team:{id}"));
        eventually("the breaker is closed", || {
            // It takes misses to close it, and the readers may have run out of them.
            client.call(["GET", &unknown_teams.next().expect("there is no end to them")]);
            self.field("team", "breaker").text() == "closed"
        });
    }

    /// Waits until the server has heard of every commit so far.
    ///
    /// It goes by the count of changes to a table of its own, since a read could find a new value
    /// for other reasons.
    pub fn catch_up(&self) {
        eventually("the stream stays up until it has caught up", || {
            let losses = self.stream_losses();
            self.node.wait_until_ready();
            let marks_heard = || self.field("mark", "stream_keys_changed").int();
            let before = marks_heard();
            self.database.sql("UPDATE marks SET stamp = stamp + 1");
            eventually("the stream catches up", || marks_heard() > before || self.stream_losses() > losses);
            // The server's clock counts whole milliseconds.
            sleep(Duration::from_millis(10));
            self.node.wait_until_ready();
            self.stream_losses() == losses
        });
    }

    pub fn stream_losses(&self) -> u64 {
        self.field("account", "stream_losses").int() as u64
    }

    pub fn flushes(&self) -> i64 {
        SOURCES.iter().map(|source| self.field(source, "stream_flushes").int()).sum()
    }

    pub fn field(&self, source: &str, field: &str) -> Reply {
        self.node.client().source_field(source, field)
    }
}

fn config(url: &str, changes_url: &str) -> String {
    format!(
        "[origins.shop]
        url = '{url}'
        follow-changes = true
        changes-url = '{changes_url}'
        timeout = '20s'

        [sources.account] {SOURCE_SETTINGS}
        key = 'account:{{id}}'
        table = 'accounts'
        columns = ['stamp']
        format = 'value'
        bloom = true

        [sources.login] {SOURCE_SETTINGS}
        key = 'login:{{login}}'
        table = 'accounts'
        columns = ['stamp']
        format = 'value'

        [sources.team] {SOURCE_SETTINGS}
        key = 'team:{{team:int}}'
        query = 'SELECT id, stamp FROM accounts WHERE team = {{team}} ORDER BY id'
        format = 'json-rows'
        invalidated-by = [{{ table = 'accounts', key = 'team:{{team}}' }}]

        [sources.mark] {SOURCE_SETTINGS}
        key = 'mark:{{id}}'
        table = 'marks'
        columns = ['stamp']"
    )
}
