//! What is known of saves past and present, and when the next is due.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// After a failure, the rules wait this long before they try again.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Status {
    pub(crate) running: Option<Running>,
    /// A transaction asked for a save, which begins after it.
    pub is_scheduled: bool,
    /// The file has keys that the store lacks, so it gets another name before it is replaced.
    pub(crate) must_keep_file: bool,
    /// The count of changes when the last good save began.
    changes_saved: u64,
    /// When that save ended, or else when the server started.
    saved_at: (Instant, SystemTime),
    /// When the last save ended, if it failed.
    failed_at: Option<Instant>,
    /// A copy of [`has_failed`](Self::has_failed), which commands read without a lock.
    pub(crate) is_failing: Arc<AtomicBool>,
    /// How long the last background save took.
    pub last_in_background: Option<Duration>,
    /// The number of good saves.
    pub saves: u64,
    pub last_load: LoadCounts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SaveMode {
    /// Somebody waits for it, and is told if it fails.
    Foreground,
    /// Another save may abandon it. Its failure is kept in the status.
    Background,
}

#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub mode: SaveMode,
    pub is_abandoned: bool,
    pub since: Instant,
}

#[derive(Clone, Copy, Default)]
pub struct LoadCounts {
    pub keys: u64,
    pub expired: u64,
    pub libraries: u64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            running: None,
            is_scheduled: false,
            must_keep_file: false,
            changes_saved: 0,
            saved_at: (Instant::now(), SystemTime::now()),
            failed_at: None,
            is_failing: Arc::default(),
            last_in_background: None,
            saves: 0,
            last_load: LoadCounts::default(),
        }
    }
}

impl Status {
    /// `changes` is given if the save succeeded.
    pub(crate) fn end_save(&mut self, changes: Option<u64>) {
        let Some(running) = self.running.take() else { return };
        if running.mode == SaveMode::Background {
            self.last_in_background = Some(running.since.elapsed());
        }
        if let Some(changes) = changes {
            self.changes_saved = changes;
            self.saved_at = (Instant::now(), SystemTime::now());
            self.failed_at = None;
            self.saves += 1;
        } else if running.mode == SaveMode::Background && !running.is_abandoned {
            self.failed_at = Some(Instant::now());
        }
        self.is_failing.store(self.failed_at.is_some(), Relaxed);
    }

    pub fn is_saving_in_background(&self) -> bool {
        self.running.is_some_and(|running| running.mode == SaveMode::Background)
    }

    /// Whether one of `rules`, each a number of seconds and of changes, asks for a save.
    pub fn is_due(&self, rules: &[(u64, u64)], changes: u64) -> bool {
        let seconds = self.saved_at.0.elapsed().as_secs();
        let unsaved = self.unsaved_changes(changes);
        rules.iter().any(|&(min_seconds, min_changes)| seconds >= min_seconds && unsaved >= min_changes)
            && self.failed_at.is_none_or(|time| time.elapsed() >= RETRY_AFTER)
    }

    /// When the last good save ended, or else when the server started, in Unix seconds.
    pub fn last_save(&self) -> u64 {
        self.saved_at.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// `changes` is the server's count of changes.
    pub fn unsaved_changes(&self, changes: u64) -> u64 {
        changes.saturating_sub(self.changes_saved)
    }

    /// Whether a background save has failed, and no save has succeeded since.
    pub fn has_failed(&self) -> bool {
        self.failed_at.is_some()
    }

    /// For how long the current background save has run.
    pub fn background_time(&self) -> Option<Duration> {
        self.running
            .filter(|running| running.mode == SaveMode::Background)
            .map(|running| running.since.elapsed())
    }
}
