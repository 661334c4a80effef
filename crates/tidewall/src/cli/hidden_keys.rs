//! The keys in the shared Redis that sources' patterns would hide.

use std::collections::BTreeSet;

use tidewall_connect::redis::Scanned;

use crate::config::{Config, Problem, SharedConfig, SourceConfig};

const MAX_EXAMPLES: usize = 3;
const MAX_EXAMPLE_LEN: usize = 100;

#[derive(Clone, Default)]
struct Hidden {
    count: usize,
    examples: BTreeSet<String>,
}

pub(super) async fn find(config: &Config, shared: &SharedConfig) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for db in BTreeSet::from_iter(config.sources.iter().map(|source| source.options.db)) {
        let sources: Vec<_> = config.sources.iter().filter(|source| source.options.db == db).collect();
        let mut found = vec![Hidden::default(); sources.len()];
        let visit = |key: &[u8]| {
            if let Some(source) = owner_of(key, &sources, config, db) {
                found[source].add(key);
            }
        };
        let scanned = match shared.tier.scan_keys(db, visit).await {
            Ok(scanned) => scanned,
            Err(cause) => {
                let message =
                    format!("database {db} cannot be scanned for keys that sources would hide: {cause}");
                warnings.push(shared.place.problem("url", message));
                continue;
            }
        };
        for (source, hidden) in sources.iter().zip(found).filter(|(_, hidden)| hidden.count > 0) {
            warnings.push(source.place.problem("key", hidden.describe(source, scanned)));
        }
        if scanned == Scanned::Part {
            let message = format!(
                "database {db} is large, and only a part was scanned for keys that sources would hide"
            );
            warnings.push(shared.place.problem("url", message));
        }
    }
    warnings
}

/// The pattern with the most literal text takes a key. A leased key stays in Redis, and is not hidden.
fn owner_of(key: &[u8], sources: &[&SourceConfig], config: &Config, db: usize) -> Option<usize> {
    let patterns = sources.iter().map(|source| &source.definition.key).enumerate();
    let (source, pattern) = patterns
        .filter(|(_, pattern)| pattern.matches(key))
        .max_by_key(|(_, pattern)| pattern.literal_len())?;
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
