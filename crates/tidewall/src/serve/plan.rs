//! Turning a configuration into a shield's plan, and working out what a new one may keep of the old.

use std::collections::{BTreeSet, HashSet};

use tidewall_connect::{Connector, Definition, Fetch};
use tidewall_shield::{Builder, Shield};

use crate::config::{Config, OriginConfig, SourceConfig};

/// Each feed is a connection to the database, and on PostgreSQL a replication slot.
const MAX_FEEDS_PER_ORIGIN: usize = 3;

/// The feeds that are running.
#[derive(Clone, Default)]
pub(super) struct Feeds(Vec<Feed>);

#[derive(Clone)]
struct Feed {
    origin: String,
    /// The one that made the feed. The origin may have another by now.
    connector: Connector,
    /// The names of the sources that it keeps fresh.
    sources: HashSet<String>,
}

/// Declares every origin and source. A running feed cannot take on more sources, so those that are not
/// `kept` get a new one.
pub(super) fn declare(
    mut shield: Builder,
    config: &Config,
    kept: &HashSet<String>,
    feeds: &mut Feeds,
) -> Builder {
    for feed in &mut feeds.0 {
        feed.sources.retain(|name| kept.contains(name));
    }
    feeds.0.retain(|feed| !feed.sources.is_empty());
    for (index, origin) in config.origins.iter().enumerate() {
        shield = shield.origin(&origin.name, origin.limits.clone());
        let new =
            config.sources.iter().filter(|source| source.origin == index && !kept.contains(&source.name));
        if let Some(feed) = origin.connector.feed(new.map(|source| (&*source.name, &source.definition))) {
            let sources = feed.sources().into_iter().collect();
            feeds.0.push(Feed { origin: origin.name.clone(), connector: origin.connector.clone(), sources });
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

/// Makes each origin whose connection options have not changed keep its pool. Passwords do not count.
pub(super) fn reuse_connections(old: &Config, new: &mut Config) {
    for (index, origin) in new.origins.iter_mut().enumerate() {
        let options = origin.options.without_passwords();
        let is_same =
            |old: &&OriginConfig| old.name == origin.name && old.options.without_passwords() == options;
        let Some(old) = old.origins.iter().find(is_same) else { continue };
        origin.connector = old.connector.clone();
        for source in new.sources.iter_mut().filter(|source| source.origin == index) {
            let loader = old.connector.loader(source.definition.clone());
            source.loader = loader.expect("a connector with the same options took the definition");
        }
    }
}

/// Gives the pools and feeds that outlive a reload the passwords of the new configuration.
pub(super) fn replace_passwords(config: &Config, feeds: &Feeds) {
    for origin in &config.origins {
        origin.connector.replace_passwords(&origin.options);
        for feed in feeds.0.iter().filter(|feed| feed.origin == origin.name) {
            feed.connector.replace_passwords(&origin.options);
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
        let feed_of =
            |source: &&SourceConfig| feeds.0.iter().position(|feed| feed.sources.contains(&source.name));
        let running: BTreeSet<_> = same.iter().filter_map(feed_of).collect();
        if running.len() >= MAX_FEEDS_PER_ORIGIN && origin.follows_changes && !changed.is_empty() {
            same.clear();
        }
        kept.extend(same.into_iter().map(|source| source.name.clone()));
    }
    kept
}

/// Has each source that kept its entries list its keys again, if the query for that has changed.
pub(super) fn list_again(old: &Config, new: &Config, kept: &HashSet<String>, shield: &Shield) {
    for source in shield.sources().iter().filter(|source| kept.contains(source.name())) {
        let [before, after] =
            [old, new].map(|config| config.sources.iter().find(|it| it.name == source.name()));
        let Some((before, after)) = before.zip(after) else { continue };
        if keys_query(&before.definition) != keys_query(&after.definition) {
            source.rebuild_gate();
        }
        // A source whose `warm` was off has begun by itself.
        if before.options.warm
            && after.options.warm
            && before.definition.warm_query != after.definition.warm_query
        {
            source.warm();
        }
    }
}

fn keys_query(definition: &Definition) -> Option<&str> {
    match &definition.fetch {
        Fetch::Query { keys_query, .. } => keys_query.as_deref(),
        _ => None,
    }
}

fn without_listings(definition: &Definition) -> Definition {
    let mut definition = definition.clone();
    definition.warm_query = None;
    if let Fetch::Query { keys_query, .. } = &mut definition.fetch {
        *keys_query = None;
    }
    definition
}

/// Whether the two would load the same values, and hear of changes to them in the same way.
fn is_same(
    old: &SourceConfig,
    old_origin: &OriginConfig,
    new: &SourceConfig,
    new_origin: &OriginConfig,
) -> bool {
    let origin_identity = |origin: &OriginConfig| {
        let options = origin.options.without_passwords();
        (
            origin.name.clone(),
            options.url,
            options.headers,
            options.identity,
            // A running feed has taken it.
            origin.follows_changes.then_some(origin.limits.settle),
            options.follow,
        )
    };
    let identity = |SourceConfig { name, definition, options, .. }: &SourceConfig| {
        (name.clone(), without_listings(definition), options.db, options.consistency)
    };
    identity(old) == identity(new) && origin_identity(old_origin) == origin_identity(new_origin)
}
