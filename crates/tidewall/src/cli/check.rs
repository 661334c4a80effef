//! `tidewall check`: asks each origin whether its sources would work, tries the shared tier, and reads the snapshot.

use std::collections::HashSet;
use std::error::Error;
use std::io::{self, Write};

use humantime::format_duration;
use tidewall_connect::{Checker, DefinitionError, Fetch, Inspection};
use tidewall_shield::{TracedTable, Tracing};

use super::{risks, snapshot};
use crate::config::{self, Config, ConfigError, LeaseConfig, OriginConfig, SharedConfig, SourceConfig};
use crate::hidden_keys;

pub fn run(config: &Config) -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The checkers close their connections when they are dropped.
    let _inside = runtime.enter();
    let mut errors = Vec::new();
    let bindings = config::bind::resolve(&config.settings).unwrap_or_else(|fault| {
        errors.push(config.server_place.problem("bind", fault));
        Vec::new()
    });
    let mut warnings = risks::of(config, &bindings);
    // Further sources would only wait for the same failure and repeat it.
    let mut failed_origins = HashSet::new();
    let mut checkers: Vec<_> =
        config.origins.iter().map(|origin| origin.connector.checker(origin.limits.max_rate)).collect();
    let mut out = io::stdout();

    for source in &config.sources {
        let origin = &config.origins[source.origin];
        let problem = |setting, message| source.place.or(&origin.place, setting).problem(setting, message);
        let mut tables = Vec::new();
        let mut batching = None;
        let verdict = if failed_origins.contains(&source.origin) {
            "not checked"
        } else {
            match runtime.block_on(inspect(source, &mut checkers[source.origin])) {
                Ok(found) => {
                    let risks = found.warnings.into_iter();
                    warnings.extend(risks.map(|warning| problem(warning.setting, warning.message)));
                    tables = found.tables;
                    batching = describe_batching(&source.definition.fetch, found.unbatched_because);
                    "ok"
                }
                Err(error) => {
                    if origin.place.has(error.setting) {
                        failed_origins.insert(source.origin);
                    }
                    errors.push(problem(error.setting, format!("{}; {}", error.problem, error.remedy)));
                    "failed"
                }
            }
        };
        writeln!(out, "source {}: {verdict}: {}", source.name, describe(source, origin))?;
        if let Some(batching) = batching {
            writeln!(out, "  {batching}")?;
        }
        for TracedTable { table, tracing, .. } in &tables {
            writeln!(out, "  {table}: {}", describe_tracing(tracing))?;
        }
    }

    for LeaseConfig { name, key, options } in &config.lease_sources {
        writeln!(
            out,
            "source {name}: ok: {key} from the application, leased for {}",
            format_duration(options.lease)
        )?;
    }

    if let Some(shared @ SharedConfig { deployment, tier, place, .. }) = &config.shared {
        let verdict = match runtime.block_on(tier.check()) {
            Ok(found) => {
                warnings
                    .extend(found.into_iter().map(|warning| place.problem(warning.setting, warning.message)));
                warnings.extend(runtime.block_on(hidden_keys::find(config, shared)));
                "ok"
            }
            Err(error) => {
                errors.push(place.problem(error.setting, format!("{}; {}", error.problem, error.remedy)));
                "failed"
            }
        };
        writeln!(out, "shared tier: {verdict}: {deployment}")?;
    }

    if let Some(found) = snapshot::check(config) {
        writeln!(out, "{}", found.summary)?;
        errors.extend(found.errors);
        warnings.extend(found.warnings);
    }

    warnings.sort();
    warnings.dedup();
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
    ConfigError::unless_empty(errors)?;
    if let Some(path) = &config.path {
        writeln!(out, "{} is ready to serve", path.display())?;
    }
    Ok(())
}

async fn inspect(source: &SourceConfig, checker: &mut Checker<'_>) -> Result<Inspection, DefinitionError> {
    let SourceConfig { definition, options, .. } = source;
    let inspection = checker.inspect(definition).await?;
    let needs_every_key = options.gate.is_some() || (options.warm && definition.warm_query.is_none());
    if needs_every_key && matches!(definition.fetch, Fetch::Query { keys_query: None, .. }) {
        checker.derive_keys_query(definition).await?;
    }
    Ok(inspection)
}

/// Only a query can go either way.
fn describe_batching(fetch: &Fetch, unbatched_because: Option<String>) -> Option<String> {
    let text = unbatched_because.map_or("batched".into(), |reason| format!("not batched, because {reason}"));
    matches!(fetch, Fetch::Query { .. }).then_some(text)
}

fn describe_tracing(tracing: &Tracing) -> String {
    match tracing {
        Tracing::ByKey => "by key".into(),
        Tracing::ByLookup => "by lookup".into(),
        Tracing::WholeSource { reason, mend: Some(sql) } => format!("whole source: {reason}; run `{sql};`"),
        Tracing::WholeSource { reason, mend: None } => format!("whole source: {reason}"),
        other => other.name().into(),
    }
}

fn describe(source: &SourceConfig, origin: &OriginConfig) -> String {
    let fetch = match &source.definition.fetch {
        Fetch::Table { table, .. } => format!("table {table}"),
        // The text of a query or a path may hold a secret.
        Fetch::Path(_) => "a path".into(),
        _ => "a query".into(),
    };
    let options = &source.options;
    format!(
        "{} from {fetch} at {} ({}), {} at once, ttl {}{}{}{}",
        source.definition.key,
        origin.name,
        origin.connector,
        origin.limits.max_concurrency,
        options.ttl.map_or("never".into(), |ttl| format_duration(ttl).to_string()),
        if options.gate.is_some() { ", gated" } else { "" },
        if options.warm { ", warmed" } else { "" },
        if origin.follows_changes { ", following changes" } else { "" },
    )
}
