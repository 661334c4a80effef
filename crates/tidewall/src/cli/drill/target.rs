//! A source under drill: its metered loader, keys that it has, and keys that it lacks.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use tidewall_connect::Connector;
use tidewall_shield::{Loaded, Pattern, SourceKey};

use super::loader::{CountingLoader, StopSignal};
use super::plan::{Keys, PlannedSource};
use crate::cli::Fallible;
use crate::cli::keys::{self, Parts};
use crate::config::OriginConfig;

pub(super) const MAX_KEYS: usize = 1000;
/// How many keys are tried, one by one, for one that has a value.
const PROBES: usize = 10;
/// Above most ids, and still within 32 bits.
const UNUSED_NUMBER: usize = 2_100_000_000;

pub(super) struct Target {
    pub loader: Arc<CountingLoader>,
    /// Never empty. The first has a value, if one was found.
    pub present: Vec<SourceKey>,
    pub absent: Vec<SourceKey>,
    pub has_values: bool,
}

impl Target {
    pub async fn new(
        source: &PlannedSource<'_>,
        origin: &OriginConfig,
        connector: &Connector,
        stop: &StopSignal,
    ) -> Fallible<Self> {
        let definition = &source.config.definition;
        let pattern = &source.config.definition.key;
        let title = format!("source {} at origin {}", source.config.name, origin.name);
        let loader = CountingLoader::new(
            connector.loader(definition.clone())?,
            title,
            origin.limits.timeout,
            stop.clone(),
        );
        let mut present = match source.keys {
            Keys::Given(ref keys) => keys.clone(),
            Keys::Listed(listing) => build_keys(pattern, keys::first(MAX_KEYS, &loader, listing).await?),
            Keys::Guessed => Vec::new(),
        };
        if present.is_empty() {
            let numbered =
                |number: usize| vec![number.to_string().into_bytes(); pattern.placeholders().len()];
            present = build_keys(pattern, (1..=MAX_KEYS).map(numbered));
        }

        let mut found = None;
        let mut failures = Vec::new();
        for (index, key) in present.iter().enumerate().take(PROBES) {
            match loader.load_one(key).await? {
                Loaded::Found(_) => {
                    found = Some(index);
                    break;
                }
                Loaded::Absent => {}
                Loaded::Failed(cause) => failures.push(cause),
            }
        }
        if found.is_none() && failures.len() == present.len().min(PROBES) {
            let cause = failures.pop().unwrap_or_else(|| "it has none".into());
            return Err(loader.fail(format!("no key could be read: {cause}; give some with --keys")).into());
        }
        present.swap(0, found.unwrap_or(0));
        let absent = build_keys(pattern, (0..MAX_KEYS).map(|number| unused_like(&present[0], number)));
        Ok(Self { loader: Arc::new(loader), present, absent, has_values: found.is_some() })
    }
}

fn build_keys(pattern: &Pattern, keys: impl IntoIterator<Item = Parts>) -> Vec<SourceKey> {
    let mut seen = HashSet::new();
    let built = keys.into_iter().filter_map(|parts| keys::build(pattern, &parts));
    built.filter(|key| seen.insert(key.as_bytes().to_vec())).collect()
}

/// Each part keeps the model's shape, since a loader sends no query for text that a column cannot hold.
fn unused_like(model: &SourceKey, number: usize) -> Parts {
    let unused = |part: &[u8]| {
        let text = String::from_utf8_lossy(part);
        match text.split('-').map(str::len).collect::<Vec<_>>()[..] {
            [8, 4, 4, 4, 12] => format!("00000000-0000-4000-8000-{number:012x}"),
            [4, 2, _] if text.starts_with(|c: char| c.is_ascii_digit()) && text.is_char_boundary(10) => {
                format!("{}-01-01{}", 8000 + number, &text[10..])
            }
            _ if text == "true" || text == "false" => text.into_owned(),
            _ if text.parse::<IpAddr>().is_ok() => format!("198.18.{}.{}", number / 256, number % 256),
            _ => (UNUSED_NUMBER + number).to_string(),
        }
    };
    model.parts().map(|part| unused(part).into_bytes()).collect()
}
