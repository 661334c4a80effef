//! Who asks for what in each flood.

use rlimit::Resource;

use super::shop::PRODUCTS;

/// Files that the process needs besides the floods' sockets: runtimes, and the database's pool.
const SPARE_FILES: u64 = 64;
/// The connections that callers share, as those of a few application servers would.
const SHARED_CONNECTIONS: usize = 20;

pub(super) struct Flood {
    pub name: &'static str,
    /// What the callers ask for.
    pub subject: &'static str,
    /// For each caller, the products that it asks for one after another. All callers start together.
    pub callers: Vec<Vec<u32>>,
    pub connections: usize,
}

impl Flood {
    pub fn reads(&self) -> usize {
        self.callers.iter().map(Vec::len).sum()
    }
}

/// No two floods share a key, so each finds the cache cold.
pub(super) fn all(maxclients: usize) -> [Flood; 3] {
    let absent: Vec<_> = (PRODUCTS + 1..).take(20_000).collect();
    [
        Flood {
            name: "breakdown",
            subject: "one cold key",
            callers: vec![vec![PRODUCTS]; 1_000],
            connections: within_file_limit(1_000.min(maxclients)),
        },
        Flood {
            name: "penetration",
            subject: "20,000 keys that do not exist",
            callers: absent.chunks(20).map(Vec::from).collect(),
            connections: within_file_limit(SHARED_CONNECTIONS.min(maxclients)),
        },
        Flood {
            name: "avalanche",
            subject: "a different cold key each",
            callers: (1..=2_000).map(|id| vec![id]).collect(),
            connections: within_file_limit(SHARED_CONNECTIONS.min(maxclients)),
        },
    ]
}

/// As many of the wanted connections as `ulimit -n` allows. Both ends of each are in this process.
fn within_file_limit(wanted: usize) -> usize {
    let files = Resource::NOFILE.get_soft().unwrap_or(0);
    (files.saturating_sub(SPARE_FILES) / 2).clamp(1, wanted as u64) as usize
}
