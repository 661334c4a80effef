//! Asks the database whether a source will work, and what is risky about it.

use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::PlaceholderKind;

use super::listing::key_positions;
use super::pool::{Deadline, Pool};
use super::source::{Lookup, Source};
use super::{Catalog, Driver, Fault, Index, Parameter, Session, TableSource, Template, batchable};
use crate::{DefinitionError, Format, Inspection, Warning};

/// Which of the keys that reach a row are invalidated with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spellings {
    /// The one that a DEL or a rule of `invalidated-by` spells.
    One,
    All,
}

pub(super) async fn check<D: Driver>(
    pool: &Arc<Pool<D>>,
    source: Source,
    spellings: Spellings,
    timeout: Duration,
) -> Result<Inspection, DefinitionError> {
    let source = Arc::new(source);
    let whereabouts = Arc::clone(&pool.whereabouts);
    let outcome = pool.run(Deadline::after(timeout), move |session| {
        let source = Arc::clone(&source);
        let whereabouts = Arc::clone(&whereabouts);
        Box::pin(async move {
            let mut inspection = inspect::<D>(session, &source, spellings).await?;
            inspection.warnings.extend(whereabouts.check(session).await?);
            Ok(inspection)
        })
    });
    outcome.await.map_err(explain)
}

pub(super) fn explain(fault: Fault) -> DefinitionError {
    match fault {
        Fault::Definition(error) => error,
        Fault::TimedOut(_) => {
            DefinitionError::new("timeout", fault, "look for a lock on the tables, or raise it")
        }
        _ => DefinitionError::new(
            "url",
            fault,
            "check it, and that the database is there and lets this user in",
        ),
    }
}

async fn inspect<D: Driver>(
    session: &mut D::Session,
    source: &Source,
    spellings: Spellings,
) -> Result<Inspection, Fault> {
    let mut unbatched_because = None;
    let warnings = match &source.lookup {
        Lookup::Table(table) => {
            let scan = source.all_keys.as_ref().expect("a table lists its keys");
            source
                .plan(session)
                .await
                .map_err(attribute_to_setting("table", table.condition.as_ref().map(|_| "where")))?;
            // A plan may come from the catalog alone, which tries neither the condition nor the privileges.
            let whole = Template { sql: table.select(&[], "1 = 1"), ..scan.clone() };
            session.plan_query(&whole).await.map_err(attribute_to_setting("table", Some(scan.setting)))?;
            index_warnings(table, source.format, &session.indexes(&table.name).await?)
        }
        Lookup::Query(query) => {
            let plan = source.plan(session).await.map_err(attribute_to_setting("query", None))?;
            unbatched_because = batchable::plan::<D>(session, source, &plan).await?.err();
            ambiguous_key_warnings(source, query, &plan.parameters, spellings)
        }
    };
    for listing in source.all_keys.iter().chain(&source.warm_keys) {
        let plan = session.plan_query(listing).await.map_err(attribute_to_setting(listing.setting, None))?;
        key_positions(listing.setting, &source.key, &plan.columns)?;
    }
    Ok(Inspection { warnings, tables: Vec::new(), unbatched_because })
}

/// Turns a database error into an error of `setting`. If the SQL is at fault and the user wrote some, the error
/// names the setting `sql` instead.
pub(super) fn attribute_to_setting(
    setting: &'static str,
    sql: Option<&'static str>,
) -> impl Fn(Fault) -> Fault {
    move |fault| match fault {
        Fault::Rejected(cause) | Fault::Data(cause) | Fault::InvalidParameter(cause) => {
            let problem = format!("the database refuses it: {cause}");
            DefinitionError::new(sql.unwrap_or(setting), problem, "correct it").into()
        }
        Fault::Origin(cause) => {
            let remedy = "check that the URL names the right database, and GRANT SELECT to its user";
            DefinitionError::new(setting, cause, remedy).into()
        }
        other => other,
    }
}

fn index_warnings(table: &TableSource, format: Format, indexes: &[Index]) -> Vec<Warning> {
    let is_key = |column: &String| table.key_columns.iter().any(|key| key.eq_ignore_ascii_case(column));
    let usable = || indexes.iter().filter(|index| !index.is_partial || table.condition.is_some());
    let name = &table.name;
    let columns = table.key_columns.join(", ");
    let mut warnings = Vec::new();
    if format != Format::JsonRows
        && !usable().any(|index| index.is_unique && index.columns.iter().all(is_key))
    {
        let risk = "so they may not identify one row, and a key that several rows answer fails";
        let message = format!("nothing makes ({columns}) unique in `{name}`, {risk}; add a unique index");
        warnings.push(Warning::new("key", message));
    }
    if !usable().any(|index| index.columns.first().is_some_and(is_key)) {
        let risk = "so unless it is a view of indexed tables, each miss scans it";
        warnings.push(Warning::new("key", format!("`{name}` has no index on ({columns}), {risk}; add one")));
    }
    warnings
}

fn ambiguous_key_warnings(
    source: &Source,
    query: &Template,
    parameters: &[Parameter],
    spellings: Spellings,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for (part, placeholder) in source.key.placeholders().iter().enumerate() {
        let name = placeholder.name();
        let is_canonical = matches!(placeholder.kind(), PlaceholderKind::Int | PlaceholderKind::Uuid);
        let mut uses = query.slots.iter().zip(parameters).filter(|(slot, _)| slot.part == part);
        if !query.uses(part) {
            warnings.push(Warning::unused_placeholder("query", name));
        } else if spellings == Spellings::One
            && !is_canonical
            && uses.all(|(_, parameter)| !parameter.is_exact)
        {
            let message = format!(
                "another spelling of {{{name}}} could reach the same row, and its key would miss the row's \
                 invalidation; write {{{name}:int}} or {{{name}:uuid}} in the key if it is one, or use a `table` source"
            );
            warnings.push(Warning::new("query", message));
        }
    }
    warnings
}
