//! Whether the lead at pipeline 16 holds away from the plainest load, and the latency there.

mod sources;
mod tails;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::cmd;

use self::sources::sources_of_items;
use self::tails::{Tails, print_tails};
use super::Measure;
use super::source_hit::table_of_items;
use super::speed::{AMPLE_MEMORY, LEAD_AT_16};
use crate::contest::{self, CACHES, Score, run_interleaved, wait_until_quiet};
use crate::keys::{Numbers, YCSB_SKEW, uniform, zipf};
use crate::lab::Lab;
use crate::latency;
use crate::load::{FIRST_ID, MILLION};
use crate::server::Server;
use crate::template::Operation::{self, Get, MultiGet, Set, SetWithTtl};
use crate::traffic::{Traffic, TrafficSpec, run_once_per_key};
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "workloads",
    about: "Speed and tail latency of other loads at pipeline 16, beside Redis, Valkey and memcached",
    is_pinned: true,
    run,
};

const DEPTH: usize = 16;
const ROUNDS: usize = 11;
const ROUND: Duration = Duration::from_millis(120);
/// The fixed rate, as a share of what the slowest server did when kept busy.
const FIXED_RATE_SHARE: f64 = 0.5;
/// In MiB. It holds about a million keys.
const LIMIT: u64 = 100;
/// Drawing one costs more than serving it, so they are drawn beforehand.
const ZIPF_DRAWS: usize = 2_000_000;

const WORKLOADS: [Workload; 11] = [
    Workload { setting: Setting::Sources(1), ..Workload::of("GET, source keys", Get) },
    Workload { setting: Setting::Sources(100), ..Workload::of("GET, keys of 100 sources", Get) },
    Workload { setting: Setting::Zipf, ..Workload::of("GET, Zipf keys", Get) },
    Workload::of("SET with a TTL", SetWithTtl),
    Workload::at_limit("SET at the limit, allkeys-lru", "allkeys-lru", "allkeys-lru"),
    Workload::at_limit("SET at the limit, allkeys-adaptive", "allkeys-adaptive", "allkeys-lfu"),
    Workload::of("MGET of 10", MultiGet(10)),
    Workload::large("GET, 4 KB values", Get),
    Workload::large("SET, 4 KB values", Set),
    Workload { keys: 10 * MILLION, ..Workload::of("GET, 10 million keys", Get) },
    Workload {
        spec: TrafficSpec { connections: 1000, ..TrafficSpec::new(Get, DEPTH) },
        ..Workload::of("GET, 1,000 connections", Get)
    },
];

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    spec: TrafficSpec,
    /// How many are written beforehand.
    keys: u64,
    setting: Setting,
}

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Plain,
    /// Tidewall has read its keys through from SQLite, in equal shares for so many sources.
    Sources(u64),
    Zipf,
    /// Nearly every key is new, and takes the place of another under these policies.
    AtLimit {
        ours: &'static str,
        theirs: &'static str,
    },
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let only = lab.options.only.as_deref().unwrap_or_default();
    let is_wanted = |workload: &&Workload| workload.name.to_lowercase().contains(&only.to_lowercase());
    let wanted = Vec::from_iter(WORKLOADS.iter().filter(is_wanted));
    ensure!(!wanted.is_empty(), "{only:?} is in none of {:?}", WORKLOADS.map(|workload| workload.name));

    lab.print_peers();
    contest::print_head("Workload", ROUNDS);
    let mut verdicts = Vec::new();
    let mut tails = Vec::new();
    for workload in wanted {
        let folder = tempfile::tempdir()?;
        let servers = workload.start(lab, folder.path())?;
        let echo = lab.echo()?;
        let mut sides = workload.warm_up(&servers, lab.seed)?;
        let before = counters(&servers)?;
        let scores = run_interleaved(&mut sides, ROUNDS, ROUND)?;
        let lead = contest::print_row(workload.name, &scores);
        verdicts.push(Verdict::at_least(LEAD_AT_16, lead, format!("{}, lead", workload.name)));
        if workload.is_at_limit() {
            let what = format!("{}, over memcached", workload.name);
            verdicts.push(Verdict::at_least(1.0, scores[0].over(&scores[3]), what));
        }
        let rate = FIXED_RATE_SHARE * scores.iter().map(Score::per_second).fold(f64::INFINITY, f64::min);
        sides.push(Traffic::new(&echo, workload.spec, workload.numbers(lab.seed))?);
        tails.push(Tails { name: workload.name, rate, sides: latency::measure(&mut sides, rate)? });
        workload.check(&before, &counters(&servers)?)?;
    }
    print_tails(&tails);
    verdicts.extend(tails.iter().map(Tails::verdict));
    Ok(verdicts)
}

impl Workload {
    const fn of(name: &'static str, operation: Operation) -> Self {
        Self { name, spec: TrafficSpec::new(operation, DEPTH), keys: MILLION, setting: Setting::Plain }
    }

    const fn large(name: &'static str, operation: Operation) -> Self {
        let spec = TrafficSpec { value_len: 4096, ..TrafficSpec::new(operation, DEPTH) };
        Self { spec, keys: 100_000, ..Self::of(name, operation) }
    }

    const fn at_limit(name: &'static str, ours: &'static str, theirs: &'static str) -> Self {
        Self { keys: 1_500_000, setting: Setting::AtLimit { ours, theirs }, ..Self::of(name, Set) }
    }

    /// Gives the [`CACHES`], filled.
    fn start(&self, lab: &Lab, folder: &Path) -> Result<[Server; 4]> {
        let is_source = matches!(self.setting, Setting::Sources(_));
        let config = match self.setting {
            Setting::Sources(1) => table_of_items(&folder.join("items.db"), self.keys)?,
            Setting::Sources(count) => sources_of_items(&folder.join("items.db"), self.keys, count)?,
            _ => String::new(),
        };
        let memory = if self.is_at_limit() { LIMIT } else { AMPLE_MEMORY };
        let servers = [lab.tidewall(&config)?, lab.redis()?, lab.valkey()?, lab.memcached(memory)?];
        if let Setting::AtLimit { ours, theirs } = self.setting {
            for (server, policy) in servers.iter().zip([ours, theirs, theirs]) {
                let settings = ["maxmemory", &format!("{LIMIT}mb"), "maxmemory-policy", policy];
                cmd("CONFIG").arg("SET").arg(&settings).exec(&mut server.connect()?)?;
            }
        }
        let write = if self.spec.operation == SetWithTtl { SetWithTtl } else { Set };
        for (server, operation) in
            servers.iter().zip([if is_source { Get } else { write }, write, write, write])
        {
            run_once_per_key(server, operation, self.spec.value_len, self.keys)?;
        }
        Ok(servers)
    }

    /// Redis and Valkey finish growing their tables as they serve, which takes up to half as many
    /// requests as there are keys.
    fn warm_up<'a>(&self, servers: &'a [Server], seed: u64) -> Result<Vec<Traffic<'a>>> {
        for server in &servers[..3] {
            let numbers = Box::new(self.numbers(!seed).take(self.keys as usize / 2));
            Traffic::new(server, self.spec, numbers)?.saturate(Duration::MAX)?;
        }
        let traffic = |server| Traffic::new(server, self.spec, self.numbers(seed));
        let sides = servers.iter().map(traffic).collect();
        wait_until_quiet(servers)?;
        sides
    }

    fn numbers(&self, seed: u64) -> Numbers {
        match self.setting {
            Setting::Plain | Setting::Sources(_) => uniform(0..self.keys, seed),
            Setting::AtLimit { .. } => uniform(0..FIRST_ID, seed),
            Setting::Zipf => {
                // A clone of a range is free, unlike that of a vector's iterator.
                let drawn = Vec::from_iter(zipf(self.keys, YCSB_SKEW, seed).take(ZIPF_DRAWS));
                Box::new((0..ZIPF_DRAWS).cycle().map(move |index| drawn[index]))
            }
        }
    }

    fn is_at_limit(&self) -> bool {
        matches!(self.setting, Setting::AtLimit { .. })
    }

    /// Replies do not show whether a key had to be loaded, or took the place of another.
    fn check(&self, before: &[Counters], after: &[Counters]) -> Result<()> {
        for (cache, (before, after)) in CACHES.iter().zip(before.iter().zip(after)) {
            ensure!(after.misses == before.misses, "{}: some reads of {cache} were not hits", self.name);
            let was_full = before.evictions > 0 && after.evictions > before.evictions;
            ensure!(was_full == self.is_at_limit(), "{}: {cache} evicted {}", self.name, after.evictions);
        }
        Ok(())
    }
}

struct Counters {
    misses: u64,
    evictions: u64,
}

fn counters(servers: &[Server]) -> Result<Vec<Counters>> {
    let read = |server: &Server| {
        let misses = server.counter("keyspace_misses", "get_misses")?;
        Ok(Counters { misses, evictions: server.counter("evicted_keys", "evictions")? })
    };
    servers.iter().map(read).collect()
}
