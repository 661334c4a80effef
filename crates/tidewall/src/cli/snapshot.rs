//! For `check`: whether `serve` would load its snapshot, and what in it would be refused or left out.

use std::collections::BTreeMap;
use std::fmt;

use indicatif::HumanBytes;
use tidewall_server::{Item, Server};

use crate::config::{Config, Problem};
use crate::hidden_keys::owner_of;

const MOST_EXAMPLES: usize = 3;
const LONGEST_EXAMPLE: usize = 100;
/// A damaged file could name module types without end.
const MOST_KINDS: usize = 64;

pub struct Found {
    pub summary: String,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

#[derive(Default)]
struct Keys {
    count: u64,
    examples: Vec<String>,
}

#[derive(Default)]
struct Census<'c> {
    keys: u64,
    memory: u64,
    highest_db: u64,
    /// By what they hold. What is not a key's value has none.
    unsupported: BTreeMap<String, Keys>,
    /// By the name of the source that would hide them.
    hidden: BTreeMap<&'c str, Keys>,
}

/// Gives nothing if there is no snapshot.
pub fn check(config: &Config) -> Option<Found> {
    let path = config.settings.dir.join(&config.settings.dbfilename);
    if matches!(path.try_exists(), Ok(false)) {
        return None;
    }
    let mut census = Census::default();
    let outcome = Server::inspect_snapshot(&path, |item| census.add(item, config));
    let (mut errors, warnings) = census.judge(config);
    errors.extend(
        outcome.err().map(|cause| format!("cannot be loaded: {cause}; use a sound copy, or move it away")),
    );
    let summary = format!(
        "snapshot {}: {}: {} keys, which take about {} or more",
        path.display(),
        if errors.is_empty() { "ok" } else { "failed" },
        census.keys,
        HumanBytes(census.memory),
    );
    let problems =
        |messages: Vec<String>| messages.iter().map(|message| Problem::of_file(&path, message)).collect();
    Some(Found { summary, errors: problems(errors), warnings: problems(warnings) })
}

impl<'c> Census<'c> {
    fn add(&mut self, item: Item, config: &'c Config) {
        match item {
            Item::Key { db, name, memory } => {
                self.highest_db = self.highest_db.max(db);
                match owner_of(name, config, db as usize) {
                    Some(source) => self.hidden.entry(&source.name).or_default().add(name),
                    None => {
                        self.keys += 1;
                        self.memory += memory;
                    }
                }
            }
            Item::Unsupported { what, name } => {
                if self.unsupported.len() < MOST_KINDS || self.unsupported.contains_key(&what) {
                    let keys = self.unsupported.entry(what).or_default();
                    name.into_iter().for_each(|name| keys.add(name));
                }
            }
        }
    }

    /// Gives what would stop the start, and then what would only be logged.
    fn judge(&self, config: &Config) -> (Vec<String>, Vec<String>) {
        let settings = &config.settings;
        let mut errors = Vec::new();
        let mut warnings = Vec::new();
        for (what, keys) in &self.unsupported {
            let place = if keys.count > 0 { format!(" in {keys}") } else { String::new() };
            let found = format!("Tidewall does not support what it holds{place}: {what}");
            if settings.rdb_skip_unsupported {
                warnings.push(format!("{found}; that will be left out"));
            } else {
                errors.push(format!("{found}; set 'rdb-skip-unsupported yes' to load the rest"));
            }
        }
        for source in &config.sources {
            let Some(keys) = self.hidden.get(&*source.name) else { continue };
            let found = format!("source '{}' would hide {keys}", source.name);
            if source.options.take_over {
                warnings.push(format!("{found}; it has take-over, so they will be dropped"));
            } else {
                errors.push(format!("{found}; narrow its `key`, or set take-over = true to drop them"));
            }
        }
        if self.highest_db >= settings.databases as u64 {
            errors.push(format!("it uses database {}; raise 'databases' above that", self.highest_db));
        }
        // A load may pass the limit by a sixteenth.
        if settings.maxmemory > 0 && self.memory > settings.maxmemory.saturating_add(settings.maxmemory / 16)
        {
            errors.push(format!(
                "it does not fit in memory; raise 'maxmemory' above {}",
                HumanBytes(self.memory)
            ));
        }
        if config.shared.is_some() && self.keys > 0 {
            warnings
                .push("with [shared], clients will not see its keys; load it into the shared Redis".into());
        }
        (errors, warnings)
    }
}

impl Keys {
    fn add(&mut self, name: &[u8]) {
        self.count += 1;
        if self.examples.len() < MOST_EXAMPLES {
            self.examples.push(format!("'{}'", name[..name.len().min(LONGEST_EXAMPLE)].escape_ascii()));
        }
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.count == 1 { "key" } else { "keys" };
        write!(f, "{} {noun}, such as {}", self.count, self.examples.join(", "))
    }
}
