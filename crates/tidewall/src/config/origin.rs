//! `[origins.NAME]`.

use std::path::Path;
use std::time::Duration;

use tidewall_connect::{Connector, FollowOptions, OriginOptions, Password};
use tidewall_shield::Limits;

use super::section::Section;
use super::value::{self, HOUR, MILLISECOND};
use super::{Place, SourceConfig};

pub struct OriginConfig {
    pub name: String,
    pub limits: Limits,
    pub options: OriginOptions,
    pub connector: Connector,
    pub follows_changes: bool,
    pub place: Place,
}

/// Up to three change streams. Each has one connection for the log, one for the catalog, two for positions, and up to
/// four that are briefly open.
const STREAM_DESCRIPTORS: usize = 24;

impl OriginConfig {
    /// The most file descriptors that it takes with these sources.
    pub(super) fn descriptors<'a>(&self, sources: impl Iterator<Item = &'a SourceConfig>) -> usize {
        let listings: usize = sources
            .map(|source| usize::from(source.options.gate.is_some()) + usize::from(source.options.warm))
            .sum();
        let streams = if self.follows_changes { STREAM_DESCRIPTORS } else { 0 };
        // A query may need a second connection to be cancelled. SQLite opens its log beside its file.
        2 * (self.limits.max_concurrency + listings + 1) + streams
    }
}

/// An origin that the file names, even wrongly, so that its sources are not blamed for its errors.
pub(super) struct Declared {
    pub name: String,
    pub config: Option<OriginConfig>,
    pub kind: OriginKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OriginKind {
    Database,
    Http,
}

pub(super) fn read(mut section: Section, base_dir: &Path) -> Declared {
    section.require("url", "add one such as url = \"mysql://app@127.0.0.1/shop\"");
    let url = section.get("url", value::text);
    let password = read_password(&mut section);
    let headers = section.section("headers").get_all(value::string);
    let identity = section.get("identity", value::text);
    let follow = read_follow(&mut section);
    let follows_changes = follow.is_some();
    let limits = read_limits(&mut section);
    section.finish();

    let scheme = url.as_deref().and_then(|url| url.split_once(':')).map(|(scheme, _)| scheme.to_lowercase());
    let is_http = matches!(scheme.as_deref(), Some("http" | "https"));
    let connector = url.and_then(|url| {
        let mut options = OriginOptions::new(url);
        options.password = password;
        options.headers = if is_http { headers } else { Vec::new() };
        options.max_connections = limits.max_concurrency;
        options.timeout = limits.timeout;
        options.settle = limits.settle;
        options.base_dir = base_dir.into();
        options.identity = identity;
        options.follow = follow;
        Connector::new(options.clone())
            .map(|connector| (options, connector))
            .map_err(|error| section.refuse(error.setting, format!("{}; {}", error.problem, error.remedy)))
            .ok()
    });
    if connector.is_some() && !is_http && section.has("headers") {
        section.refuse("headers", "only an HTTP origin sends headers; remove them");
    }

    let name = section.name.to_owned();
    let config = connector.map(|(options, connector)| OriginConfig {
        name: name.clone(),
        limits,
        options,
        connector,
        follows_changes,
        place: section.place,
    });
    let kind = if is_http { OriginKind::Http } else { OriginKind::Database };
    Declared { name, config, kind }
}

fn read_password(section: &mut Section) -> Option<Password> {
    let text = section.get("password", value::string).map(Password::Text);
    let file = section.get("password-file", value::text).map(|path| Password::File(path.into()));
    if section.has("password") && section.has("password-file") {
        section.refuse("password-file", "`password` is set too; remove one of them");
    }
    text.or(file)
}

fn read_follow(section: &mut Section) -> Option<FollowOptions> {
    let follows = section.get("follow-changes", value::boolean);
    let mut follow = FollowOptions::default();
    follow.url = section.get("changes-url", value::text);
    follow.publication = section.get("publication", value::text);
    let is_off = follows == Some(false) || !section.has("follow-changes");
    for name in
        ["changes-url", "publication", "max-lag"].into_iter().filter(|name| is_off && section.has(name))
    {
        section.refuse(
            name,
            "does nothing unless changes are followed; set follow-changes = true, or remove it",
        );
    }
    follows?.then_some(follow)
}

fn read_limits(section: &mut Section) -> Limits {
    let mut limits = Limits::default();
    section.update("max-concurrency", &mut limits.max_concurrency, value::whole(1..=10_000));
    limits.max_rate = section.get("max-rate", value::number(0.001..=1e9));
    section.update("timeout", &mut limits.timeout, value::duration(MILLISECOND..=HOUR));
    section.update("settle", &mut limits.settle, value::duration(Duration::ZERO..=HOUR));
    section.update("max-lag", &mut limits.max_lag, value::duration(MILLISECOND..=HOUR));
    limits
}
