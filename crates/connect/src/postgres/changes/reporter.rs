//! Reports changes, and reports them again if their transaction was not yet visible to queries.
//!
//! A commit is in the log before queries see it. That is usually a matter of microseconds, which `settle` covers,
//! but it lasts for as long as a synchronous standby takes to answer. A load in that time caches the old row, and
//! the stream sends nothing that would invalidate it.

use std::time::Duration;

use tidewall_shield::Changes;
use tokio::time::Instant;

use super::control::ControlConnection;
use super::pgoutput::Xid;
use crate::follow::Invalidations;
use crate::sql::Fault;

/// A transaction's visibility is first checked when it is this old. Twice this is well within the default `settle`.
pub(super) const VISIBILITY_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// A transaction that is first checked later than this may have been invisible for longer than `settle`.
const LATE_VISIBILITY_CHECK: Duration = VISIBILITY_CHECK_INTERVAL.saturating_mul(3);
/// Past this, the second report flushes the whole source.
const MAX_KEPT_BYTES: usize = 1 << 20;

const SNAPSHOT: &str = "
SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8)
FROM pg_current_snapshot() AS s";

pub(super) struct Reporter<'a> {
    changes: &'a Changes,
    /// The transactions that are not yet known to be visible, oldest first.
    pending: Vec<Transaction>,
    kept_bytes: usize,
}

struct Transaction {
    xid: Xid,
    received_at: Instant,
    was_invisible: bool,
    invalidations: Invalidations,
}

/// Which transactions a query sees.
pub(super) struct Snapshot {
    first_unfinished: Xid,
    running: Vec<Xid>,
}

impl Snapshot {
    pub async fn take(control: &ControlConnection<'_>) -> Result<Self, Fault> {
        let row = control.query(SNAPSHOT, &[]).await?.pop().expect("there is one snapshot");
        // The stream has only the low half of each number.
        let running = row.get::<_, Vec<i64>>(1).into_iter().map(|xid| xid as Xid).collect();
        Ok(Self { first_unfinished: row.get::<_, i64>(0) as Xid, running })
    }

    fn sees(&self, xid: Xid) -> bool {
        xid.wrapping_sub(self.first_unfinished).cast_signed() < 0 && !self.running.contains(&xid)
    }
}

impl<'a> Reporter<'a> {
    pub fn new(changes: &'a Changes) -> Self {
        Self { changes, pending: Vec::new(), kept_bytes: 0 }
    }

    pub fn commit(&mut self, xid: Xid, mut invalidations: Invalidations) {
        if invalidations.is_empty() {
            return;
        }
        invalidations.report(self.changes);
        if self.kept_bytes + invalidations.size() > MAX_KEPT_BYTES {
            invalidations.coarsen();
        }
        self.kept_bytes += invalidations.size();
        self.pending.push(Transaction {
            xid,
            received_at: Instant::now(),
            was_invisible: false,
            invalidations,
        });
    }

    pub fn needs_snapshot(&self) -> bool {
        self.pending.first().is_some_and(Transaction::is_due)
    }

    /// Removes the transactions that are now visible. It first reports again those that were found invisible
    /// earlier, and those that were checked too late to tell.
    pub fn check_visibility(&mut self, snapshot: &Snapshot, commits_wait_for_standby: bool) {
        self.pending.retain_mut(|transaction| {
            if !snapshot.sees(transaction.xid) {
                transaction.was_invisible |= transaction.is_due();
                return true;
            }
            let is_late = transaction.received_at.elapsed() >= LATE_VISIBILITY_CHECK;
            if transaction.was_invisible || (is_late && commits_wait_for_standby) {
                transaction.invalidations.report(self.changes);
            }
            self.kept_bytes -= transaction.invalidations.size();
            false
        });
    }
}

impl Transaction {
    fn is_due(&self) -> bool {
        self.received_at.elapsed() >= VISIBILITY_CHECK_INTERVAL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_holds_across_the_wrap_of_transaction_numbers() {
        let snapshot = Snapshot { first_unfinished: 5, running: vec![Xid::MAX - 1] };
        let seen = [Xid::MAX - 1, Xid::MAX, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [false, true, true, false, false]);
    }
}
