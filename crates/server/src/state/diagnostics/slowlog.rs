//! The latest commands that took longer than a threshold.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_settings::Settings;

use super::Invocation;

const MOST_ARGUMENTS: usize = 32;
const LONGEST_ARGUMENT: usize = 128;
/// The log is not charged to the memory budget, so it is bounded whatever `slowlog-max-len` says.
const MOST_ENTRIES: usize = 1024;

#[derive(Default)]
pub(crate) struct SlowLog {
    threshold_micros: AtomicU64,
    pub log: Mutex<Log>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    most: usize,
    next_id: u64,
}

pub(crate) struct Entry {
    pub id: u64,
    pub unix_second: u64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    pub peer: String,
    pub client_name: String,
}

impl SlowLog {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.threshold_micros.store(settings.slowlog_log_slower_than.try_into().unwrap_or(u64::MAX), Relaxed);
        let log = &mut *self.log.lock();
        log.most = settings.slowlog_max_len.min(MOST_ENTRIES);
        log.entries.truncate(log.most);
    }

    pub(crate) fn note(&self, invocation: &Invocation, now: u64, took: Duration) {
        let micros = took.as_micros() as u64;
        if micros < self.threshold_micros.load(Relaxed) {
            return;
        }
        let cut = |argument: &[u8]| match argument.split_at_checked(LONGEST_ARGUMENT) {
            Some((kept, rest @ [_, ..])) => {
                [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => argument.to_vec(),
        };
        let mut args: Vec<_> = invocation.shown_arguments().take(MOST_ARGUMENTS).map(cut).collect();
        if invocation.args.len() > MOST_ARGUMENTS {
            args[MOST_ARGUMENTS - 1] =
                format!("... ({} more arguments)", invocation.args.len() - MOST_ARGUMENTS + 1).into();
        }
        let client = invocation.client;
        let peer = client.addresses.peer.to_string();
        let client_name = client.profile.lock().name.clone();
        let log = &mut *self.log.lock();
        log.entries.push_front(Entry {
            id: log.next_id,
            unix_second: now / 1000,
            micros,
            args,
            peer,
            client_name,
        });
        log.entries.truncate(log.most);
        log.next_id += 1;
    }
}
