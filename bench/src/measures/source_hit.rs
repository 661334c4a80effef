//! What a source adds to the cost of a hit.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Measure;
use crate::lab::Lab;
use crate::load::{self, FIRST_ID, Gets, KEY_PREFIX, MILLION, Readers, VALUE};
use crate::server::{Server, info};
use crate::usage::cpu_time;
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "source-hit",
    about: "Server CPU time for a hit on a source key and on a plain key",
    is_pinned: true,
    run,
};

const MAX_COST: f64 = 1.10;
const KEYS: u64 = MILLION;
/// Many short rounds, so that the sides of a ratio meet the same noise.
const ROUNDS: usize = 31;
/// Each pipeline depth, with the GETs in one of its rounds.
const DEPTHS: [(usize, usize); 2] = [(1, 25_000), (16, 200_000)];

pub(super) struct Side {
    name: &'static str,
    server: Server,
    readers: Readers,
    /// Nanoseconds a hit, in each round at the current depth.
    costs: Vec<f64>,
}

impl Side {
    pub(super) fn new(name: &'static str, server: Server) -> Result<Self> {
        Ok(Self { name, readers: Readers::connect(&server)?, server, costs: Vec::new() })
    }

    fn run_round(&mut self, gets: &Gets, depth: usize, indices: Range<usize>) -> Result<()> {
        let before = cpu_time(self.server.pid())?;
        let hits = indices.len();
        gets.send(&mut self.readers, depth, indices)?;
        self.costs.push((cpu_time(self.server.pid())? - before).as_nanos() as f64 / hits as f64);
        Ok(())
    }

    fn misses(&self) -> Result<u64> {
        info(&mut self.server.connect()?, "stats", "keyspace_misses")
    }
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let folder = tempfile::tempdir()?;
    let mut sides = [
        Side::new("source", loaded_source(lab, &folder.path().join("items.db"))?)?,
        Side::new("plain", filled_plain(lab, &[])?)?,
        Side::new("plain with a TTL", filled_plain(lab, &["EX", "3600"])?)?,
    ];
    compare(&mut sides, KEYS)
}

/// Holds the cost of a hit on the first side, a source, to that on each of the others. All have `keys` keys.
pub(super) fn compare<const N: usize>(sides: &mut [Side; N], keys: u64) -> Result<Vec<Verdict>> {
    let misses_before = sides[0].misses()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut verdicts = Vec::new();
    println!("Server CPU time for a hit, as the median of {ROUNDS} rounds:");
    for (depth, hits) in DEPTHS {
        let gets = Gets::of((0..ROUNDS * hits).map(|_| random.u64(..keys)));
        for round in 0..ROUNDS {
            let mut order = sides.each_mut();
            random.shuffle(&mut order);
            for side in order {
                side.run_round(&gets, depth, round * hits..(round + 1) * hits)?;
            }
        }
        let costs = sides.each_mut().map(|side| (side.name, std::mem::take(&mut side.costs)));
        for (name, costs) in &costs {
            println!("  pipeline {depth:<2}  {name:<16}  {:>6.0} ns", median(costs.iter().copied()));
        }
        let (source_name, source) = &costs[0];
        for (name, plain) in &costs[1..] {
            let ratio = median(source.iter().zip(plain).map(|(source, plain)| source / plain));
            verdicts.push(Verdict::at_most(
                MAX_COST,
                ratio,
                format!("pipeline {depth}, {source_name} / {name}"),
            ));
        }
    }
    ensure!(sides[0].misses()? == misses_before, "some reads of the source were not hits");
    Ok(verdicts)
}

fn filled_plain(lab: &Lab, options: &[&str]) -> Result<Server> {
    let server = lab.tidewall("")?;
    load::fill(&server, 0..KEYS, options)?;
    Ok(server)
}

/// A server whose keys were all read through from SQLite.
fn loaded_source(lab: &Lab, database: &Path) -> Result<Server> {
    let server = lab.tidewall(&table_of_items(database, KEYS)?)?;
    Gets::of(0..KEYS).send_all(&server, 100)?;
    Ok(server)
}

/// Makes an SQLite table of the usual keys and values, and gives the configuration of its source.
pub(super) fn table_of_items(database: &Path, rows: u64) -> Result<String> {
    rusqlite::Connection::open(database)?.execute_batch(&format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, value TEXT);
         WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {rows})
         INSERT INTO items SELECT {FIRST_ID} + n, '{}' FROM numbers",
        str::from_utf8(VALUE)?
    ))?;
    Ok(format!(
        r#"
        [origins.items]
        url = 'sqlite://{}'

        [sources.item]
        key = "{KEY_PREFIX}{{id}}"
        origin = "items"
        table = "items"
        columns = ["value"]
        format = "value"
        "#,
        database.display()
    ))
}
