//! Streams, beside Valkey.

use anyhow::{Result, ensure};
use redis::{Cmd, cmd};

use super::Measure;
use super::types::{KEYS, Workload, array, batches, compare_cpu, start_sides, value};
use crate::lab::Lab;
use crate::server::Server;
use crate::usage::resident_bytes;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "streams",
    about: "Server CPU time for XADD, XRANGE and XREADGROUP, and memory for a million entries, beside Valkey",
    is_pinned: true,
    run,
};

const ENTRIES: usize = 1_000_000;
const BATCH: usize = 500;
const FIRST_MS: usize = 1_800_000_000_000;
const RANGE: usize = 10;
/// XRANGE begins at one of this many entries of a stream, which XADD has added by then.
const STARTS: usize = 500;

/// From an entry's number, its names and values.
type Fields = fn(usize) -> Vec<String>;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let shapes: [(&str, Fields); 3] = [("events", event), ("numbers", numbers), ("documents", document)];
    let mut verdicts = Vec::new();
    println!("Resident bytes for an entry, in a stream of {ENTRIES}:");
    for (name, fields) in shapes {
        let ours = bytes_an_entry(&lab.tidewall("")?, fields)?;
        let theirs = bytes_an_entry(&lab.valkey()?, fields)?;
        println!("  {name:<12}  Tidewall {ours:>6.1}  Valkey {theirs:>6.1}");
        verdicts.push(Verdict::at_most(1.0, ours / theirs, format!("memory for {name}, Tidewall / Valkey")));
    }
    let mut sides = start_sides(lab)?;
    let create = |n| (command(&format!("XGROUP CREATE {} workers 0 MKSTREAM", key(n))), "+OK\r\n".into());
    for side in &mut sides {
        side.readers.exchange(&batches(0..KEYS, &create))?;
    }
    let workloads: [(&str, Workload); 4] = [
        ("XADD", &|n| {
            (
                command(&format!("XADD {} {} {}", key(n), id(n / KEYS), event(n / KEYS).join(" "))),
                bulk(&id(n / KEYS)),
            )
        }),
        ("XRANGE", &|n| {
            let start = n.wrapping_mul(2_654_435_761) / KEYS % STARTS;
            (
                command(&format!("XRANGE {} {} + COUNT {RANGE}", key(n), id(start))),
                entries(start..start + RANGE),
            )
        }),
        ("XREADGROUP", &|n| {
            let reply = format!("*1\r\n*2\r\n{}{}", bulk(&key(n)), entries(n / KEYS..n / KEYS + 1));
            (command(&format!("XREADGROUP GROUP workers me COUNT 1 STREAMS {} >", key(n))), reply)
        }),
        ("XACK", &|n| (command(&format!("XACK {} workers {}", key(n), id(n / KEYS))), ":1\r\n".into())),
    ];
    verdicts.extend(compare_cpu(&mut sides, &workloads)?);
    Ok(verdicts)
}

fn bytes_an_entry(server: &Server, fields: Fields) -> Result<f64> {
    let mut connection = server.connect()?;
    let before = resident_bytes(server.pid())?;
    for first in (0..ENTRIES).step_by(BATCH) {
        let mut batch = redis::pipe();
        for number in first..first + BATCH {
            batch.cmd("XADD").arg("stream").arg("*").arg(fields(number)).ignore();
        }
        batch.exec(&mut connection)?;
    }
    ensure!(cmd("XLEN").arg("stream").query::<usize>(&mut connection)? == ENTRIES, "the server lost entries");
    Ok(resident_bytes(server.pid())?.saturating_sub(before) as f64 / ENTRIES as f64)
}

fn event(number: usize) -> Vec<String> {
    vec!["event".into(), "completed".into(), "job".into(), value(number)]
}

fn numbers(number: usize) -> Vec<String> {
    let fields = [("sensor", number % 100), ("reading", number * 7 % 100_000), ("time", FIRST_MS + number)];
    fields.into_iter().flat_map(|(name, value)| [name.into(), value.to_string()]).collect()
}

fn document(number: usize) -> Vec<String> {
    vec!["json".into(), format!("{number:x>200}")]
}

fn command(line: &str) -> Cmd {
    Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).clone()
}

fn key(number: usize) -> String {
    format!("stream:{}", number % KEYS)
}

fn id(position: usize) -> String {
    format!("{}-0", FIRST_MS + position)
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

fn entries(positions: std::ops::Range<usize>) -> String {
    let header = format!("*{}\r\n", positions.len());
    positions
        .fold(header, |reply, position| reply + "*2\r\n" + &bulk(&id(position)) + &array(&event(position)))
}
