//! Rows that change while they are read through every node.
//!
//! A row only ever goes to its next version, and its value spells that version. So a read is right if its version
//! is no later than the last write that had begun, and no earlier than the last that the node must know of.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tidewall_testkit::{Client, Database, Engine, MariaDb, Reply, Session};

use super::Step;
use super::outage::Outages;
use super::stage::{LONE, NODES, Side, Stage};
use super::tally::Event;

const ROWS: usize = 3000;
/// Half of all reads and writes go to these, so that they race.
const HOT_ROWS: usize = 20;
/// Reads also go to this many rows that never exist.
const MISSING_ROWS: usize = 300;
/// A change log or the shared Redis brings a change within this, or else the node knows that it has lost them.
const LONGEST_LAG: Duration = Duration::from_secs(4);
const READS_AT_ONCE: usize = 16;
/// For each of a table's two origins.
const MOST_QUERIES: usize = 4;
/// What a node may keep open to one database: two pools, a stream, and a connection that reads the catalogue.
pub const MOST_CONNECTIONS: usize = 2 * MOST_QUERIES + 2;

/// How a source learns of a write. Each table has one of each.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    ByDel,
    ByLog,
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
        let rows = (0..ROWS + MISSING_ROWS).map(|_| Mutex::default()).collect();
        Self { engine, database, outages: Outages::default(), rows }
    }

    pub fn config(&self) -> String {
        let section = |told| {
            format!(
                "[origins.{name}]
                 url = '{url}'
                 max-concurrency = {MOST_QUERIES}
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
                name = self.source(told),
                url = self.database.url(),
                follows = told == Told::ByLog,
            )
        };
        section(Told::ByDel) + &section(Told::ByLog)
    }

    pub fn unwritten_key(&self) -> String {
        self.key(Told::ByDel, ROWS + MISSING_ROWS)
    }

    fn source(&self, told: Told) -> String {
        format!("{}{told:?}", self.engine)
    }

    pub fn any_key(&self, rng: &mut Rng) -> String {
        self.key(Told::ByDel, rng.usize(..ROWS))
    }

    fn key(&self, told: Told, id: usize) -> String {
        format!("{}:{id}", self.source(told))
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
    fn read(&self, stage: &Stage, node: usize, client: &mut Client, reads: &[(Told, usize)]) {
        let deleted: Vec<_> = reads.iter().map(|&(_, id)| self.row(id).deleted_on[node]).collect();
        let sent = Instant::now();
        let replies = client.pipeline(reads.iter().map(|&(told, id)| ["GET".into(), self.key(told, id)]));
        let is_origin_away = self.outages.any_since(sent);
        for ((&(told, id), deleted), reply) in reads.iter().zip(deleted).zip(replies) {
            if is_origin_away && matches!(reply.error_code(), Some("ORIGINDOWN" | "ORIGINBUSY")) {
                stage.tally.count(Event::OriginError);
                continue;
            }
            // Under `stale-if-error` a node serves what it had before it lost its log, or its link to the others.
            let is_cut_off =
                is_origin_away && (told == Told::ByLog || stage.lost_redis(Side::of(node), sent));
            let row = self.row(id);
            let heard =
                if is_cut_off { 0 } else { row.written.partition_point(|&at| at + LONGEST_LAG < sent) };
            let allowed = heard.max(if told == Told::ByDel { deleted } else { 0 })..=row.begun;
            let answer = |version| value(id, version).map_or(Reply::Nil, Reply::bulk);
            stage.tally.check(allowed.clone().rev().any(|version| answer(version) == reply), || {
                format!("{}, {} at versions {allowed:?}: {reply:?}", NODES[node], self.key(told, id))
            });
        }
    }
}

/// The row in SQL.
fn tuple(id: usize, version: usize) -> Option<String> {
    let value = value(id, version)?;
    let (piece, _) = value.split_once(';')?;
    Some(format!("({id}, REPEAT('{piece};', {}))", value.len() / (piece.len() + 1)))
}

pub fn reader<'a>(stage: &'a Stage, table: &'a Table, node: usize) -> Step<'a> {
    let mut client = stage.nodes[node].client();
    Box::new(move |rng| {
        let any_read =
            |_| (if rng.bool() { Told::ByDel } else { Told::ByLog }, any_id(rng, table.rows.len()));
        table.read(stage, node, &mut client, &(0..READS_AT_ONCE).map(any_read).collect::<Vec<_>>());
    })
}

/// Writes a row, deletes its key on the lone node and on one of the fleet, and reads its own write on each.
pub fn writer<'a>(stage: &'a Stage, table: &'a Table) -> Step<'a> {
    let mut clients = stage.clients();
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
        for node in [LONE, Side::Fleet.any_node(rng)] {
            let sent = Instant::now();
            let reply = clients[node].call(["DEL", &table.key(Told::ByDel, id)]);
            let is_right = matches!(reply, Reply::Int(0 | 1)) || stage.excuses(Side::of(node), sent, &reply);
            stage.tally.check(is_right, || format!("{}, DEL of a row's key: {reply:?}", NODES[node]));
            table.row(id).deleted_on[node] = version;
            table.read(stage, node, &mut clients[node], &[(Told::ByDel, id)]);
        }
        table.row(id).written.push(Instant::now());
        stage.tally.count(Event::RowWritten);
    })
}
