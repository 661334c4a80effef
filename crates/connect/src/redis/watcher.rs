//! The one task that keeps asking a deployment who its primaries are.
//!
//! The shared tier's link and the server's forwarding both follow it, so a node asks once and both learn of a
//! failover together. The task runs while any [`TopologyWatch`] of the deployment exists.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::pool::Pool;
use super::{Deployment, SlotRange, topology};

/// The longest and the shortest time between two lookups.
const MAX_PAUSE: Duration = Duration::from_millis(500);
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// The outcome of asking once.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The answer is no older than this.
    pub started_at: Instant,
    /// In the order of slots. Outside a cluster one range covers them all.
    pub ranges: Result<Vec<SlotRange>, String>,
}

/// Shared by the clones of a deployment.
#[derive(Default)]
pub(super) struct Watcher {
    task: Mutex<Weak<Task>>,
    refresh: Notify,
}

/// Stops the task when dropped.
struct Task {
    lookups: watch::Receiver<Option<Lookup>>,
    handle: AbortHandle,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

/// Gives the lookups of a deployment's watcher.
pub struct TopologyWatch {
    deployment: Deployment,
    lookups: watch::Receiver<Option<Lookup>>,
    _task: Arc<Task>,
}

impl Deployment {
    /// Follows the deployment's watcher, which is started on the current runtime if it is not running.
    #[doc(hidden)]
    pub fn watch_topology(&self) -> TopologyWatch {
        let mut current = self.watcher.task.lock();
        let running = current.upgrade().filter(|task| task.lookups.has_changed().is_ok());
        let task = running.unwrap_or_else(|| {
            let (sender, lookups) = watch::channel(None);
            let handle = tokio::spawn(run(self.clone(), sender)).abort_handle();
            Arc::new(Task { lookups, handle })
        });
        *current = Arc::downgrade(&task);
        // The task's own receiver never reads, so a clone of it begins with the latest lookup, if there is one.
        TopologyWatch { deployment: self.clone(), lookups: task.lookups.clone(), _task: task }
    }

    /// Makes the watcher ask again soon. Call it after an error that a failover could explain.
    #[doc(hidden)]
    pub fn refresh_topology(&self) {
        self.watcher.refresh.notify_one();
    }
}

impl TopologyWatch {
    /// Waits for a lookup that it has not given yet. It is safe to cancel.
    pub async fn next(&mut self) -> Lookup {
        while self.lookups.changed().await.is_err() {
            // The runtime that ran the task has stopped. Without a new task, a failover would go unnoticed.
            sleep(MIN_PAUSE).await;
            *self = self.deployment.watch_topology();
        }
        self.lookups.borrow_and_update().clone().expect("the task sends only lookups")
    }
}

async fn run(deployment: Deployment, lookups: watch::Sender<Option<Lookup>>) {
    let pool = Pool::new(deployment);
    let mut has_succeeded = false;
    loop {
        let started_at = Instant::now();
        let ranges = topology::locate(&pool).await.map_err(|error| error.to_string());
        has_succeeded |= ranges.is_ok();
        lookups.send_replace(Some(Lookup { started_at, ranges }));
        sleep(MIN_PAUSE).await;
        // Until the first success nothing can be forwarded, so it asks as often as it may.
        if has_succeeded {
            let _ = timeout(MAX_PAUSE - MIN_PAUSE, pool.deployment.watcher.refresh.notified()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::{Builder, Runtime};

    use super::*;

    /// One server is its own primary, so nothing connects to it.
    fn standalone() -> Deployment {
        "redis://127.0.0.1:1".parse().unwrap()
    }

    fn runtime() -> Runtime {
        Builder::new_current_thread().enable_time().build().unwrap()
    }

    #[test]
    fn clones_of_a_deployment_share_one_task_until_nobody_follows_it() {
        let runtime = runtime();
        let deployment = standalone();
        runtime.block_on(async {
            let mut first = deployment.watch_topology();
            let ranges = first.next().await.ranges.unwrap();
            assert_eq!(ranges[0].primary.to_string(), "127.0.0.1:1");
            let mut second = deployment.clone().watch_topology();
            assert_eq!(second.next().await.ranges.unwrap(), ranges);
            assert_eq!(runtime.metrics().num_alive_tasks(), 1);
        });
        runtime.block_on(tokio::task::yield_now());
        assert_eq!(runtime.metrics().num_alive_tasks(), 0);
    }

    #[test]
    fn the_task_is_started_again_when_its_runtime_has_stopped() {
        let deployment = standalone();
        let mut topology = runtime().block_on(async {
            let mut topology = deployment.watch_topology();
            topology.next().await;
            topology
        });
        let stopped_at = Instant::now();
        assert!(runtime().block_on(topology.next()).started_at >= stopped_at);
    }
}
