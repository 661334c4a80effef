//! Turning a configuration into a shield's plan, and working out what a new one may keep of the old.

use std::collections::{BTreeSet, HashSet};

use tidewall_connect::passwords_in;
use tidewall_shield::Builder;

use crate::config::{Config, OriginConfig, SourceConfig};

/// Each feed is a connection to the database, and on PostgreSQL a replication slot.
const MAX_FEEDS_PER_ORIGIN: usize = 3;

/// The names of the sources that each running feed keeps fresh.
#[derive(Clone, Default)]
pub(super) struct Feeds(Vec<HashSet<String>>);

/// Declares every origin and source. A running feed cannot take on more sources, so those that are not
/// `kept` get a new one.
pub(super) fn declare(
    mut shield: Builder,
    config: &Config,
    kept: &HashSet<String>,
    feeds: &mut Feeds,
) -> Builder {
    for names in &mut feeds.0 {
        names.retain(|name| kept.contains(name));
    }
    feeds.0.retain(|names| !names.is_empty());
    for (index, origin) in config.origins.iter().enumerate() {
        shield = shield.origin(&origin.name, origin.limits.clone());
        let new =
            config.sources.iter().filter(|source| source.origin == index && !kept.contains(&source.name));
        if let Some(feed) = origin.connector.feed(new.map(|source| (&*source.name, &source.definition))) {
            feeds.0.push(feed.sources().into_iter().collect());
            shield = shield.follow(feed);
        }
    }
    for source in &config.lease_sources {
        shield = shield.lease_source(&source.name, source.key.clone(), source.options.clone());
    }
    for source @ SourceConfig { name, definition, loader, .. } in &config.sources {
        let origin = &config.origins[source.origin];
        let options = source.options.clone();
        shield = shield.source(name, definition.key.clone(), &origin.name, loader.clone(), options);
    }
    shield
}

/// Makes each origin whose connection options have not changed keep its pool.
pub(super) fn reuse_connections(old: &Config, new: &mut Config) {
    for (index, origin) in new.origins.iter_mut().enumerate() {
        let is_same = |old: &&OriginConfig| (&old.name, &old.options) == (&origin.name, &origin.options);
        let Some(old) = old.origins.iter().find(is_same) else { continue };
        origin.connector = old.connector.clone();
        for source in new.sources.iter_mut().filter(|source| source.origin == index) {
            let loader = old.connector.loader(source.definition.clone());
            source.loader = loader.expect("a connector with the same options took the definition");
        }
    }
}

/// The names of the sources that keep their entries.
pub(super) fn kept(old: &Config, new: &Config, feeds: &Feeds) -> HashSet<String> {
    let mut kept = HashSet::new();
    for (index, origin) in new.origins.iter().enumerate() {
        let is_unchanged = |source: &&SourceConfig| {
            old.sources.iter().any(|before| is_same(before, &old.origins[before.origin], source, origin))
        };
        let (mut same, changed): (Vec<_>, Vec<_>) =
            new.sources.iter().filter(|source| source.origin == index).partition(is_unchanged);
        let feed_of = |source: &&SourceConfig| feeds.0.iter().position(|names| names.contains(&source.name));
        let running: BTreeSet<_> = same.iter().filter_map(feed_of).collect();
        if running.len() >= MAX_FEEDS_PER_ORIGIN && origin.follows_changes && !changed.is_empty() {
            same.clear();
        }
        kept.extend(same.into_iter().map(|source| source.name.clone()));
    }
    kept
}

/// Whether the two would load the same values and keep them in the same way. A password and the limits may
/// differ, unless a running feed has the old password.
fn is_same(
    old: &SourceConfig,
    old_origin: &OriginConfig,
    new: &SourceConfig,
    new_origin: &OriginConfig,
) -> bool {
    let origin_identity = |origin: &OriginConfig| {
        let options = origin.options.clone();
        let log = origin.follows_changes.then_some((options.url, options.follow));
        (
            origin.name.clone(),
            without_passwords(&origin.options.url),
            options.headers,
            options.identity,
            origin.limits.settle,
            log,
        )
    };
    (&old.name, &old.definition, &old.options) == (&new.name, &new.definition, &new.options)
        && origin_identity(old_origin) == origin_identity(new_origin)
}

/// Options stay, since one can lead to another server, schema or time zone.
fn without_passwords(url: &str) -> String {
    let mut url = url.to_owned();
    for password in passwords_in(&url).into_iter().rev() {
        url.replace_range(password, "");
    }
    url
}
