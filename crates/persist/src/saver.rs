//! The status of saves, shared between the threads that ask for them and the one that saves.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;

use crate::status::{SaveMode, Status};

/// How often a thread that cannot await checks whether another save has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Saver {
    pub(crate) status: watch::Sender<Status>,
    is_failing: Arc<AtomicBool>,
}

impl Default for Saver {
    fn default() -> Self {
        let status = Status::default();
        let is_failing = Arc::clone(&status.is_failing);
        Self { status: watch::Sender::new(status), is_failing }
    }
}

impl Saver {
    /// The result holds a read lock, so drop it before calling any other method.
    pub fn status(&self) -> watch::Ref<'_, Status> {
        self.status.borrow()
    }

    /// As [`Status::has_failed`], without a lock.
    #[inline]
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// Records that a background save is wanted as soon as one can begin.
    pub fn schedule(&self) {
        self.status.send_modify(|status| status.is_scheduled = true);
    }

    pub fn clear_schedule(&self) {
        self.status.send_modify(|status| status.is_scheduled = false);
    }

    /// Makes the next save keep the present file under another name.
    pub fn keep_file(&self) {
        self.status.send_modify(|status| status.must_keep_file = true);
    }

    /// Stops a save that runs in the background, and blocks until no save runs.
    pub fn abandon(&self) {
        while self.status().running.is_some() {
            self.status.send_modify(|status| {
                if let Some(running) = &mut status.running {
                    running.is_abandoned = running.mode == SaveMode::Background;
                }
            });
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until no save runs.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.until(|status| status.running.is_none())
    }

    /// Waits until no foreground save runs.
    pub fn foreground_ended(&self) -> impl Future<Output = ()> + use<> {
        self.until(|status| status.running.is_none() || status.is_saving_in_background())
    }

    fn until(&self, is_met: fn(&Status) -> bool) -> impl Future<Output = ()> + use<> {
        let mut receiver = self.status.subscribe();
        async move {
            let _ = receiver.wait_for(is_met).await;
        }
    }
}
