//! What compact rows save, and what they add to a hit.
//!
//! Each table is read through Tidewall from SQLite. The values that it gave at first are stored, with a TTL, in Valkey
//! and as plain keys in a second Tidewall, and every later reply is checked against them. Memory is measured once the
//! servers are quiet: resident, with all fixed costs, and by each server's own `used_memory`, which says more of a
//! small table. Hits are on random keys, in short rounds that alternate between the two Tidewalls.

mod shapes;

use std::path::Path;

use anyhow::{Result, ensure};
use fastrand::Rng;
use redis::{cmd, pipe};

use self::shapes::{Dataset, SHAPES};
use super::Measure;
use crate::contest::wait_until_quiet;
use crate::lab::Lab;
use crate::load::Readers;
use crate::server::{Server, info};
use crate::table;
use crate::usage::{cpu_time, resident_bytes};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "rows",
    about: "Memory for cached rows of several shapes beside Valkey, and a hit's cost beside a plain key's",
    is_pinned: true,
    run,
};

const MAX_SHARE: f64 = 0.5;
const MAX_COST: f64 = 1.25;
const DEPTHS: [usize; 2] = [16, 64];
const ROUNDS: usize = 15;
/// Of replies, and a little for each hit.
const BYTES_PER_ROUND: usize = 8 << 20;
const KEYS_PER_PIPELINE: usize = 500;

/// A string, or a hash's fields and values in turn.
struct Row {
    key: String,
    parts: Vec<Vec<u8>>,
}

/// What a server holds, in bytes.
#[derive(Clone, Copy)]
struct Memory {
    resident: f64,
    used: f64,
}

struct Figures {
    share: f64,
    costs: [f64; DEPTHS.len()],
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    lab.print_peers();
    println!(
        "Bytes a key, and Tidewall's share of Valkey's. A hit's cost is over that of the same value as a plain key.\n"
    );
    let columns =
        ["Keys", "Value", "Tidewall", "Valkey", "Share", "By `used_memory`", "Hit, pipeline 16", "Hit, 64"];
    table::head("Rows", &columns);
    let is_wanted = |name: &str| lab.options.only.as_ref().is_none_or(|text| name.contains(text));
    let mut verdicts = Vec::new();
    if let Some(file) = &lab.options.sqlite {
        for (name, dataset) in shapes::real_tables(file)?.iter().filter(|(name, _)| is_wanted(name)) {
            measure(lab, name, &file.canonicalize()?, dataset)?;
        }
        return Ok(verdicts);
    }
    for (index, shape) in SHAPES.iter().enumerate().filter(|(_, shape)| is_wanted(shape.name)) {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("rows.db");
        let figures = measure(lab, shape.name, &file, &shape.create(&file, lab.seed)?)?;
        if index == 0 {
            verdicts.push(Verdict::at_most(
                MAX_SHARE,
                figures.share,
                "a usual row's memory, Tidewall / Valkey",
            ));
            for (depth, cost) in DEPTHS.into_iter().zip(figures.costs) {
                verdicts.push(Verdict::at_most(
                    MAX_COST,
                    cost,
                    format!("pipeline {depth}, a usual row / a plain key"),
                ));
            }
        }
    }
    Ok(verdicts)
}

fn measure(lab: &Lab, name: &str, file: &Path, dataset: &Dataset) -> Result<Figures> {
    let config = format!(
        "[origins.db]\nurl = 'sqlite://{}'\ntimeout = '25s'\n[sources.row]\nkey = 'row:{{id}}'\norigin = 'db'\nttl = '1h'\n{}\n",
        file.display(),
        dataset.settings
    );
    let servers = [lab.tidewall(&config)?, lab.tidewall("")?, lab.valkey()?];
    let [source, plain, valkey] = &servers;
    let idle = [Memory::of(source)?, Memory::of(valkey)?];
    let rows = read_through(source, dataset)?;
    store(plain, &rows, dataset)?;
    store(valkey, &rows, dataset)?;
    wait_until_quiet(&servers)?;
    let ours = Memory::of(source)?.above(idle[0]);
    let theirs = Memory::of(valkey)?.above(idle[1]);

    let keys = rows.len() as f64;
    let value_len = rows.iter().flat_map(|row| &row.parts).map(Vec::len).sum::<usize>() / rows.len();
    let misses = || info(&mut source.connect()?, "stats", "keyspace_misses");
    let misses_before = misses()?;
    let mut costs = [0.0; DEPTHS.len()];
    for (cost, depth) in costs.iter_mut().zip(DEPTHS) {
        let pipelines = BYTES_PER_ROUND / (value_len + 100) / depth;
        *cost = hit_cost([source, plain], |rng| pipelines_of(&rows, dataset, pipelines.max(1), depth, rng))?;
    }
    ensure!(misses()? == misses_before, "some reads of the source were not hits");

    let share = ours.resident / theirs.resident;
    let counts = [keys, value_len as f64, ours.resident / keys, theirs.resident / keys];
    let ratios = [share, ours.used / theirs.used].into_iter().chain(costs).map(table::ratio);
    table::row(name, counts.iter().map(|count| format!("{count:.0}")).chain(ratios));
    Ok(Figures { share, costs })
}

impl Memory {
    fn of(server: &Server) -> Result<Self> {
        let used = info(&mut server.connect()?, "memory", "used_memory")? as f64;
        Ok(Self { resident: resident_bytes(server.pid())? as f64, used })
    }

    fn above(self, idle: Self) -> Self {
        Self { resident: self.resident - idle.resident, used: self.used - idle.used }
    }
}

fn read_command(dataset: &Dataset) -> &'static str {
    if dataset.gives_hashes { "HGETALL" } else { "GET" }
}

fn read_through(server: &Server, dataset: &Dataset) -> Result<Vec<Row>> {
    let mut connection = server.connect()?;
    let mut rows = Vec::new();
    for ids in dataset.ids.chunks(KEYS_PER_PIPELINE) {
        let keys = Vec::from_iter(ids.iter().map(|id| format!("row:{id}")));
        let mut reads = pipe();
        for key in &keys {
            reads.cmd(read_command(dataset)).arg(key);
        }
        let values: Vec<Vec<Vec<u8>>> = if dataset.gives_hashes {
            reads.query(&mut connection)?
        } else {
            reads.query::<Vec<Vec<u8>>>(&mut connection)?.into_iter().map(|text| vec![text]).collect()
        };
        rows.extend(keys.into_iter().zip(values).map(|(key, parts)| Row { key, parts }));
    }
    Ok(rows)
}

fn store(server: &Server, rows: &[Row], dataset: &Dataset) -> Result<()> {
    let mut connection = server.connect()?;
    for rows in rows.chunks(KEYS_PER_PIPELINE) {
        let mut writes = pipe();
        for Row { key, parts } in rows {
            if dataset.gives_hashes {
                writes.cmd("HSET").arg(key).arg(parts).expire(key, 3600);
            } else {
                writes.set_ex(key, &parts[0], 3600);
            }
        }
        writes.exec(&mut connection)?;
    }
    Ok(())
}

/// Requests for random rows, with their replies.
fn pipelines_of(
    rows: &[Row],
    dataset: &Dataset,
    count: usize,
    depth: usize,
    rng: &mut Rng,
) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut pipelines = vec![(Vec::new(), Vec::new()); count];
    for (requests, replies) in &mut pipelines {
        for _ in 0..depth {
            let Row { key, parts } = &rows[rng.usize(..rows.len())];
            cmd(read_command(dataset)).arg(key).write_packed_command(requests);
            if dataset.gives_hashes {
                replies.extend(format!("*{}\r\n", parts.len()).bytes());
            }
            for part in parts {
                replies.extend([format!("${}\r\n", part.len()).as_bytes(), part, b"\r\n"].concat());
            }
        }
    }
    pipelines
}

/// The median, over rounds, of the first server's CPU time over the second's.
fn hit_cost(servers: [&Server; 2], load: impl Fn(&mut Rng) -> Vec<(Vec<u8>, Vec<u8>)>) -> Result<f64> {
    let mut rng = Rng::with_seed(1);
    let mut readers = [Readers::connect(servers[0])?, Readers::connect(servers[1])?];
    let mut ratios = Vec::new();
    for round in 0..ROUNDS {
        let pipelines = load(&mut rng);
        let mut seconds = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            let before = cpu_time(servers[side].pid())?;
            readers[side].exchange(&pipelines)?;
            seconds[side] = (cpu_time(servers[side].pid())? - before).as_secs_f64();
        }
        ratios.push(seconds[0] / seconds[1]);
    }
    Ok(median(ratios))
}
