//! Writers and readers that run together.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::deployment::Deployment;
use super::schema::{Schema, pick};
use super::source::Source;
use super::{Plan, Report};
use crate::{Client, Reply, Session};

const WRITERS: u64 = 2;
const READERS: usize = 2;
const KEYS_IN_A_READ: usize = 32;

/// What the threads of a round share.
struct Progress {
    reads: AtomicU64,
    is_writing: AtomicBool,
}

/// Only `tables` are written.
pub(super) fn run(
    plan: &Plan,
    deployment: &Deployment,
    tables: &[usize],
    random: &mut Rng,
    report: &mut Report,
) {
    let Deployment { schema, sources, url, node, .. } = deployment;
    let progress = &Progress { reads: AtomicU64::new(0), is_writing: AtomicBool::new(true) };
    thread::scope(|scope| {
        let readers = [(); READERS].map(|()| {
            let (client, random) = (node.client(), random.fork());
            scope.spawn(move || read(client, sources, progress, random))
        });
        let writers = [(); WRITERS as usize].map(|()| {
            let random = random.fork();
            scope.spawn(move || write(plan, schema, tables, url, progress, random))
        });
        let commits = writers.map(|writer| writer.join());
        progress.is_writing.store(false, Ordering::Relaxed);
        report.commits += commits.into_iter().map(|commits| commits.expect("a writer ends")).sum::<u64>();
        report
            .violations
            .extend(readers.into_iter().filter_map(|reader| reader.join().expect("a reader ends")));
    });
    report.reads += progress.reads.load(Ordering::Relaxed);
}

/// Gives the first error that it was answered.
fn read(mut client: Client, sources: &[Source], progress: &Progress, mut random: Rng) -> Option<String> {
    let mut first_error = None;
    while progress.is_writing.load(Ordering::Relaxed) {
        let keys = &sources[random.usize(..sources.len())].keys;
        let names = (0..KEYS_IN_A_READ).map(|_| keys[random.usize(..keys.len())].name.as_str());
        if let Reply::Error(error) = client.call(["MGET"].into_iter().chain(names)) {
            first_error.get_or_insert(format!("a read of {} failed: {error}", keys[0].name));
        }
        progress.reads.fetch_add(KEYS_IN_A_READ as u64, Ordering::Relaxed);
    }
    first_error
}

/// Commits in bursts, so that writes overtake the loads and lookups of those before them. Gives how many it made.
fn write(
    plan: &Plan,
    schema: &Schema,
    tables: &[usize],
    url: &str,
    progress: &Progress,
    mut random: Rng,
) -> u64 {
    let mut session = Session::connect(url).expect("the database is up");
    let transactions = plan.transactions / WRITERS;
    let mut commits = 0;
    for number in 1..=transactions {
        if number == transactions.div_ceil(2) || random.u32(..4) == 0 {
            await_reads(progress, plan.reads * number / transactions);
        }
        session.try_sql("BEGIN").expect("a transaction begins");
        let is_whole = (0..random.u32(1..=3)).all(|_| {
            let table = pick(&mut random, tables);
            // A statement that breaks a constraint is common, and need not end the transaction.
            session.try_sql("SAVEPOINT attempt").is_ok()
                && (session.try_sql(&schema.write(table, &mut random)).is_ok()
                    || session.try_sql("ROLLBACK TO SAVEPOINT attempt").is_ok())
        });
        let commits_now = is_whole && random.u32(..10) > 0;
        session.try_sql(if commits_now { "COMMIT" } else { "ROLLBACK" }).expect("a transaction ends");
        commits += u64::from(commits_now);
    }
    await_reads(progress, plan.reads);
    commits
}

/// Writers wait for readers, so that the two overlap on a machine of any speed.
fn await_reads(progress: &Progress, reads: u64) {
    crate::eventually_within(Duration::from_secs(120), "the readers get on", || {
        progress.reads.load(Ordering::Relaxed) >= reads
    });
}
