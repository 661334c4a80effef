//! How well a page of six tables stays cached and fresh under writes, with rules derived from its SQL.

mod shop;
mod traffic;

use std::thread;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tidewall_testkit::{Database, Engine, Node};

use self::shop::{QUERY, READS_A_SECOND, Schedule, Shop};
use self::traffic::{Cache, Played, Player, key};
use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::verdict::{Verdict, percentile};

pub const MEASURE: Measure = Measure {
    name: "joins",
    about: "Misses, database work and freshness of a six-table page under writes, on MariaDB and PostgreSQL",
    is_pinned: false,
    run,
};

const MAX_MISSES: f64 = 1.5;
const MAX_WORK: f64 = 0.2;
const MAX_P99_MS: f64 = 20.0;
const MIN_SHARE_OF_RATE: f64 = 0.99;

const BASELINE_SECONDS: usize = 8;
const FLUSHED_SECONDS: usize = 10;
const ORACLE_SECONDS: usize = 10;
const FOLLOWING_SECONDS: usize = 20;
const PROBED_SECONDS: usize = 15;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for engine in Engine::ALL {
        verdicts.extend(measure(lab, engine)?);
    }
    Ok(verdicts)
}

fn measure(lab: &Lab, engine: Engine) -> Result<[Verdict; 4]> {
    let random = &mut Rng::with_seed(lab.seed);
    let shop = Shop::new(random);
    let database = engine.start_with_change_log();
    shop.create(&database);
    let player = Player { database: &database, shop: &shop, notes: Default::default() };

    let flushed = {
        let node = start_node(lab, &database, "")?;
        player.play(&shop.schedule(FLUSHED_SECONDS, random), Cache::Flushed(&node))?
    };
    let oracle = {
        let node = start_node(lab, &database, "")?;
        let schedule = shop.schedule(ORACLE_SECONDS, random);
        fill(&node, &schedule)?;
        player.play(&schedule, Cache::Oracle(&node))?
    };
    let baseline = player.play(&shop.schedule(BASELINE_SECONDS, random), Cache::None)?;

    let node = start_node(lab, &database, "follow-changes = true")?;
    let count = |field| node.client().source_field("page", field).int() as usize;
    let schedule = shop.schedule(FOLLOWING_SECONDS, random);
    fill(&node, &schedule)?;
    let hits_before = count("hit");
    let following = player.play(&schedule, Cache::Following(&node))?;
    let misses = schedule.reads.len() - (count("hit") - hits_before);
    let lookups = count("stream_lookups");

    let background = shop.schedule(PROBED_SECONDS, random);
    let until_fresh = thread::scope(|scope| {
        let probe = scope.spawn(|| player.probe(&node, PROBED_SECONDS));
        player.play(&background, Cache::Following(&node))?;
        probe.join().expect("the server answers the probe")
    })?;

    // Both sides are counted for each second of their schedules, so one that falls behind is not favoured.
    let cpu = |played: &Played, seconds: usize| millis(played.database_cpu) / seconds as f64;
    let of_writes = cpu(&baseline, BASELINE_SECONDS);
    let when_following = cpu(&following, FOLLOWING_SECONDS) - of_writes;
    let when_flushed = cpu(&flushed, FLUSHED_SECONDS) - of_writes;
    let for_oracle = cpu(&oracle, ORACLE_SECONDS) - of_writes;
    let rate = schedule.reads.len() as f64 / following.took.as_secs_f64();
    let until_fresh = |share| percentile(until_fresh.iter().copied().map(millis), share);
    println!(
        "{engine}\n  {misses} misses in {} reads, and {} for the oracle; {lookups} lookups, {} flushes, {} losses\n  \
         database CPU each second, beyond {of_writes:.0} ms for the writes: {when_following:.0} ms following, \
         {for_oracle:.0} ms for the oracle, {when_flushed:.0} ms flushed by each write\n  \
         from commit to fresh read through two joins: p50 {:.2} ms, p99 {:.2} ms, worst {:.2} ms",
        schedule.reads.len(),
        schedule.oracle_misses,
        count("stream_flushes"),
        count("stream_losses"),
        until_fresh(0.5),
        until_fresh(0.99),
        until_fresh(1.0),
    );
    ensure!(when_following > 0.0 && when_flushed > 0.0, "the database's work was lost in noise");
    let least_rate = MIN_SHARE_OF_RATE * READS_A_SECOND as f64;
    Ok([
        Verdict::at_most(
            MAX_MISSES,
            misses as f64 / schedule.oracle_misses as f64,
            format!("{engine}, misses / oracle's"),
        ),
        Verdict::at_most(
            MAX_WORK,
            when_following / when_flushed,
            format!("{engine}, database work / flushing's"),
        ),
        Verdict::at_most(
            MAX_P99_MS,
            until_fresh(0.99),
            format!("{engine}, p99 in ms from commit to fresh read"),
        ),
        Verdict::at_least(least_rate, rate, format!("{engine}, reads a second")),
    ])
}

fn start_node(lab: &Lab, database: &Database, origin_settings: &str) -> Result<Node> {
    let config = format!(
        "[origins.shop]\nurl = '{}'\n{origin_settings}\n\
         [sources.page]\nkey = 'page:{{id:int}}'\norigin = 'shop'\nquery = '{QUERY}'\nformat = 'json-rows'\nttl = '1h'",
        database.url()
    );
    Ok(Node::builder(lab.tidewall_path()?).config(config).start())
}

/// Loads the pages that the oracle starts with.
fn fill(node: &Node, schedule: &Schedule) -> Result<()> {
    let mut client = node.client();
    for pages in schedule.cached.chunks(50) {
        client.pipeline(pages.iter().map(|&page| ["GET".into(), key(page)]));
    }
    let held = client.source_field("page", "keys").int();
    ensure!(held == schedule.cached.len() as i64, "{held} of {} pages were cached", schedule.cached.len());
    Ok(())
}
