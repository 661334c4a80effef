//! Clients' keys that match the pattern of a source with an origin, which would hide them.

use std::collections::BTreeMap;
use std::fmt;

use crate::source::Source;

const EXAMPLES: usize = 5;
const LONGEST_EXAMPLE: usize = 100;

/// Such keys, counted for each source.
#[derive(Debug, Default)]
pub struct Overlaps(BTreeMap<String, Overlap>);

#[derive(Debug)]
struct Overlap {
    pattern: String,
    db: usize,
    takes_over: bool,
    keys: u64,
    examples: Vec<String>,
}

impl Overlaps {
    pub fn add(&mut self, source: &Source, key: &[u8]) {
        let overlap = self.0.entry(source.name().to_owned()).or_insert_with(|| Overlap {
            pattern: source.pattern().to_string(),
            db: source.options().db,
            takes_over: source.present_options().take_over,
            keys: 0,
            examples: Vec::new(),
        });
        overlap.keys += 1;
        if overlap.examples.len() < EXAMPLES {
            let start = &key[..key.len().min(LONGEST_EXAMPLE)];
            overlap.examples.push(format!("'{}'", start.escape_ascii()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Logs that the keys are dropped, if every source has `take_over`. The error has a line for each that has not.
    pub fn take_over(&self) -> Result<(), String> {
        let mut refusals = Vec::new();
        for (source, overlap) in self.0.iter().filter(|(_, overlap)| !overlap.takes_over) {
            refusals.push(format!(
                "source '{source}' would hide {overlap}; narrow its `key`, as with {{id:int}}, or set \
                 take-over = true to drop them"
            ));
        }
        if !refusals.is_empty() {
            return Err(refusals.join("\n"));
        }
        for (source, overlap) in &self.0 {
            tracing::warn!("source '{source}' has take-over, and dropped {overlap}");
        }
        Ok(())
    }
}

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pattern, db, keys, examples, .. } = self;
        let noun = if *keys == 1 { "key" } else { "keys" };
        let examples = examples.join(", ");
        write!(f, "{keys} {noun} that clients stored under `{pattern}` in database {db}, such as {examples}")
    }
}
