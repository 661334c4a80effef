//! What is valid in a configuration, but may surprise whoever runs it.

use tidewall_server::Server;

use crate::config::bind::Binding;
use crate::config::{Config, OriginConfig, Place, Problem, SourceConfig};

/// A setting, whether the risk applies, and what to say about it.
type Risk = (&'static str, bool, &'static str);

pub fn of(config: &Config, bindings: &[Binding]) -> Vec<Problem> {
    let mut found = config.warnings.clone();
    let mut note = |place: &Place, risks: &[Risk]| {
        let present = risks.iter().filter(|(_, applies, _)| *applies);
        found.extend(present.map(|(setting, _, message)| place.problem(setting, message)));
    };
    note(&config.server_place, &of_server(config, bindings));
    for (index, origin) in config.origins.iter().enumerate() {
        let unused = config.sources.iter().all(|source| source.origin != index);
        note(&origin.place, &[("url", unused, "no source uses this origin, so it was not tried")]);
    }
    for source in &config.sources {
        note(&source.place, &of_source(source, &config.origins[source.origin]));
    }
    found
}

fn of_server(Config { settings, .. }: &Config, bindings: &[Binding]) -> [Risk; 3] {
    let is_public = bindings.iter().any(|binding| !binding.address.to_canonical().is_loopback());
    let is_open = is_public && Server::is_open_under(settings);
    [
        (
            "maxmemory",
            settings.maxmemory == 0,
            "there is no limit, so the cache can take all of the machine's memory; set one, such as \"1gb\"",
        ),
        (
            "bind",
            is_open && settings.protected_mode,
            "without a password, protected mode refuses every client that is not local; set `requirepass`",
        ),
        (
            "bind",
            is_open && !settings.protected_mode,
            "anyone who reaches this address can read every source without a password; set `requirepass`",
        ),
    ]
}

fn of_source(source: &SourceConfig, origin: &OriginConfig) -> [Risk; 5] {
    let options = &source.options;
    let definition = &source.definition;
    let is_followed = origin.follows_changes;
    let never_expires = options.ttl.is_none();
    let never_stale = "a value that never expires is never stale; remove this, or set a `ttl`";
    [
        (
            "bloom",
            options.gate.is_some() && !is_followed,
            "a new row can look absent until the gate's next rebuild; DEL its key after each insert",
        ),
        (
            "ttl",
            never_expires && options.refresh_every.is_none() && !is_followed,
            "a change that is not followed by DEL stays unseen for ever; set `refresh-every` to bound that",
        ),
        (
            "ignore-changes",
            never_expires && options.refresh_every.is_none() && !definition.ignore_changes.is_empty(),
            "a change that is ignored stays unseen for ever; set a `ttl` or `refresh-every` to bound that",
        ),
        ("stale-while-revalidate", never_expires && !options.stale_while_revalidate.is_zero(), never_stale),
        ("stale-if-error", never_expires && !options.stale_if_error.is_zero(), never_stale),
    ]
}
