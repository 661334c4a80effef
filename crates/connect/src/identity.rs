//! Which data an origin's address leads to from this process.
//!
//! One address, such as `localhost`, can lead to different data on different machines. So nodes share values only if
//! they also agree on what the origin has said of itself.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

/// Differs between machines, and is the same for all processes of one.
pub(crate) static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let host_name = |_| Command::new("hostname").output().map(|output| output.stdout);
    let name = fs::read("/proc/sys/kernel/random/boot_id").or_else(host_name);
    // A process that cannot tell its machine agrees with no other.
    let only_this_process = |_| format!("{:?}", std::time::SystemTime::now());
    name.map_or_else(only_this_process, |name| String::from_utf8_lossy(&name).into_owned())
});

/// What was last learned of one origin.
#[derive(Default)]
pub(crate) struct Identity {
    known: Mutex<Option<u64>>,
    /// Only a fleet has a use for it, so a lone node spends no query on it.
    is_wanted: AtomicBool,
    first_attempt: OnceCell<()>,
}

impl Identity {
    pub fn get(&self) -> Option<u64> {
        *self.known.lock()
    }

    /// An empty description adds nothing to the address.
    pub fn set(&self, description: Option<&str>) {
        *self.known.lock() =
            description.map(|text| if text.is_empty() { 0 } else { xxh3_64(text.as_bytes()) });
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Runs the first caller's `attempt` for all of the origin's sources.
    pub async fn want(&self, attempt: impl Future<Output = ()>) {
        self.is_wanted.store(true, Relaxed);
        self.first_attempt.get_or_init(|| attempt).await;
    }
}
