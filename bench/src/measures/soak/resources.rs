//! What a node holds of the system: memory while it works, and descriptors, threads and tasks once it rests.

use std::collections::HashSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::rows::MAX_CONNECTIONS;
use super::testbed::{NODES, Testbed, figure};
use crate::server::TIMEOUT;
use crate::usage::{cpu_time, peak_resident_bytes, resident_bytes};
use crate::verdict::{Verdict, percentile};

const MB: f64 = (1 << 20) as f64;
/// What "flat" means: resident memory above idle in the last fifth of the soak, over that in the second.
const MAX_GROWTH: f64 = 1.05;
/// An outage empties a fleet's nodes for a while, so a period is judged by its fuller moments.
const FULL: f64 = 0.9;

pub struct ResourceMonitor<'a> {
    testbed: &'a Testbed,
    node: usize,
    idle_bytes: u64,
    before: Resources,
    /// Megabytes above idle, at even intervals.
    resident: Vec<f64>,
}

/// Pools keep their connections, so those are counted apart from the rest.
#[derive(Clone, Copy, Debug)]
struct Resources {
    descriptors: usize,
    threads: usize,
    tasks: usize,
    database_connections: usize,
}

impl Resources {
    fn of(testbed: &Testbed, node: usize) -> Result<Self> {
        let node = &testbed.nodes[node];
        let mut links = HashSet::new();
        // The connection that asks is always counted.
        let mut client = node.client();
        let tasks = figure(&mut client, "server", "live_tasks") as usize;
        let pid = node.pid();
        let mut descriptors = 0;
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
            descriptors += 1;
            links.extend(fs::read_link(entry?.path()).map(|link| link.display().to_string()));
        }
        let sockets = fs::read_to_string(format!("/proc/{pid}/net/tcp"))?;
        let [to_mariadb, to_postgres] = testbed.tables.each_ref().map(|table| {
            let port = format!(":{:04X}", table.database.port());
            let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            rows.filter(|row| row[2].ends_with(&port) && links.contains(&format!("socket:[{}]", row[9])))
                .count()
        });
        Ok(Self {
            descriptors: descriptors - to_mariadb - to_postgres,
            threads: fs::read_dir(format!("/proc/{pid}/task"))?.count(),
            // PostgreSQL's driver runs a task for each connection.
            tasks: tasks.saturating_sub(to_postgres),
            database_connections: to_mariadb.max(to_postgres),
        })
    }

    fn is_within(self, other: Self) -> bool {
        self.descriptors <= other.descriptors && self.threads <= other.threads && self.tasks <= other.tasks
    }
}

impl<'a> ResourceMonitor<'a> {
    pub fn at_rest(testbed: &'a Testbed, node: usize) -> Result<Self> {
        // The work of starting must have ended, or it would hide a leak of its size.
        sleep(Duration::from_secs(1));
        let before = Resources::of(testbed, node)?;
        let idle_bytes = resident_bytes(testbed.nodes[node].pid())?;
        Ok(Self { testbed, node, idle_bytes, before, resident: Vec::new() })
    }

    pub fn sample(&mut self) -> Result<()> {
        self.resident.push(self.above_idle(resident_bytes(self.testbed.nodes[self.node].pid())?));
        Ok(())
    }

    fn above_idle(&self, bytes: u64) -> f64 {
        bytes.saturating_sub(self.idle_bytes) as f64 / MB
    }

    fn wait_until_idle(&self) -> Result<Resources> {
        let began = Instant::now();
        loop {
            let resources = Resources::of(self.testbed, self.node)?;
            if resources.is_within(self.before) || began.elapsed() > TIMEOUT {
                return Ok(resources);
            }
            sleep(Duration::from_millis(250));
        }
    }

    pub fn verdicts(self, length: Duration) -> Result<Vec<Verdict>> {
        let name = NODES[self.node];
        let node = &self.testbed.nodes[self.node];
        let before = self.before;
        let after = self.wait_until_idle()?;
        let fifths = self.resident.chunks(self.resident.len().div_ceil(5));
        let fifths: Vec<_> = fifths.map(|samples| percentile(samples.iter().copied(), FULL)).collect();
        let load = 100.0 * cpu_time(node.pid())?.div_duration_f64(length);
        println!("\nThe {name} used {load:.0}% of a core.\n  MB above idle, in each fifth: {fifths:.1?}");
        println!("  Before: {before:?}\n  After:  {after:?}");

        let mut client = node.client();
        let bound = 1.15 * figure(&mut client, "memory", "maxmemory") as f64 / MB + 16.0;
        let peak = peak_resident_bytes(node.pid())?;
        let evicted = figure(&mut client, "stats", "evicted_keys");
        let panics = node.stderr().matches("panicked").count();
        let at_most = |max: usize, count: usize, what| {
            Verdict::at_most(max as f64, count as f64, format!("{name}, {what}"))
        };
        Ok(vec![
            Verdict::at_least(1000.0, evicted as f64, format!("{name}, evictions")),
            Verdict::at_most(bound, self.above_idle(peak), format!("{name}, peak MB above idle")),
            Verdict::at_most(MAX_GROWTH, fifths[4] / fifths[1], format!("{name}, memory late / early")),
            at_most(before.descriptors, after.descriptors, "descriptors at rest"),
            at_most(before.threads, after.threads, "threads at rest"),
            at_most(before.tasks, after.tasks, "tasks at rest"),
            at_most(MAX_CONNECTIONS, after.database_connections, "connections to a database"),
            at_most(0, panics, "panics"),
        ])
    }
}
