//! A followed table with all of its rows cached, and writers that change them at a steady rate.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use tidewall_testkit::{Client, Database, Engine, Node, Session};

use crate::lab::Lab;

pub const WRITES_A_SECOND: usize = 1000;
/// So many that waiting for one write's effect does not hold back the next.
const WRITERS: usize = 32;

/// Its source is `item`, and each row is `old` until it is written.
pub struct FollowedTable {
    pub node: Node,
    database: Database,
    /// One for each write.
    pub rows: usize,
}

pub struct Writer {
    session: Session,
    pub client: Client,
}

impl FollowedTable {
    /// With enough rows for that many seconds of writes.
    pub fn start(lab: &Lab, engine: Engine, seconds: usize) -> Result<Self> {
        let rows = WRITES_A_SECOND * seconds;
        let database = engine.start_with_change_log();
        let values = Vec::from_iter((0..rows).map(|id| format!("({id}, 'old')")));
        database.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, state VARCHAR(8) NOT NULL)");
        database.sql(&format!("INSERT INTO items VALUES {}", values.join(", ")));
        let config = format!(
            "[origins.shop]\nurl = '{}'\nfollow-changes = true\n\
             [sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['state']\n\
             format = 'value'\nttl = '1h'\nwarm = true",
            database.url()
        );
        let node = Node::builder(lab.tidewall_path()?).config(config).start();
        Ok(Self { node, database, rows })
    }

    /// Each writer takes the next write of a common schedule whenever it is free, until time is up. `write` gets
    /// the write's number and the schedule's start.
    pub fn write_on_schedule<T: Send>(
        &self,
        write: impl Fn(&mut Writer, usize, Instant) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let connect =
            |_| Ok(Writer { session: Session::connect(&self.database.url())?, client: self.node.client() });
        let writers: Vec<_> = (0..WRITERS).map(connect).collect::<Result<_, String>>().map_err(Error::msg)?;
        let rows = self.rows;
        let next = AtomicUsize::new(0);
        let start = Instant::now();
        let due = |number: usize| start + Duration::from_secs(number as u64) / WRITES_A_SECOND as u32;
        let keep_writing = &|mut writer: Writer| {
            let mut results = Vec::new();
            loop {
                let number = next.fetch_add(1, Relaxed);
                if number >= rows || Instant::now() >= due(rows) {
                    return Ok(results);
                }
                sleep(due(number).saturating_duration_since(Instant::now()));
                results.push(write(&mut writer, number, start)?);
            }
        };
        let results: Result<Vec<_>> = thread::scope(|scope| {
            let spawn = |writer| scope.spawn(move || keep_writing(writer));
            let threads = Vec::from_iter(writers.into_iter().map(spawn));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("the server answers every writer"))
                .collect()
        });
        Ok(results?.into_iter().flatten().collect())
    }
}

impl Writer {
    /// Makes the row `new`, and gives the time of the commit.
    pub fn change(&mut self, id: usize) -> Result<Instant> {
        self.session
            .try_sql(&format!("UPDATE items SET state = 'new' WHERE id = {id}"))
            .map_err(Error::msg)?;
        Ok(Instant::now())
    }
}
