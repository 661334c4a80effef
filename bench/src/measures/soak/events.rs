//! What happened, so that a soak which exercised nothing cannot pass.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::verdict::Verdict;

const MAX_SHOWN: u64 = 20;
const MAX_SHOWN_LEN: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    Wrong,
    Checked,
    Transaction,
    Script,
    Expiry,
    RowWritten,
    JoinRead,
    StrictRead,
    CompactRow,
    StreamRead,
    Conversation,
    Departure,
    Snapshot,
    SnapshotLoaded,
    DatabaseKilled,
    DatabaseRecovered,
    OriginError,
    RedisKilled,
    RedisRecovered,
    BackendError,
}

/// Each with the least that a round must have.
const EXPECTED: &[(Event, u32, &str)] = &[
    (Event::Checked, 20_000, "answers checked"),
    (Event::Transaction, 500, "transactions"),
    (Event::Script, 500, "scripts"),
    (Event::Expiry, 20, "keys looked for past their TTL"),
    (Event::RowWritten, 200, "rows written"),
    (Event::JoinRead, 1000, "reads of a join"),
    (Event::StrictRead, 1000, "strict reads"),
    (Event::CompactRow, 100, "rows found stored compactly"),
    (Event::StreamRead, 500, "batches through a stream"),
    (Event::Conversation, 200, "conversations on new connections"),
    (Event::Departure, 200, "connections dropped in the middle of something"),
    (Event::Snapshot, 9, "snapshots saved"),
    (Event::SnapshotLoaded, 1, "snapshots loaded into a new node"),
    (Event::DatabaseKilled, 2, "kills of a database"),
    (Event::DatabaseRecovered, 2, "recoveries from them"),
    (Event::OriginError, 1, "ORIGINDOWN and ORIGINBUSY around them"),
    (Event::RedisKilled, 1, "kills of the shared Redis"),
    (Event::RedisRecovered, 1, "recoveries from them"),
    (Event::BackendError, 1, "BACKENDDOWN around them"),
];

#[derive(Default)]
pub struct EventCounts(Mutex<HashMap<Event, u64>>);

impl EventCounts {
    /// Gives the count so far.
    pub fn count(&self, event: Event) -> u64 {
        let mut counts = self.0.lock().expect("counting never panics");
        *counts.entry(event).and_modify(|count| *count += 1).or_insert(1)
    }

    pub fn check(&self, is_right: bool, describe: impl FnOnce() -> String) {
        self.count(Event::Checked);
        if !is_right && self.count(Event::Wrong) <= MAX_SHOWN {
            println!("WRONG: {:.MAX_SHOWN_LEN$}", describe());
        }
    }

    pub fn verdicts(&self, rounds: u32) -> Vec<Verdict> {
        let counts = self.0.lock().expect("counting never panics");
        let count = |event| counts.get(&event).copied().unwrap_or(0) as f64;
        let exercised = EXPECTED
            .iter()
            .map(|&(event, min, what)| Verdict::at_least((min * rounds).into(), count(event), what));
        [Verdict::at_most(0.0, count(Event::Wrong), "wrong answers")].into_iter().chain(exercised).collect()
    }
}
