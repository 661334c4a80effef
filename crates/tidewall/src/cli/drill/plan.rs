//! What a drill will send, which is printed before any origin is touched.

use std::cmp::Reverse;
use std::fmt;
use std::path::Path;

use tidewall_connect::Fetch;
use tidewall_settings::{Settings, nearest};
use tidewall_shield::{Listing, SourceKey};

use super::flood::{CALLERS, MAX_FLOOD_TIME, MAX_SCAN_TIME};
use super::target::MAX_KEYS;
use super::{Arguments, ramp};
use crate::config::{Config, OriginConfig, SourceConfig};

pub(super) struct Plan<'a> {
    pub settings: &'a Settings,
    pub origins: Vec<PlannedOrigin<'a>>,
    pub up_to: usize,
}

pub(super) struct PlannedOrigin<'a> {
    pub origin: &'a OriginConfig,
    pub sources: Vec<PlannedSource<'a>>,
}

pub(super) struct PlannedSource<'a> {
    pub config: &'a SourceConfig,
    pub keys: Keys,
}

/// Where a source's keys come from.
pub(super) enum Keys {
    Given(Vec<SourceKey>),
    Listed(Listing),
    /// Each placeholder counts from 1.
    Guessed,
}

impl<'a> Plan<'a> {
    pub fn new(config: &'a Config, arguments: &Arguments) -> Result<Self, String> {
        let file = arguments.file.display();
        let names = || config.sources.iter().map(|source| &*source.name);
        if config.sources.is_empty() {
            return Err(format!("{file} has no source with an origin, so there is nothing to drill"));
        }
        if let Some(unknown) = arguments.sources.iter().find(|name| !names().any(|known| known == *name)) {
            let remedy = match nearest(unknown, names()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("name one of {}", names().collect::<Vec<_>>().join(", ")),
            };
            return Err(format!("{file} has no source `{unknown}` with an origin; {remedy}"));
        }
        let given = match &arguments.keys {
            Some(path) => read_keys(path, &config.sources)?,
            None => vec![Vec::new(); config.sources.len()],
        };

        let mut origins: Vec<_> =
            config.origins.iter().map(|origin| PlannedOrigin { origin, sources: Vec::new() }).collect();
        for (source, given) in config.sources.iter().zip(given) {
            let listing = [Listing::Warm, Listing::All].into_iter().find(|&kind| source.loader.lists(kind));
            // A listing that has to be derived may turn out to be impossible.
            let is_derived = matches!(source.definition.fetch, Fetch::Query { keys_query: None, .. })
                && source.definition.warm_query.is_none()
                && !(source.options.warm || source.options.gate.is_some());
            let listing = listing.filter(|_| !is_derived);
            let keys = if given.is_empty() {
                listing.map_or(Keys::Guessed, Keys::Listed)
            } else {
                Keys::Given(given)
            };
            if arguments.sources.is_empty() || arguments.sources.contains(&source.name) {
                origins[source.origin].sources.push(PlannedSource { config: source, keys });
            }
        }
        origins.retain(|origin| !origin.sources.is_empty());
        Ok(Self { settings: &config.settings, origins, up_to: arguments.up_to.into() })
    }
}

/// The file's keys for each source.
fn read_keys(path: &Path, sources: &[SourceConfig]) -> Result<Vec<Vec<SourceKey>>, String> {
    let file = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("{file} cannot be read: {error}"))?;
    let mut keys = vec![Vec::new(); sources.len()];
    let mut by_rank: Vec<_> = sources.iter().map(|source| &source.definition.key).enumerate().collect();
    // Of the patterns that match a key, the one with the most literal text owns it.
    by_rank.sort_by_key(|(_, pattern)| Reverse(pattern.literal_len()));
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
        let routed =
            by_rank.iter().find_map(|&(index, pattern)| Some((index, pattern.parse(line.as_bytes())?)));
        let (index, key) = routed.ok_or_else(|| {
            let example = &sources[0].definition.key;
            format!(
                "{file}:{number}: no source has such a key; give whole keys, to match such as `{example}`"
            )
        })?;
        if keys[index].len() < MAX_KEYS && !keys[index].contains(&key) {
            keys[index].push(key);
        }
    }
    if keys.iter().all(Vec::is_empty) {
        return Err(format!("{file} holds no key; write one a line"));
    }
    Ok(keys)
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "The drill reads from:\n")?;
        for PlannedOrigin { origin, sources } in &self.origins {
            writeln!(f, "  origin {} ({})", origin.name, origin.connector)?;
            for PlannedSource { config, keys } in sources {
                let keys = match keys {
                    Keys::Given(keys) => format!("the keys given ({})", keys.len()),
                    Keys::Listed(_) => format!("its first {MAX_KEYS} keys"),
                    Keys::Guessed => {
                        format!("keys numbered 1 to {MAX_KEYS}, as it cannot list its own (see --keys)")
                    }
                };
                write!(f, "    source {}: {keys}", config.name)?;
                if config.options.gate.is_some() {
                    write!(f, ", and a scan of all keys for its gate, for up to {MAX_SCAN_TIME:?}")?;
                }
                writeln!(f)?;
            }
        }
        let up_to = self.up_to;
        let steps = ramp::concurrencies(self.up_to).count();
        let step = ramp::STEP;
        writeln!(
            f,
            "
Each origin gets a ramp: up to {steps} steps of {step:?}, from 1 to {up_to} queries at once, as fast as it answers.
Each source gets three floods, with and without protection: each time, {CALLERS} callers make up to
{MAX_KEYS} reads, for at most {MAX_FLOOD_TIME:?}.

It writes nothing. But it opens up to {up_to} connections (--up-to), goes past max-concurrency and max-rate,
and can slow the origin's other users. It stops at the first query that fails, and on Ctrl-C."
        )
    }
}
