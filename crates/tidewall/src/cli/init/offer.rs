//! The sources that are written as comments: a row by each further unique key, and a list by each foreign key.

use std::time::Duration;

use tidewall_connect::schema::{Key, KeyKind};
use tidewall_connect::{Checker, Connector, Definition, Format};

use super::key::{fit_to_rows, is_secret, pattern, usable_parts};
use super::names::Names;
use super::refusal::{Refusal, one_line};
use super::source::Source;

/// Few offers are taken up, so they may not cost the database much.
const MAX_SCAN_TIME: Duration = Duration::from_secs(2);

pub(super) struct Offer {
    pub name: String,
    pub definition: Definition,
    /// What `check` would warn of.
    pub warnings: Vec<String>,
}

/// Gives each source its offers, or a note of why one cannot be made. The error is that the database is lost.
pub(super) async fn add_to(
    sources: &mut [Source],
    connector: &Connector,
    names: &mut Names,
) -> Result<(), String> {
    let mut checker = connector.checker(None);
    for source in sources {
        for key in std::mem::take(&mut source.other_keys) {
            match read(source, &key, connector, &mut checker, names).await {
                Ok(offer) => source.offers.push(offer),
                Err(Refusal::Unfit(reason)) => {
                    source.notes.push(one_line(&format!(
                        "No source by {} is offered: {reason}",
                        key.columns.join(", ")
                    )));
                }
                Err(Refusal::Unreachable(reason)) => return Err(reason),
            }
        }
    }
    Ok(())
}

async fn read(
    source: &Source,
    key: &Key,
    connector: &Connector,
    checker: &mut Checker<'_>,
    names: &mut Names,
) -> Result<Offer, Refusal> {
    let stem = format!("{}_by_{}", source.table, key.columns.join("_"));
    let mut parts = usable_parts(key)?;
    if is_secret(&source.table, &parts) {
        return Err(Refusal::Unfit(
            "it looks like a secret, and the dashboard and the log can show keys".into(),
        ));
    }
    let mut definition = source.definition.clone();
    definition.key = pattern(&stem, &parts)?;
    if key.kind == KeyKind::Foreign {
        definition.format = Format::JsonRows;
    }
    if parts.iter().any(|part| part.is_guess) {
        fit_to_rows(&mut parts, &*connector.loader(definition.clone())?, MAX_SCAN_TIME).await?;
    }
    let (name, key) = names.take(&stem, &parts)?;
    definition.key = key;
    let warnings = checker.inspect(&definition).await?.warnings;
    // Those of the origin are not this source's to mend.
    let own = warnings.iter().filter(|warning| ["key", "table"].contains(&warning.setting));
    Ok(Offer { name, definition, warnings: own.map(|warning| one_line(&warning.message)).collect() })
}
