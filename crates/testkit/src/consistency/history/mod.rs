//! A seeded run that holds two nodes to their barriers.
//!
//! Every value is a version that only grows. Writers record each commit when it is acknowledged, and a reader notes
//! those records before it begins. A strict read, or a read after TW.SYNC on either node, must then give no less.
//! The seed fixes each thread's choices, but not how the threads interleave.

mod reader;
mod testbed;
mod writer;

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use self::reader::Reader;
use self::testbed::Testbed;
use self::writer::WRITERS;
use crate::{Engine, eventually_within};

const READERS: usize = 6;
const LONGEST_ROUND: Duration = Duration::from_secs(300);

/// Where the nodes load from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `url` is a replica, and `changes-url` its primary.
    Replica,
    /// One name leads to the primary.
    OneName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The replica applies nothing for this long. It must not have been promoted.
    ReplicaLag(Duration),
    /// One node's connections to the primary are closed.
    Cut,
    /// Their bytes are held back for this long.
    Delay(Duration),
    /// One node is frozen for this long.
    Stall(Duration),
    /// One node is frozen until the other passes a barrier without it.
    Freeze,
    /// The primary is made read-only, and its name moves to the promoted replica. A run can have one.
    Switchover,
}

pub struct Plan {
    pub seed: u64,
    pub layout: Layout,
    /// The fault of each round, if it has one.
    pub rounds: Vec<Option<Fault>>,
    /// How many reads are checked once the nodes have recovered from a round's fault.
    pub reads_per_round: u64,
}

/// What a run did and found.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub commits: u64,
    pub strict_reads: u64,
    pub synced_reads: u64,
    /// Reads and barriers that gave an origin's error.
    pub refused: u64,
    /// Reads with no barrier that gave an older value. They show that the run can see one.
    pub stale_without_barrier: u64,
    /// The share of all reads that needed no load. A cache that kept nothing would pass too.
    pub share_from_memory: f64,
    pub violations: Vec<String>,
}

impl Tally {
    pub fn reads(&self) -> u64 {
        self.strict_reads + self.synced_reads
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commits, strict_reads, synced_reads, refused, stale_without_barrier, .. } = self;
        write!(f, "{commits} commits, {strict_reads} strict reads, {synced_reads} after TW.SYNC, ")?;
        write!(f, "{refused} refused, {stale_without_barrier} stale with no barrier, ")?;
        write!(
            f,
            "{:.0}% from memory, {} violations",
            100.0 * self.share_from_memory,
            self.violations.len()
        )?;
        for violation in self.violations.iter().take(10) {
            write!(f, "\n  {violation}")?;
        }
        Ok(())
    }
}

/// Ends the run when any thread ends, so that a panic leaves none running.
struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Plan {
    /// Starts the databases, Redis and two of the server `binary`, and prints the tally after each round. A round with
    /// violations is the last.
    pub fn run(&self, engine: Engine, binary: &Path) -> Tally {
        println!("{engine}, {:?}, seed {}", self.layout, self.seed);
        let mut random = Rng::with_seed(self.seed);
        let testbed = &Testbed::start(engine, self.layout, binary);
        let is_over = &AtomicBool::new(false);
        thread::scope(|scope| {
            let _end = EndOnDrop(is_over);
            for zone in 0..WRITERS {
                let random = random.fork();
                scope.spawn(move || {
                    let _end = EndOnDrop(is_over);
                    writer::write(testbed, zone, random, is_over);
                });
            }
            for _ in 0..READERS {
                let mut reader = Reader::new(testbed, random.fork());
                scope.spawn(move || {
                    let _end = EndOnDrop(is_over);
                    while !is_over.load(SeqCst) {
                        reader.read_once();
                    }
                });
            }
            for &fault in &self.rounds {
                self.run_round(testbed, fault, &mut random, is_over);
                let tally = testbed.tally();
                println!("{:<20} {tally}", fault.map_or("No fault".into(), |fault| format!("{fault:?}")));
                if !tally.violations.is_empty() {
                    break;
                }
            }
        });
        testbed.tally()
    }

    fn run_round(&self, testbed: &Testbed, fault: Option<Fault>, random: &mut Rng, is_over: &AtomicBool) {
        if let Some(fault) = fault {
            testbed.inject(fault, random);
        }
        let before = testbed.tally.lock().clone();
        let half = self.reads_per_round.div_ceil(2);
        eventually_within(LONGEST_ROUND, "reads of both kinds are answered beside writes", || {
            let now = testbed.tally.lock();
            let has_read = now.strict_reads >= before.strict_reads + half / 2
                && now.synced_reads >= before.synced_reads + half / 2
                && now.reads() >= before.reads() + self.reads_per_round;
            has_read && now.commits > before.commits + 10 || is_over.load(SeqCst)
        });
    }
}
