//! The busy part of a round: writers and readers at once, with the fault in the middle.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::deployment::Deployment;
use super::transaction::Transaction;
use super::zone::{self, Key, Reading, SELECT_ROWS, Zone};
use super::{Fault, Plan, Round};
use crate::{Reply, Session, eventually, eventually_within};

const WRITERS: usize = 4;
const READERS: usize = 3;
const MOST_PIPELINED: usize = 16;
const LONGEST_HALF_ROUND: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Traffic {
    begun: AtomicU64,
    /// How many transactions may begin.
    allowed: AtomicU64,
    commits: AtomicU64,
    rollbacks: AtomicU64,
    reads: AtomicU64,
    refused_reads: AtomicU64,
    /// The zone of the latest transaction, where reads race with changes.
    hot_zone: AtomicUsize,
    /// A lost stream alone excuses no error.
    may_fail: AtomicBool,
    is_over: AtomicBool,
    readings: Mutex<HashSet<Reading>>,
    wrong_replies: Mutex<HashSet<String>>,
}

/// Ends the traffic when any thread ends, so that a panic leaves none running.
struct EndOnDrop<'a>(&'a Traffic);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

pub(super) fn run(plan: &Plan, deployment: &Deployment, random: &mut Rng, round: &mut Round) {
    let traffic = &Traffic::default();
    thread::scope(|scope| {
        let _end = EndOnDrop(traffic);
        for random in (0..WRITERS).map(|_| random.fork()) {
            scope.spawn(move || traffic.write(deployment, plan.reads_per_transaction, random));
        }
        for random in (0..READERS).map(|_| random.fork()) {
            scope.spawn(move || traffic.read(deployment, random));
        }
        traffic.allow(plan.transactions / 2);
        if let Some(fault) = round.fault {
            traffic.may_fail.store(fault == Fault::Restart, SeqCst);
            traffic.allowed.store(u64::MAX, SeqCst);
            deployment.inject(fault);
        }
        traffic.allow(plan.transactions.div_ceil(2));
    });

    round.commits = traffic.commits.load(SeqCst);
    round.rollbacks = traffic.rollbacks.load(SeqCst);
    round.reads = traffic.reads.load(SeqCst);
    round.refused_reads = traffic.refused_reads.load(SeqCst);
    round.violations.extend(traffic.wrong_replies.lock().drain());
    // Only now is it known which transactions committed.
    for reading @ (key, value) in traffic.readings.lock().iter() {
        if !deployment.zones[key.zone()].lock().has_had(reading) {
            round
                .violations
                .push(format!("{} read as {value:?}, which it never was in this round", key.name()));
        }
    }
}

impl Traffic {
    /// Lets this many more transactions begin, and waits until they have.
    fn allow(&self, transactions: u64) {
        let allowed = self.begun.load(SeqCst) + transactions;
        self.allowed.store(allowed, SeqCst);
        eventually_within(LONGEST_HALF_ROUND, "the transactions have run", || {
            self.begun.load(SeqCst) >= allowed || self.is_over.load(SeqCst)
        });
    }

    fn write(&self, deployment: &Deployment, reads_per_transaction: u64, mut random: Rng) {
        let _end = EndOnDrop(self);
        let mut session = Session::connect(&deployment.database.url());
        while !self.is_over.load(SeqCst) {
            let most = self.allowed.load(SeqCst).min(self.reads.load(SeqCst) / reads_per_transaction);
            if self.begun.fetch_update(SeqCst, SeqCst, |begun| (begun < most).then_some(begun + 1)).is_err() {
                sleep(Duration::from_millis(1));
                continue;
            }
            let mut zone = deployment.zones[random.usize(..deployment.zones.len())].lock();
            self.hot_zone.store(zone.number, SeqCst);
            let transaction = Transaction::random(&zone, &mut random);
            let outcome = session.as_mut().map_err(|error| error.clone()).and_then(|session| {
                transaction.statements.iter().try_for_each(|statement| session.try_sql(statement).map(drop))
            });
            match (outcome, transaction.outcome) {
                (Ok(()), Some(accounts)) => {
                    zone.commit(accounts);
                    self.commits.fetch_add(1, SeqCst);
                }
                (Ok(()), None) => drop(self.rollbacks.fetch_add(1, SeqCst)),
                (Err(error), _) => {
                    // InnoDB locks the gaps between zones too.
                    let is_expected = self.may_fail.load(SeqCst) || error.contains("Deadlock");
                    assert!(is_expected, "{:?} failed: {error}", transaction.statements);
                    drop(session);
                    session = Ok(reconnect(deployment, &mut zone));
                }
            }
        }
    }

    fn read(&self, deployment: &Deployment, mut random: Rng) {
        let _end = EndOnDrop(self);
        let mut client = deployment.node.client();
        let mut readings = HashSet::new();
        while !self.is_over.load(SeqCst) {
            let zone = if random.bool() {
                self.hot_zone.load(SeqCst)
            } else {
                random.usize(..deployment.zones.len())
            };
            let count = random.usize(1..=MOST_PIPELINED);
            let keys = random.choose_multiple(Key::all_in(zone), count);
            client.send_raw(String::from_iter(keys.iter().map(|key| format!("GET {}\r\n", key.name()))));
            for key in keys {
                match client.read() {
                    reply @ (Reply::Nil | Reply::Bulk(_)) => {
                        readings.insert((key, (reply != Reply::Nil).then(|| reply.text().to_owned())));
                        self.reads.fetch_add(1, SeqCst);
                    }
                    reply if is_origin_error(&reply) && self.may_fail.load(SeqCst) => {
                        self.refused_reads.fetch_add(1, SeqCst);
                    }
                    reply => {
                        self.wrong_replies.lock().insert(format!("{} gave {reply:?}", key.name()));
                        return;
                    }
                }
            }
        }
        self.readings.lock().extend(readings);
    }
}

pub(super) fn is_origin_error(reply: &Reply) -> bool {
    matches!(reply.error_code(), Some("ORIGINDOWN" | "ORIGINBUSY"))
}

/// Also asks what became of the zone, since a commit may have succeeded without an answer.
fn reconnect(deployment: &Deployment, zone: &mut Zone) -> Session {
    let ids = zone::ids(zone.number);
    let query = format!("{SELECT_ROWS} WHERE id >= {} AND id < {} FOR UPDATE", ids.start, ids.end);
    let mut found = None;
    eventually("a writer connects again", || {
        let session = Session::connect(&deployment.database.url());
        found = session.and_then(|mut session| Ok((session.try_sql(&query)?, session))).ok();
        found.is_some()
    });
    let (rows, session) = found.expect("it has connected");
    zone.commit(zone::parse(&rows));
    session
}
