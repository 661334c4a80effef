//! Rows that change while they are read through every node.
//!
//! A row only ever goes to its next version, and its value holds that version. So a read is right if its version is
//! no later than the last write that had begun, and no earlier than the last that the node must know of.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tidewall_testkit::{Client, Database, Engine, MariaDb, Reply, Session};

use super::Step;
use super::events::Event;
use super::outage::Outages;
use super::testbed::{LONE, NODES, Side, Testbed};

const ROWS: usize = 3000;
/// Half of all reads and writes go to these, so that they race.
const HOT_ROWS: usize = 20;
/// Reads also go to this many rows that never exist.
const MISSING_ROWS: usize = 300;
/// A change log or the shared Redis brings a change within this, or else the node knows that it has lost them.
const MAX_LAG: Duration = Duration::from_secs(4);
const READS_AT_ONCE: usize = 16;
/// For each of a table's two origins.
const MAX_QUERIES: usize = 4;
/// What a node may keep open to one database: two pools, a stream, and a connection that reads the catalog.
pub const MAX_CONNECTIONS: usize = 2 * MAX_QUERIES + 2;

/// How a source learns of a write. Each table has one of each.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Invalidation {
    ByDel,
    ByLog,
    /// By the log too, and then a lookup, since its keys are those of a table that is joined to the rows.
    ByLookup,
    /// By the log, which each read waits for.
    Strict,
}

impl Invalidation {
    const ALL: [Self; 4] = [Self::ByDel, Self::ByLog, Self::ByLookup, Self::Strict];
}

pub struct Table {
    pub engine: Engine,
    pub database: Database,
    pub outages: Outages,
    rows: Vec<Mutex<Row>>,
}

#[derive(Default)]
struct Row {
    begun: usize,
    committed: usize,
    /// When each version from 1 on had been committed, and its DELs answered.
    written: Vec<Instant>,
    /// The last version whose DEL each node has answered itself.
    deleted_on: [usize; NODES.len()],
}

/// At every fifth version the row is gone. Values take from 1 to 16 KB.
fn value(id: usize, version: usize) -> Option<String> {
    (id < ROWS && version % 5 != 4).then(|| format!("{id:04}:{version:010};").repeat(64 * (1 + id % 16)))
}

fn any_id(rng: &mut Rng, count: usize) -> usize {
    let count = if rng.bool() { HOT_ROWS } else { count };
    rng.usize(..count)
}

impl Table {
    pub fn create(engine: Engine) -> Self {
        let flags = ["--log-bin=binlog", "--binlog-format=ROW", "--innodb-flush-log-at-trx-commit=2"];
        let database = match engine {
            Engine::MariaDb => Database::MariaDb(MariaDb::start_with(&flags, None)),
            Engine::Postgres => engine.start_with_change_log(),
        };
        let rows: Vec<_> = (0..ROWS).filter_map(|id| tuple(id, 0)).collect();
        database.sql("CREATE TABLE items (id INT PRIMARY KEY, body TEXT NOT NULL)");
        database.sql(&format!("INSERT INTO items VALUES {}", rows.join(",")));
        database.sql("CREATE TABLE links (id INT PRIMARY KEY, item_id INT NOT NULL UNIQUE)");
        database.sql("INSERT INTO links SELECT id, id FROM items");
        let rows = (0..ROWS + MISSING_ROWS).map(|_| Mutex::default()).collect();
        Self { engine, database, outages: Outages::default(), rows }
    }

    pub fn config(&self) -> String {
        let section = |invalidation| {
            format!(
                "[origins.{name}]
                 url = '{url}'
                 max-concurrency = {MAX_QUERIES}
                 timeout = '5s'
                 follow-changes = {follows}
                 [sources.{name}]
                 key = '{name}:{{id}}'
                 origin = '{name}'
                 table = 'items'
                 columns = ['body']
                 format = 'value'
                 ttl = '40s'
                 stale-while-revalidate = '5s'
                 stale-if-error = '1m'
                 bloom = {{ rebuild-every = '45s' }}
                ",
                name = self.source(invalidation),
                url = self.database.url(),
                follows = invalidation == Invalidation::ByLog,
            )
        };
        let others = format!(
            "[sources.{join}]
             key = '{join}:{{id}}'
             origin = '{origin}'
             query = 'SELECT i.body FROM links l JOIN items i ON i.id = l.item_id WHERE l.id = {{id}}'
             format = 'value'
             ttl = '40s'
             stale-if-error = '1m'
             [sources.{strict}]
             key = '{strict}:{{id}}'
             origin = '{origin}'
             table = 'items'
             columns = ['body']
             format = 'value'
             ttl = '40s'
             consistency = 'strict'
            ",
            origin = self.source(Invalidation::ByLog),
            join = self.source(Invalidation::ByLookup),
            strict = self.source(Invalidation::Strict),
        );
        section(Invalidation::ByDel) + &section(Invalidation::ByLog) + &others
    }

    pub fn unwritten_key(&self) -> String {
        self.key(Invalidation::ByDel, ROWS + MISSING_ROWS)
    }

    fn source(&self, invalidation: Invalidation) -> String {
        format!("{}{invalidation:?}", self.engine)
    }

    pub fn any_key(&self, rng: &mut Rng) -> String {
        self.key(Invalidation::ByDel, rng.usize(..ROWS))
    }

    fn key(&self, invalidation: Invalidation, id: usize) -> String {
        format!("{}:{id}", self.source(invalidation))
    }

    fn row(&self, id: usize) -> MutexGuard<'_, Row> {
        self.rows[id].lock().expect("nothing panics under it")
    }

    fn write_statement(&self, id: usize, version: usize) -> String {
        match (tuple(id, version), self.engine) {
            (None, _) => format!("DELETE FROM items WHERE id = {id}"),
            (Some(row), Engine::MariaDb) => format!("REPLACE INTO items VALUES {row}"),
            (Some(row), Engine::Postgres) => {
                format!("INSERT INTO items VALUES {row} ON CONFLICT (id) DO UPDATE SET body = excluded.body")
            }
        }
    }

    /// Reads in one pipeline, and checks each answer.
    fn read(&self, testbed: &Testbed, node: usize, client: &mut Client, reads: &[(Invalidation, usize)]) {
        let promised_version = |&(invalidation, id): &(Invalidation, usize)| match invalidation {
            Invalidation::ByDel => self.row(id).deleted_on[node],
            Invalidation::Strict => self.row(id).committed,
            Invalidation::ByLog | Invalidation::ByLookup => 0,
        };
        let promised: Vec<_> = reads.iter().map(promised_version).collect();
        let sent = Instant::now();
        let replies = client
            .pipeline(reads.iter().map(|&(invalidation, id)| ["GET".into(), self.key(invalidation, id)]));
        let is_origin_away = self.outages.any_since(sent);
        for ((&(invalidation, id), promised), reply) in reads.iter().zip(promised).zip(replies) {
            if is_origin_away && matches!(reply.error_code(), Some("ORIGINDOWN" | "ORIGINBUSY")) {
                testbed.events.count(Event::OriginError);
                continue;
            }
            // Under `stale-if-error` a node serves what it had before it lost its log, or its link to the others.
            let is_cut_off = is_origin_away
                && (invalidation != Invalidation::ByDel || testbed.lost_redis(Side::of(node), sent));
            let row = self.row(id);
            let known_version =
                if is_cut_off { 0 } else { row.written.partition_point(|&written| written + MAX_LAG < sent) };
            let allowed = known_version.max(promised)..=row.begun;
            let answer = |version| value(id, version).map_or(Reply::Nil, Reply::bulk);
            testbed.events.check(allowed.clone().rev().any(|version| answer(version) == reply), || {
                format!("{}, {} at versions {allowed:?}: {reply:?}", NODES[node], self.key(invalidation, id))
            });
            match invalidation {
                Invalidation::ByLookup => _ = testbed.events.count(Event::JoinRead),
                Invalidation::Strict => _ = testbed.events.count(Event::StrictRead),
                Invalidation::ByDel | Invalidation::ByLog => {}
            }
        }
    }

    /// Whether the node holds the row in less than the row's own length.
    fn is_compact(&self, client: &mut Client, invalidation: Invalidation, id: usize) -> bool {
        let usage = client.call(["MEMORY", "USAGE", &self.key(invalidation, id)]);
        matches!(usage, Reply::Int(bytes) if (bytes as usize) < value(id, 0).map_or(0, |value| value.len()))
    }
}

/// The row in SQL.
fn tuple(id: usize, version: usize) -> Option<String> {
    let value = value(id, version)?;
    let (piece, _) = value.split_once(';')?;
    Some(format!("({id}, REPEAT('{piece};', {}))", value.len() / (piece.len() + 1)))
}

pub fn reader<'a>(testbed: &'a Testbed, table: &'a Table, node: usize) -> Step<'a> {
    let mut client = testbed.nodes[node].client();
    Box::new(move |rng| {
        let any_read =
            |_| (Invalidation::ALL[rng.usize(..Invalidation::ALL.len())], any_id(rng, table.rows.len()));
        let reads: Vec<_> = (0..READS_AT_ONCE).map(any_read).collect();
        let (invalidation, id) = reads[0];
        if table.is_compact(&mut client, invalidation, id) {
            testbed.events.count(Event::CompactRow);
        }
        table.read(testbed, node, &mut client, &reads);
    })
}

/// Writes a row, deletes its key on the lone node and on one of the fleet, and reads its own write on each.
pub fn writer<'a>(testbed: &'a Testbed, table: &'a Table) -> Step<'a> {
    let mut clients = testbed.clients();
    let mut session = None;
    let mut unfinished = None;
    Box::new(move |rng| {
        // A write that failed may have been committed, so it is repeated until it is known to be.
        let id = *unfinished.get_or_insert_with(|| any_id(rng, ROWS));
        let version = table.row(id).written.len() + 1;
        table.row(id).begun = version;
        let opened = session.take().map_or_else(|| Session::connect(&table.database.url()), Ok);
        let Ok(mut opened) = opened else { return };
        if opened.try_sql(&table.write_statement(id, version)).is_err() {
            return;
        }
        session = Some(opened);
        unfinished = None;
        table.row(id).committed = version;
        for node in [LONE, Side::Fleet.any_node(rng)] {
            let sent = Instant::now();
            let reply = clients[node].call(["DEL", &table.key(Invalidation::ByDel, id)]);
            let is_right =
                matches!(reply, Reply::Int(0 | 1)) || testbed.is_allowed_error(Side::of(node), sent, &reply);
            testbed.events.check(is_right, || format!("{}, DEL of a row's key: {reply:?}", NODES[node]));
            table.row(id).deleted_on[node] = version;
            table.read(
                testbed,
                node,
                &mut clients[node],
                &[(Invalidation::ByDel, id), (Invalidation::Strict, id)],
            );
        }
        table.row(id).written.push(Instant::now());
        testbed.events.count(Event::RowWritten);
    })
}
