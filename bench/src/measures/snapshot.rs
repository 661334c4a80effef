//! How long a snapshot of one very large value holds other clients up.
//!
//! Each kind has a new Tidewall and a new Redis, which hold that one key. During a BGSAVE a client sends a PING and a
//! write in turn, with a short pause. Tidewall saves twice: while the writes go to another key, and while they go to
//! random places of the value that is being saved. Redis saves once, in the second way, since its stall is its fork.
//! The filter is Tidewall's alone. The target is for the worst wait over all kinds.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use redis::{Cmd, Connection, Value, cmd};

use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::server::{Server, TIMEOUT, info};
use crate::table;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "snapshot",
    about: "Worst PING and worst write during BGSAVE of 5 million members, beside Redis",
    // A saving thread or a forked child needs the second core.
    is_pinned: false,
    run,
};

const MEMBERS: usize = 5_000_000;
const MEMBERS_A_COMMAND: usize = 1000;
/// Of the string and of the filter.
const BYTES: usize = 256 << 20;
const PAUSE: Duration = Duration::from_micros(200);
/// XADD takes one entry, and a script spares the round trips.
const FILL_STREAM: &str =
    "for number = ARGV[1] + 1, ARGV[2] do redis.call('XADD', 'large', number, 'f', number) end";
const ENTRIES_A_SCRIPT: usize = 100_000;
const KINDS: [Kind; 7] =
    [Kind::Hash, Kind::Set, Kind::SortedSet, Kind::List, Kind::Stream, Kind::String, Kind::Filter];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Hash,
    Set,
    SortedSet,
    List,
    Stream,
    String,
    Filter,
}

#[derive(Clone, Copy, Default)]
struct Worst {
    ping: Duration,
    write: Duration,
}

impl Worst {
    fn of_both(self) -> Duration {
        self.ping.max(self.write)
    }
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    println!(
        "The worst wait in ms, with writes to another key, to the same key, and to the same key of Redis.\n"
    );
    table::head("Kind", &["Other, PING", "write", "Same, PING", "write", "Redis, PING", "write"]);
    let folder = tempfile::tempdir()?;
    let config = format!("[server]\nthreads = 1\ndir = '{}'", folder.path().display());
    let rng = &mut Rng::with_seed(lab.seed);
    let mut ours = Duration::ZERO;
    let mut theirs = Duration::ZERO;
    for kind in KINDS {
        let tidewall = lab.tidewall(&config)?;
        let redis = (kind != Kind::Filter).then(|| start_redis(lab, folder.path())).transpose()?;
        thread::scope(|scope| {
            let peer = scope.spawn(|| redis.iter().try_for_each(|redis| fill(redis, kind)));
            fill(&tidewall, kind).and(peer.join().expect("it does not panic"))
        })?;
        let other = save(&tidewall, || cmd("INCR").arg("other").clone())?;
        let same = save(&tidewall, || write(kind, rng))?;
        let peer = redis.map(|redis| save(&redis, || write(kind, rng))).transpose()?;
        // The next servers must not load it.
        std::fs::remove_file(folder.path().join("dump.rdb"))?;
        let waits = [other, same].into_iter().chain(peer).flat_map(|worst| [worst.ping, worst.write]);
        table::row(&format!("{kind:?}"), waits.map(|wait| format!("{:.1}", millis(wait))));
        ours = ours.max(other.of_both()).max(same.of_both());
        theirs = theirs.max(peer.unwrap_or_default().of_both());
    }
    Ok(vec![Verdict::at_most(1.0, ours.div_duration_f64(theirs), "worst wait / Redis's")])
}

/// It saves uncompressed, as Tidewall does.
fn start_redis(lab: &Lab, folder: &Path) -> Result<Server> {
    let redis = lab.redis_in(folder)?;
    cmd("CONFIG").arg(&["SET", "rdbcompression", "no"]).exec(&mut redis.connect()?)?;
    Ok(redis)
}

fn on_large(name: &str) -> Cmd {
    cmd(name).arg("large").clone()
}

fn fill(server: &Server, kind: Kind) -> Result<()> {
    let connection = &mut server.connect()?;
    let (name, is_paired) = match kind {
        Kind::Hash => ("HSET", true),
        Kind::Set => ("SADD", false),
        Kind::SortedSet => ("ZADD", true),
        Kind::List => ("RPUSH", false),
        Kind::Stream => return fill_stream(connection),
        Kind::String => return Ok(on_large("SET").arg(vec![b'x'; BYTES]).exec(connection)?),
        // An item takes about ten bits.
        Kind::Filter => return Ok(on_large("BF.RESERVE").arg(0.01).arg(BYTES * 3 / 4).exec(connection)?),
    };
    for first in (0..MEMBERS).step_by(MEMBERS_A_COMMAND) {
        let mut command = on_large(name);
        for number in first..first + MEMBERS_A_COMMAND {
            command.arg(is_paired.then_some(number)).arg(member(number));
        }
        command.exec(connection)?;
    }
    Ok(())
}

fn fill_stream(connection: &mut Connection) -> Result<()> {
    for first in (0..MEMBERS).step_by(ENTRIES_A_SCRIPT) {
        cmd("EVAL").arg(FILL_STREAM).arg(0).arg(first).arg(first + ENTRIES_A_SCRIPT).exec(connection)?;
    }
    Ok(())
}

fn member(number: usize) -> String {
    format!("member:{number}")
}

fn write(kind: Kind, rng: &mut Rng) -> Cmd {
    let number = rng.usize(..MEMBERS);
    match kind {
        Kind::Hash => on_large("HSET").arg(number).arg("new").clone(),
        Kind::Set => on_large("SREM").arg(member(number)).clone(),
        Kind::SortedSet => on_large("ZINCRBY").arg(1).arg(member(number)).clone(),
        Kind::List => on_large("LSET").arg(number).arg("new").clone(),
        Kind::Stream => on_large("XDEL").arg(number).clone(),
        Kind::String => on_large("SETRANGE").arg(rng.usize(..BYTES)).arg("y").clone(),
        Kind::Filter => on_large("BF.ADD").arg(number).clone(),
    }
}

fn save(server: &Server, mut write: impl FnMut() -> Cmd) -> Result<Worst> {
    let mut connection = server.connect()?;
    let mut time = |command: Cmd| {
        let sent = Instant::now();
        command.query::<Value>(&mut connection).map(|_| sent.elapsed())
    };
    thread::scope(|scope| {
        let saving = scope.spawn(|| save_and_wait(server));
        let mut worst = Worst::default();
        while !saving.is_finished() {
            worst.ping = worst.ping.max(time(cmd("PING"))?);
            worst.write = worst.write.max(time(write())?);
            sleep(PAUSE);
        }
        saving.join().expect("it does not panic").map(|()| worst)
    })
}

fn save_and_wait(server: &Server) -> Result<()> {
    let connection = &mut server.connect()?;
    let started = Instant::now();
    cmd("BGSAVE").exec(connection)?;
    while info(connection, "persistence", "rdb_bgsave_in_progress")? > 0 {
        ensure!(started.elapsed() < TIMEOUT, "the save took over {TIMEOUT:?}");
        sleep(Duration::from_millis(20));
    }
    let status: String = cmd("INFO").arg("persistence").query(connection)?;
    ensure!(status.contains("rdb_last_bgsave_status:ok"), "the save failed");
    Ok(())
}
