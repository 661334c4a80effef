//! What is known of saves past and present, and when the next is due.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use crate::commands::report::{Figures, figures};

/// After a failure, the rules wait this long before they try again.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Status {
    pub running: Option<Running>,
    /// A transaction asked for a save, which begins after it.
    pub is_scheduled: bool,
    /// The file has keys that the store lacks, so it gets another name before it is replaced.
    pub must_keep_file: bool,
    /// The count of writes when the last good save began.
    pub writes_saved: u64,
    /// When that save ended, or else when the server started.
    saved_at: (Instant, SystemTime),
    /// When the last save ended, if it failed.
    failed_at: Option<Instant>,
    /// Whether it did, for commands to read without a lock.
    pub is_failing: Arc<AtomicBool>,
    last_in_background: Option<Duration>,
    saves: u64,
    pub last_load: Loaded,
}

#[derive(Clone, Copy)]
pub(super) struct Running {
    pub is_background: bool,
    pub is_abandoned: bool,
    pub since: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Loaded {
    pub keys: u64,
    pub expired: u64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            running: None,
            is_scheduled: false,
            must_keep_file: false,
            writes_saved: 0,
            saved_at: (Instant::now(), SystemTime::now()),
            failed_at: None,
            is_failing: Arc::default(),
            last_in_background: None,
            saves: 0,
            last_load: Loaded::default(),
        }
    }
}

impl Status {
    /// `writes` is given if the save succeeded.
    pub(super) fn end_save(&mut self, writes: Option<u64>) {
        let Some(running) = self.running.take() else { return };
        if running.is_background {
            self.last_in_background = Some(running.since.elapsed());
        }
        if let Some(writes) = writes {
            self.writes_saved = writes;
            self.saved_at = (Instant::now(), SystemTime::now());
            self.failed_at = None;
            self.saves = self.saves + 1;
        } else if running.is_background && !running.is_abandoned {
            self.failed_at = Some(Instant::now());
        }
        self.is_failing.store(self.failed_at.is_some(), Relaxed);
    }

    pub(super) fn is_saving_in_background(&self) -> bool {
        self.running.is_some_and(|running| running.is_background)
    }

    /// Whether one of `rules`, each a number of seconds and of changes, asks for a save.
    pub(super) fn is_due(&self, rules: &[(u64, u64)], writes: u64) -> bool {
        let seconds = self.saved_at.0.elapsed().as_secs();
        let changes = writes.saturating_sub(self.writes_saved);
        rules.iter().any(|rule| seconds >= rule.0 && changes >= rule.1)
            && self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER)
    }

    /// In Unix seconds.
    pub(super) fn last_save(&self) -> u64 {
        self.saved_at.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    pub(super) fn figures(&self, writes: u64) -> Figures {
        let seconds = |time: Option<Duration>| time.map_or("-1".into(), |time| time.as_secs().to_string());
        let in_background = self.running.filter(|running| running.is_background);
        figures! {
            "loading" => false,
            "async_loading" => false,
            "rdb_changes_since_last_save" => writes.saturating_sub(self.writes_saved),
            "rdb_bgsave_in_progress" => in_background.is_some() || self.is_scheduled,
            "rdb_last_save_time" => self.last_save(),
            "rdb_last_bgsave_status" => if self.failed_at.is_some() { "err" } else { "ok" },
            "rdb_last_bgsave_time_sec" => seconds(self.last_in_background),
            "rdb_current_bgsave_time_sec" => seconds(in_background.map(|running| running.since.elapsed())),
            "rdb_saves" => self.saves,
            "rdb_last_load_keys_expired" => self.last_load.expired,
            "rdb_last_load_keys_loaded" => self.last_load.keys,
            "aof_enabled" => false,
            "aof_rewrite_in_progress" => false,
            "aof_rewrite_scheduled" => false,
        }
    }
}
