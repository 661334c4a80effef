//! `[sources.NAME]`: its keys, its origin and its protections.

use std::sync::Arc;
use std::time::Duration;

use tidewall_connect::Definition;
use tidewall_settings::nearest;
use tidewall_shield::{Consistency, GateOptions, Loader, Pattern, SourceOptions};
use toml::de::DeValue;

use super::origin::Declared;
use super::section::{Section, is_plain_name};
use super::value::{self, MILLISECOND, TEN_YEARS};
use super::{LeaseConfig, OriginConfig, Place, fetch, lease, rules};

pub struct SourceConfig {
    pub name: String,
    /// An index into [`Config::origins`](super::Config::origins).
    pub origin: usize,
    pub definition: Definition,
    pub options: SourceOptions,
    pub loader: Arc<dyn Loader>,
    pub place: Place,
}

/// The keys that a source has taken.
struct Claim {
    source: String,
    db: usize,
    key: Pattern,
}

pub(super) fn read_all(
    sections: Vec<Section>,
    origins: &[Declared],
    databases: usize,
) -> (Vec<SourceConfig>, Vec<LeaseConfig>) {
    let mut claims = Vec::new();
    let mut sources = Vec::new();
    let mut lease_sources = Vec::new();
    for mut section in sections {
        let (key, db) = read_keys(&mut section, databases, &mut claims);
        if section.has("lease") {
            let options = lease::read(&mut section);
            section.finish();
            if let (Some(key), Some(mut options)) = (key, options) {
                options.db = db;
                lease_sources.push(LeaseConfig { name: section.name.to_owned(), key, options });
            }
        } else {
            sources.extend(read(section, key, db, origins));
        }
    }
    (sources, lease_sources)
}

/// The pattern and the database, which every source has.
fn read_keys(section: &mut Section, databases: usize, claims: &mut Vec<Claim>) -> (Option<Pattern>, usize) {
    section.require("key", "add a pattern such as key = \"user:{id:int}\"");
    let key = section.get("key", |value| value::text(value)?.parse::<Pattern>().map_err(|e| e.to_string()));
    let db = section.get("db", |value| {
        value::whole(0..=databases - 1)(value)
            .map_err(|rule| format!("{rule}, or `databases` must be raised"))
    });
    if let Some(key) = key.clone().filter(|_| db.is_some() == section.has("db")) {
        claim(section, Claim { source: section.place.title.clone(), db: db.unwrap_or(0), key }, claims);
    }
    (key, db.unwrap_or(0))
}

fn read(mut section: Section, key: Option<Pattern>, db: usize, origins: &[Declared]) -> Option<SourceConfig> {
    let origin = section.get("origin", |value| find_origin(&value::text(value)?, origins));
    let fetch = fetch::read(&mut section);
    let format = section.get("format", fetch::format).unwrap_or_default();
    let render = section.get("render", fetch::render);
    let (mut options, warm_query) = read_options(&mut section);
    options.db = db;
    let rules = section.get("invalidated-by", rules::read);
    let ignored = section.get("ignore-changes", rules::read_ignored);
    // This section has no `lease`. Asking for it lets a misspelling of it get a suggestion.
    section.get("lease", value::text);
    section.finish();
    section.require("origin", "name one of the file's [origins.NAME], or give a `lease`");
    fetch::require(&section);

    let mut definition = Definition::new(key?, fetch?);
    definition.format = format;
    definition.render = render.unwrap_or_default();
    definition.warm_query = warm_query;
    definition.invalidated_by = rules.unwrap_or_default();
    definition.ignore_changes = ignored.unwrap_or_default();
    let declared = origin.map(|index| &origins[index]).filter(|declared| declared.config.is_some());
    if !fetch::suits(&section, &definition, &options, declared.map(|declared| declared.kind)) {
        return None;
    }
    let OriginConfig { connector, place, follows_changes, .. } = declared?.config.as_ref()?;
    let needs_log = [
        ("invalidated-by", !definition.invalidated_by.is_empty()),
        ("ignore-changes", !definition.ignore_changes.is_empty()),
        ("consistency", options.consistency == Consistency::Strict),
    ];
    if let Some((name, _)) = needs_log.into_iter().find(|&(_, is_set)| is_set && !follows_changes) {
        let message =
            format!("needs its origin to follow changes; set follow-changes = true in [{}]", place.title);
        section.refuse(name, message);
        return None;
    }
    let loader = connector.loader(definition.clone()).map_err(|error| {
        let message = format!("{}; {}", error.problem, error.remedy);
        section.report(section.place.or(place, error.setting).problem(error.setting, message));
    });
    let loader = loader.ok()?;
    if !fetch::can_list(&section, &*loader, &options) {
        return None;
    }
    let name = section.name.to_owned();
    let place = section.place;
    Some(SourceConfig { name, origin: origin?, definition, options, loader, place })
}

fn find_origin(name: &str, origins: &[Declared]) -> Result<usize, String> {
    let names = || origins.iter().map(|origin| origin.name.as_str());
    names().position(|known| known == name).ok_or_else(|| match nearest(name, names()) {
        _ if !is_plain_name(name) => {
            "must be the NAME of an [origins.NAME] section; put the URL there".into()
        }
        Some(near) => format!("there is no origin `{name}`; did you mean `{near}`?"),
        None => format!("there is no origin `{name}`; add an [origins.{name}] section with its `url`"),
    })
}

fn claim(section: &Section, new: Claim, claims: &mut Vec<Claim>) {
    if let Some(Claim { source, key, .. }) =
        claims.iter().find(|old| old.db == new.db && old.key.could_tie_with(&new.key))
    {
        let remedy = "give one of them more literal text, or another `db`";
        section
            .refuse("key", format!("a key could match this and `{key}` of {source} equally well; {remedy}"));
    }
    claims.push(new);
}

/// The protections, and the SQL that `warm` may hold.
fn read_options(section: &mut Section) -> (SourceOptions, Option<String>) {
    let window = value::duration(Duration::ZERO..=TEN_YEARS);
    let mut options = SourceOptions::default();
    section.update("ttl", &mut options.ttl, ttl);
    section.update("jitter", &mut options.jitter, value::number(0.0..=1.0));
    section.update("null-ttl", &mut options.null_ttl, &window);
    section.update("stale-while-revalidate", &mut options.stale_while_revalidate, &window);
    section.update("stale-if-error", &mut options.stale_if_error, &window);
    section.update("refresh-ahead", &mut options.refresh_ahead, value::boolean);
    section.update("take-over", &mut options.take_over, value::boolean);
    section.update("consistency", &mut options.consistency, consistency);
    options.audit = section.get("audit", value::number(0.0..=1e6));
    options.refresh_every = section.get("refresh-every", period);
    options.gate = read_gate(section);
    let (is_warmed, warm_query) = section.get("warm", warm).unwrap_or_default();
    options.warm = is_warmed;
    (options, warm_query)
}

fn read_gate(section: &mut Section) -> Option<GateOptions> {
    let mut gate = GateOptions::default();
    if !section.has_section("bloom") {
        let forms = "must be true, false or a table such as { error-rate = 0.0001, rebuild-every = \"1h\" }";
        return section
            .get("bloom", |value| value::boolean(value).map_err(|_| forms.into()))?
            .then_some(gate);
    }
    let mut bloom = section.section("bloom");
    bloom.update("error-rate", &mut gate.error_rate, value::number(1e-12..=0.5));
    bloom.update("rebuild-every", &mut gate.rebuild_every, period);
    bloom.finish();
    Some(gate)
}

fn consistency(value: &DeValue) -> Result<Consistency, String> {
    match value::text(value)?.to_ascii_lowercase().as_str() {
        "eventual" => Ok(Consistency::Eventual),
        "strict" => Ok(Consistency::Strict),
        _ => Err("must be eventual or strict".into()),
    }
}

fn period(value: &DeValue) -> Result<Duration, String> {
    value::duration(MILLISECOND..=TEN_YEARS)(value)
}

fn ttl(value: &DeValue) -> Result<Option<Duration>, String> {
    if value::scalar(value)?.eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    period(value).map(Some).map_err(|rule| format!("{rule}, or \"never\""))
}

fn warm(value: &DeValue) -> Result<(bool, Option<String>), String> {
    match value::boolean(value) {
        Ok(warm) => Ok((warm, None)),
        Err(_) if value.is_str() => Ok((true, Some(value::text(value)?))),
        Err(_) => Err("must be true, false, or SQL that lists the keys to load".into()),
    }
}
