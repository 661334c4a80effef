//! What nodes cost the shared Valkey, by its own counters and its CPU time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{Commands, Connection, InfoDict};

use super::{Fleet, RESIDENT};
use crate::load::{VALUE, key};
use crate::server::{Server, info};
use crate::usage::cpu_time;

/// They are sent one at a time, so that no batching flatters them.
pub const OPERATIONS: u64 = 3000;
const IDLING: Duration = Duration::from_secs(10);
/// For the last messages to be delivered.
const DRAINING: Duration = Duration::from_millis(100);
const PROJECTED_NODES: f64 = 100.0;
const USES: [&str; 4] = ["commands", "bytes", "Valkey CPU µs", "other nodes' CPU µs"];

/// An amount of each of [`USES`].
type Usage = [f64; USES.len()];

/// Each row's name, and its figure at each size of fleet.
#[derive(Default)]
pub struct Table {
    sizes: Vec<usize>,
    rows: Vec<(String, Vec<(usize, f64)>)>,
}

struct UsageMeter<'a> {
    fleet: &'a Fleet,
    connection: Connection,
}

impl Table {
    pub(super) fn measure(&mut self, fleet: &Fleet) -> Result<()> {
        self.sizes.push(fleet.nodes.len());
        let mut meter = UsageMeter { fleet, connection: fleet.valkey.connect()? };
        let (idle, took) = meter.during(|| {
            sleep(IDLING);
            Ok(())
        })?;
        let idle = idle.map(|used| used / took);
        self.add("idle: connections", meter.connections()?);
        self.add_uses("idle, a second", idle);

        let mut each = |node: &Server, operation: fn(&mut Connection, &str) -> Result<()>| {
            let mut connection = node.connect()?;
            let keys = (RESIDENT..RESIDENT + OPERATIONS).map(key);
            let (used, took) =
                meter.during(|| keys.into_iter().try_for_each(|key| operation(&mut connection, &key)))?;
            anyhow::Ok(std::array::from_fn(|index| (used[index] - idle[index] * took) / OPERATIONS as f64))
        };
        self.add_uses("a shared miss", each(&fleet.nodes[0], get)?);
        if let Some(other) = fleet.nodes.get(1) {
            // The reader is itself one of the other nodes.
            let used: Usage = each(other, get)?;
            self.add_uses("a shared hit", &used[..3]);
        }
        self.add_uses("an invalidation", each(&fleet.nodes[0], |node, key| Ok(node.del(key)?))?);

        for node in &fleet.nodes {
            node.connect()?.exists::<_, bool>("plain")?;
        }
        self.add("after forwarding: connections", meter.connections()?);
        Ok(())
    }

    pub fn print(&self) {
        println!(
            "The whole fleet's costs. The last column is no measurement: it extends the line through the"
        );
        println!("smallest and the largest fleet.");
        let sizes = String::from_iter(self.sizes.iter().map(|size| format!("{size:>10}")));
        println!("  {:<38}{sizes}{PROJECTED_NODES:>10}", "nodes");
        for (name, figures) in &self.rows {
            let cell = |size: &usize| match figures.iter().find(|(measured, _)| measured == size) {
                Some((_, figure)) => format!("{figure:>10.1}"),
                None => format!("{:>10}", "-"),
            };
            let (few, of_few) = figures[0];
            let (many, of_many) = figures[figures.len() - 1];
            let slope = (of_many - of_few) / (many - few) as f64;
            let projected = of_many + slope.max(0.0) * (PROJECTED_NODES - many as f64);
            println!("  {name:<38}{}{projected:>10.0}", String::from_iter(self.sizes.iter().map(cell)));
        }
    }

    fn add_uses(&mut self, name: &str, used: impl AsRef<[f64]>) {
        for (unit, &figure) in USES.iter().zip(used.as_ref()) {
            self.add(&format!("{name}: {unit}"), figure);
        }
    }

    fn add(&mut self, name: &str, figure: f64) {
        let cell = (self.sizes[self.sizes.len() - 1], figure);
        match self.rows.iter_mut().find(|(known, _)| known == name) {
            Some((_, figures)) => figures.push(cell),
            None => self.rows.push((name.into(), vec![cell])),
        }
    }
}

impl UsageMeter<'_> {
    /// What was used while `work` ran, and the seconds that it took.
    fn during(&mut self, work: impl FnOnce() -> Result<()>) -> Result<(Usage, f64)> {
        // Two readings in a row give what a reading itself uses of Valkey.
        let first = self.read()?;
        let before = self.read()?;
        let started = Instant::now();
        work()?;
        sleep(DRAINING);
        let after = self.read()?;
        let used = std::array::from_fn(|index| after[index] - before[index] - (before[index] - first[index]));
        Ok((used, started.elapsed().as_secs_f64()))
    }

    fn read(&mut self) -> Result<Usage> {
        let stats: InfoDict = redis::cmd("INFO").arg("stats").query(&mut self.connection)?;
        let count = |field| stats.get::<f64>(field).ok_or_else(|| anyhow::anyhow!("INFO has no {field}"));
        let micros = |server: &Server| anyhow::Ok(cpu_time(server.pid())?.as_secs_f64() * 1e6);
        Ok([
            count("total_commands_processed")?,
            count("total_net_input_bytes")? + count("total_net_output_bytes")?,
            micros(&self.fleet.valkey)?,
            self.fleet.nodes[1..].iter().map(micros).sum::<Result<f64>>()?,
        ])
    }

    /// Without the meter's own.
    fn connections(&mut self) -> Result<f64> {
        Ok(info(&mut self.connection, "clients", "connected_clients")? as f64 - 1.0)
    }
}

fn get(node: &mut Connection, key: &str) -> Result<()> {
    let value: Vec<u8> = node.get(key)?;
    ensure!(value == VALUE, "a wrong reply: {}", value.escape_ascii());
    Ok(())
}
