//! What each kind of input costs at a usual size and at ten times it. docs/benchmarks.md has the method.

mod cases;
mod template;

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tidewall_testkit::{Client, Node, Redis, Reply};

use self::cases::{Case, GROUPS, Setting};
use self::template::{commands, expand};
use super::Measure;
use crate::lab::Lab;
use crate::server::TIMEOUT;
use crate::table;
use crate::usage::{cpu_time, peak_resident_bytes, resident_bytes};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "scale",
    about: "CPU time and memory for each kind of input, at a usual size and ten times it",
    is_pinned: false,
    run,
};

const FACTOR: usize = 10;
/// The cost of a unit at the larger size, over that at the usual one. A quadratic cost gives ten.
const MAX_GROWTH: f64 = 2.0;
const RUNS: usize = 3;
/// A case that seems to grow is measured this often, and judged by its median.
const RETRIES: usize = 5;
/// Resident memory moves in steps, so less than this counts as this much.
const MIN_BYTES: u64 = 1 << 20;
const ROWS: usize = 100_000;

struct Cost {
    seconds: f64,
    bytes: f64,
}

struct Rig<'a> {
    binary: &'a Path,
    database: &'a Path,
    redis: Redis,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let folder = tempfile::tempdir()?;
    let only = lab.options.only.as_deref().unwrap_or_default();
    let database = &folder.path().join("items.db");
    rusqlite::Connection::open(database)?.execute_batch(&format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, body TEXT);
         WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {ROWS})
         INSERT INTO items SELECT id, 'row ' || id FROM ids"
    ))?;
    let rig = Rig { binary: &lab.tidewall_path()?, database, redis: Redis::start() };

    table::head(
        "Input",
        &["Usual size", "CPU ns a unit", "Tenfold", "Growth", "Peak MB", "Tenfold", "Growth a unit"],
    );
    let mut growths = Vec::new();
    for (setting, cases) in GROUPS {
        for case in cases.iter().filter(|case| case.name.contains(only)) {
            growths.push((case.name, rig.growth(*setting, case).context(case.name)?));
        }
    }
    ensure!(!growths.is_empty(), "no case has {only:?} in its name");
    let mut verdicts = Vec::new();
    for (index, cost) in ["CPU time", "memory"].into_iter().enumerate() {
        // The worst case, and every other that misses.
        growths.sort_by(|a, b| b.1[index].total_cmp(&a.1[index]));
        let shown = growths.iter().filter(|(_, growth)| growth[index] > MAX_GROWTH).count().max(1);
        verdicts.extend(growths[..shown].iter().map(|(name, growth)| {
            Verdict::at_most(
                MAX_GROWTH,
                growth[index],
                format!("{cost} a unit, tenfold / usual, at its worst ({name})"),
            )
        }));
    }
    Ok(verdicts)
}

impl Rig<'_> {
    /// Of CPU time and of memory, for one unit.
    fn growth(&self, setting: Setting, case: &Case) -> Result<[f64; 2]> {
        let growth = |[usual, large]: &[Cost; 2]| {
            [large.seconds / usual.seconds, large.bytes / usual.bytes].map(|ratio| ratio / FACTOR as f64)
        };
        let worse = |costs: &[Cost; 2]| growth(costs).into_iter().fold(0.0, f64::max);
        let measure_once = || anyhow::Ok([self.cost(setting, case, 1)?, self.cost(setting, case, FACTOR)?]);
        let mut samples = vec![measure_once()?];
        if worse(&samples[0]) > MAX_GROWTH {
            samples.extend((1..RETRIES).map(|_| measure_once()).collect::<Result<Vec<_>>>()?);
        }
        samples.sort_by(|a, b| worse(a).total_cmp(&worse(b)));
        let costs @ [usual, large] = &samples[samples.len() / 2];
        let [time, memory] = growth(costs);
        let units = case.usual as f64;
        let nanos = [usual.seconds, large.seconds / FACTOR as f64].map(|seconds| seconds * 1e9 / units);
        let megabytes = [usual.bytes, large.bytes].map(|bytes| bytes / f64::from(1 << 20));
        let figures = [nanos[0], nanos[1], time, megabytes[0], megabytes[1], memory].map(table::ratio);
        table::row(case.name, [case.usual.to_string()].into_iter().chain(figures));
        Ok([time, memory])
    }

    fn start(&self, setting: Setting, size: usize) -> Node {
        let origin = format!("[origins.db]\nurl = 'sqlite://{}'\ntimeout = '30s'\n", self.database.display());
        let source = |name: &str| {
            format!(
                "[sources.{name}]\nkey = '{name}:{{id}}'\norigin = 'db'\ntable = 'items'\ncolumns = ['body']\n"
            )
        };
        let config = match setting {
            Setting::Alone | Setting::Connections => String::new(),
            Setting::Source => origin + &source("item"),
            Setting::Sources => origin + &expand(&format!("<<{}>>", source("item#")), size),
            Setting::Fleet => format!("{origin}{}[shared]\nurl = '{}'\n", source("item"), self.redis.url()),
        };
        Node::builder(self.binary).config(config).flags(["--threads", "1", "--script-timeout", "30s"]).start()
    }

    /// On a server of its own, so that its peak of memory is its own.
    fn cost(&self, setting: Setting, case: &Case, factor: usize) -> Result<Cost> {
        let size = case.usual * factor;
        let node = self.start(setting, size);
        let before = commands(case.before, size);
        let timed = commands(case.timed, size);
        let idle = resident_bytes(node.pid())?;
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let mut client = node.client();
            send(&mut client, &commands("FLUSHALL\nSCRIPT FLUSH", 0))?;
            if setting != Setting::Connections {
                send(&mut client, &before)?;
            }
            let start = settled_cpu_time(&node)?;
            if setting == Setting::Connections {
                run_with_connections(&node, &mut client, case, size)?;
            } else {
                send(&mut client, &timed)?;
            }
            times.push((settled_cpu_time(&node)? - start).as_secs_f64());
        }
        let bytes = peak_resident_bytes(node.pid())?.saturating_sub(idle).max(MIN_BYTES);
        Ok(Cost { seconds: median(times), bytes: bytes as f64 })
    }
}

/// Opens `size` connections that each send the case's `before`, sends its `timed` on another, and waits until the
/// server has closed them all.
fn run_with_connections(node: &Node, client: &mut Client, case: &Case, size: usize) -> Result<()> {
    let join = |_| {
        let mut member = node.client();
        // The PING's reply shows that the connection was accepted.
        member.send_raw(format!("PING\r\n{}\r\n", case.before));
        ensure!(member.read() == Reply::simple("PONG"), "a connection was refused");
        Ok(member)
    };
    let connections = (0..size).map(join).collect::<Result<Vec<_>>>()?;
    send(client, &commands(case.timed, size))?;
    drop(connections);
    let left = Instant::now();
    while client.info("clients", "connected_clients").as_deref() != Some("1") {
        ensure!(left.elapsed() < TIMEOUT, "the server kept connections that had closed");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Sends one pipeline and reads to the end of its replies, however many they are. None may be an error.
fn send(client: &mut Client, commands: &[Vec<String>]) -> Result<()> {
    const END: &str = "the end";
    fn first_error(reply: &Reply) -> Option<&String> {
        match reply {
            Reply::Error(error) => Some(error),
            Reply::Array(items) => items.iter().find_map(first_error),
            _ => None,
        }
    }
    let end = vec!["ECHO".to_owned(), END.to_owned()];
    let mut replies = client.pipeline(commands.iter().chain([&end]));
    while replies.last().is_some_and(|last| *last != Reply::bulk(END) && last.error_code().is_none()) {
        replies.push(client.try_read()?);
    }
    replies.iter().find_map(first_error).map_or(Ok(()), |error| bail!("the server said {error}"))
}

/// The kernel adds up a thread's time when the thread sleeps.
fn settled_cpu_time(node: &Node) -> Result<Duration> {
    sleep(Duration::from_millis(2));
    cpu_time(node.pid())
}
