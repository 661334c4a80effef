//! The queue of link values whose keys are yet to be found.
//!
//! Each link runs one statement at a time. A lone value goes at once, and those that come meanwhile share the next.
//! A lookup may read later data than its change. If the path from a key to the changed row has been broken since,
//! the change that broke it leads to that key.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tidewall_shield::{Changes, Flush, FlushCause};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::invalidations::{Invalidations, weight};
use super::watch::Link;
use crate::sql::{Found, MAX_BATCH_LEN, Parts};

/// A batch takes no further value once it has this size, so that servers accept its statement.
const FULL_BATCH_BYTES: usize = 256 << 10;
/// For all the values of one source.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// More would only wait for the origin's permits, and might time out there.
const MAX_RUNNING: usize = 8;

/// It belongs to a feed and not to one connection: a batch leaves it only once its keys are reported.
#[derive(Default)]
pub(crate) struct Lookups {
    queue: Mutex<Queue>,
    submitted: Notify,
    finished: Notify,
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    batches: Vec<Batch>,
    next_id: u64,
    greatest_depth: usize,
    /// The sources whose last lookup failed, so that the log has only the first failure of a run.
    failing: BTreeSet<usize>,
}

struct Batch {
    id: u64,
    link: Arc<Link>,
    values: BTreeSet<Parts>,
    bytes: usize,
    submitted_at: Instant,
    is_running: bool,
}

/// A batch that has begun.
struct Job {
    id: u64,
    link: Arc<Link>,
    values: Vec<Parts>,
}

impl Lookups {
    /// Queues the link values of changes that loads can see by now. It never waits.
    pub fn submit(&self, invalidations: &Invalidations, changes: &Changes) {
        for (link, values) in invalidations.links() {
            if changes.holds_nothing(link.source) {
                continue;
            }
            let has_room = self.queue.lock().push(link, values);
            if !has_room {
                self.flush(link, FlushCause::TooMany, changes);
            }
            self.submitted.notify_one();
        }
    }

    /// Works off the queue. Only one call may be under way, and it may be dropped at any time.
    pub async fn run(&self, changes: &Changes) -> Infallible {
        for batch in &mut self.queue.lock().batches {
            batch.is_running = false;
        }
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < MAX_RUNNING
                && let Some(job) = self.begin_next()
            {
                running.push(self.look_up(job, changes));
            }
            tokio::select! {
                Some(()) = running.next() => {}
                () = self.submitted.notified() => {}
            }
        }
    }

    /// Waits until the keys of all that was submitted before the call have been reported. Says whether any was pending.
    pub fn drained(&self) -> impl Future<Output = bool> {
        let end = self.queue.lock().next_id;
        let was_pending = !self.is_idle();
        async move {
            loop {
                let finished = pin!(self.finished.notified());
                if self.queue.lock().batches.first().is_none_or(|oldest| oldest.id >= end) {
                    return was_pending;
                }
                finished.await;
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.lock().batches.is_empty()
    }

    /// For how long the oldest value has waited.
    pub fn lag(&self) -> Duration {
        self.queue.lock().batches.first().map_or(Duration::ZERO, |oldest| oldest.submitted_at.elapsed())
    }

    /// The most tables in any link that was submitted.
    pub fn greatest_depth(&self) -> usize {
        self.queue.lock().greatest_depth
    }

    fn begin_next(&self) -> Option<Job> {
        let batches = &mut self.queue.lock().batches;
        let busy: Vec<_> =
            batches.iter().filter(|batch| batch.is_running).map(|batch| Arc::as_ptr(&batch.link)).collect();
        let batch = batches.iter_mut().find(|batch| !busy.contains(&Arc::as_ptr(&batch.link)))?;
        batch.is_running = true;
        let values = batch.values.iter().cloned().collect();
        Some(Job { id: batch.id, link: Arc::clone(&batch.link), values })
    }

    async fn look_up(&self, Job { id, link, values }: Job, changes: &Changes) {
        match changes.look_up(link.source, |timeout| link.finder.find(&values, timeout)).await {
            Ok(Found::Rows(rows)) => {
                self.queue.lock().failing.remove(&link.source);
                let mut found = Invalidations::default();
                for parts in rows {
                    found.add(link.source, &link.found, parts);
                }
                found.report(changes);
            }
            Ok(Found::TooMany) => self.flush(&link, FlushCause::TooMany, changes),
            Err(error) => {
                if self.queue.lock().failing.insert(link.source) {
                    tracing::warn!("the lookup for a change to `{}` failed: {error}", link.table);
                }
                self.flush(&link, FlushCause::LookupFailed, changes);
            }
        }
        self.queue.lock().batches.retain(|batch| batch.id != id);
        self.finished.notify_waiters();
    }

    /// The flush stands for all that the source has queued, too.
    fn flush(&self, link: &Link, cause: FlushCause, changes: &Changes) {
        // Under the lock, so that the queue never looks drained before the flush is reported.
        let mut queue = self.queue.lock();
        changes.flush(link.source, Flush::new(cause).of_table(&link.table));
        queue.batches.retain(|batch| batch.is_running || batch.link.source != link.source);
        self.finished.notify_waiters();
    }
}

impl Queue {
    /// Says whether the source had room for all the values.
    fn push(&mut self, link: &Arc<Link>, values: &BTreeSet<Parts>) -> bool {
        self.greatest_depth = self.greatest_depth.max(link.depth);
        let of_source = self.batches.iter().filter(|batch| batch.link.source == link.source);
        let queued: usize = of_source.map(|batch| batch.bytes).sum();
        if queued + values.iter().map(weight).sum::<usize>() > MAX_QUEUED_BYTES {
            return false;
        }
        for parts in values {
            let batch = self.batch_with_room(link);
            if batch.values.insert(parts.clone()) {
                batch.bytes += weight(parts);
            }
        }
        true
    }

    fn batch_with_room(&mut self, link: &Arc<Link>) -> &mut Batch {
        let newest = self.batches.iter().rposition(|batch| Arc::ptr_eq(&batch.link, link));
        if let Some(index) = newest.filter(|&index| self.batches[index].has_room()) {
            return &mut self.batches[index];
        }
        self.batches.push(Batch {
            id: self.next_id,
            link: Arc::clone(link),
            values: BTreeSet::new(),
            bytes: 0,
            submitted_at: Instant::now(),
            is_running: false,
        });
        self.next_id += 1;
        self.batches.last_mut().expect("one was just added")
    }
}

impl Batch {
    fn has_room(&self) -> bool {
        !self.is_running && self.values.len() < MAX_BATCH_LEN && self.bytes < FULL_BATCH_BYTES
    }
}
