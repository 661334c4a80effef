//! How soon keys that expire together are reclaimed, and how long clients wait meanwhile.

use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use redis::Connection;

use super::Measure;
use crate::lab::Lab;
use crate::load::{self, MILLION};
use crate::server::{Server, TIMEOUT, info};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "expiry",
    about: "A million keys expire at one instant, beside Valkey",
    is_pinned: true,
    run,
};

/// The longest that a PING may wait, as a share of Valkey's worst during mass expiry.
pub(super) const MAX_STALL: f64 = 1.0 / 3.0;
const MIN_SPEEDUP: f64 = 4.0;
const KEYS: u64 = MILLION;
const ROUNDS: usize = 3;
const TIME_TO_FILL: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_micros(500);
const COUNT_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Expiry {
    reclaimed_ms: f64,
    pub worst_ping_ms: f64,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut valkey = Vec::new();
    let mut tidewall = Vec::new();
    for _ in 0..ROUNDS {
        valkey.push(expire_together("Valkey", &lab.valkey()?)?);
        tidewall.push(expire_together("Tidewall", &lab.tidewall("")?)?);
    }
    let share =
        |figure: fn(&Expiry) -> f64| median(tidewall.iter().map(figure)) / median(valkey.iter().map(figure));
    Ok(vec![
        Verdict::at_least(
            MIN_SPEEDUP,
            share(|expiry| expiry.reclaimed_ms).recip(),
            "time, Valkey / Tidewall",
        ),
        Verdict::at_most(MAX_STALL, share(|expiry| expiry.worst_ping_ms), "worst PING, Tidewall / Valkey"),
    ])
}

/// Fills an empty server with keys that share a deadline, and watches them go.
pub(super) fn expire_together(name: &str, server: &Server) -> Result<Expiry> {
    let mut counter = server.connect()?;
    let mut pinger = server.connect()?;
    let deadline = Instant::now() + TIME_TO_FILL;
    let unix_deadline = (SystemTime::now() + TIME_TO_FILL).duration_since(UNIX_EPOCH)?;
    load::fill(server, 0..KEYS, &["PXAT", &unix_deadline.as_millis().to_string()])?;
    let rest = deadline.checked_duration_since(Instant::now());
    sleep(rest.with_context(|| format!("filling {name} took over {TIME_TO_FILL:?}; use an idle machine"))?);

    let expiry = thread::scope(|scope| {
        let reclaiming = scope.spawn(|| wait_until_reclaimed(&mut counter, deadline));
        let mut worst_ping = Duration::ZERO;
        while !reclaiming.is_finished() {
            let sent = Instant::now();
            redis::cmd("PING").exec(&mut pinger)?;
            worst_ping = worst_ping.max(sent.elapsed());
            sleep(PING_EVERY);
        }
        let reclaimed = reclaiming.join().expect("counting does not panic")?;
        anyhow::Ok(Expiry { reclaimed_ms: millis(reclaimed), worst_ping_ms: millis(worst_ping) })
    })?;
    let Expiry { reclaimed_ms, worst_ping_ms } = expiry;
    println!(
        "{name:<8}  reclaimed {KEYS} keys in {reclaimed_ms:>5.0} ms, worst PING {worst_ping_ms:>5.2} ms"
    );
    Ok(expiry)
}

fn wait_until_reclaimed(connection: &mut Connection, deadline: Instant) -> Result<Duration> {
    while info(connection, "stats", "expired_keys")? < KEYS {
        ensure!(deadline.elapsed() < TIMEOUT, "expired keys remain after {TIMEOUT:?}");
        sleep(COUNT_EVERY);
    }
    Ok(deadline.elapsed())
}

pub(super) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
