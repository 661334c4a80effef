//! The keys in the shared Redis that sources' patterns would hide.

use std::collections::BTreeSet;
use std::time::Duration;

use tidewall_connect::redis::Scanned;

use crate::config::{Config, LeaseConfig, Problem, SharedConfig, SourceConfig};

/// How long each primary is scanned for.
const CHECK_TIME: Duration = Duration::from_secs(3);
const RELOAD_TIME: Duration = Duration::from_secs(60);
const MAX_EXAMPLES: usize = 3;
const MAX_EXAMPLE_LEN: usize = 100;

#[derive(Clone, Default)]
struct Hidden {
    count: usize,
    examples: BTreeSet<String>,
}

pub async fn find(config: &Config, shared: &SharedConfig) -> Vec<Problem> {
    let sources: Vec<_> = config.sources.iter().collect();
    let hider_of = |db, key: &[u8]| owner_of(key, config, db);
    scan(shared, &sources, hider_of, CHECK_TIME).await
}

/// The keys that clients can reach under `old` and could not under `new`, unless their source takes them over.
pub async fn find_new(old: &Config, new: &Config, shared: &SharedConfig) -> Vec<Problem> {
    let had_its_keys = |source: &SourceConfig| {
        let db = source.options.db;
        let key = &source.definition.key;
        let has_lease = |lease: &LeaseConfig| {
            new.lease_sources.iter().any(|kept| kept.options.db == db && kept.key == lease.key)
        };
        // A lease that has gone leaves its keys to any wider pattern.
        old.sources.iter().any(|before| before.options.db == db && before.definition.key == *key)
            && old.lease_sources.iter().filter(|lease| lease.options.db == db).all(has_lease)
    };
    let sources: Vec<_> =
        new.sources.iter().filter(|source| !source.options.take_over && !had_its_keys(source)).collect();
    let hider_of = |db, key: &[u8]| owner_of(key, new, db).filter(|_| owner_of(key, old, db).is_none());
    scan(shared, &sources, hider_of, RELOAD_TIME).await
}

/// Reports the keys that `hider_of` gives to one of `sources`, and each database that was not scanned whole.
async fn scan<'c>(
    shared: &SharedConfig,
    sources: &[&'c SourceConfig],
    hider_of: impl Fn(usize, &[u8]) -> Option<&'c SourceConfig>,
    time_limit: Duration,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    for db in BTreeSet::from_iter(sources.iter().map(|source| source.options.db)) {
        let mut found = vec![Hidden::default(); sources.len()];
        let visit = |key: &[u8]| {
            let position_of = |hider| sources.iter().position(|&source| std::ptr::eq(source, hider));
            if let Some(position) = hider_of(db, key).and_then(|hider| position_of(std::ptr::from_ref(hider)))
            {
                found[position].add(key);
            }
        };
        let scanned = match shared.tier.scan_keys(db, time_limit, visit).await {
            Ok(scanned) => scanned,
            Err(cause) => {
                let message =
                    format!("database {db} cannot be scanned for keys that sources would hide: {cause}");
                problems.push(shared.place.problem("url", message));
                continue;
            }
        };
        for (source, hidden) in sources.iter().zip(found).filter(|(_, hidden)| hidden.count > 0) {
            problems.push(source.place.problem("key", hidden.describe(source, scanned)));
        }
        if scanned == Scanned::Part {
            let message = format!(
                "database {db} is large, and only a part was scanned for keys that sources would hide"
            );
            problems.push(shared.place.problem("url", message));
        }
    }
    problems
}

/// The pattern with the most literal text takes a key. A leased key stays in Redis, and is not hidden.
pub fn owner_of<'c>(key: &[u8], config: &'c Config, db: usize) -> Option<&'c SourceConfig> {
    let matching =
        config.sources.iter().filter(|source| source.options.db == db && source.definition.key.matches(key));
    let source = matching.max_by_key(|source| source.definition.key.literal_len())?;
    let pattern = &source.definition.key;
    let mut leases = config.lease_sources.iter().filter(|lease| lease.options.db == db);
    let is_leased =
        leases.any(|lease| lease.key.literal_len() > pattern.literal_len() && lease.key.matches(key));
    (!is_leased).then_some(source)
}

impl Hidden {
    fn add(&mut self, key: &[u8]) {
        self.count += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.insert(format!("\"{}\"", key[..key.len().min(MAX_EXAMPLE_LEN)].escape_ascii()));
        }
    }

    fn describe(self, source: &SourceConfig, scanned: Scanned) -> String {
        format!(
            "`{}` would hide {}{} {} in the shared Redis, such as {}; unless they are copies of its rows, narrow \
             the pattern, as with {{name:int}}, or rename them",
            source.definition.key,
            if scanned == Scanned::Part { "at least " } else { "" },
            self.count,
            if self.count == 1 { "key" } else { "keys" },
            Vec::from_iter(self.examples).join(", "),
        )
    }
}
