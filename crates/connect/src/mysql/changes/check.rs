//! Verifies that a source can be followed, and warns of changes that would invalidate all of it.

use futures_util::StreamExt;

use super::Endpoint;
use super::cascade::{self, Cause};
use super::catalog::{Column, Table, TableId, Unsupported};
use super::plan::Plan;
use super::server::{self, Account, ControlConnection};
use crate::Warning;
use crate::follow::Watch;
use crate::sql::Fault;

pub(super) async fn check(endpoint: &Endpoint, watches: &[Watch]) -> Result<Vec<Warning>, Fault> {
    let mut control = endpoint.with_timeout(ControlConnection::connect(&endpoint.server)).await?;
    let plan = endpoint.with_timeout(control.plan(watches)).await?;
    let account = &control.account;
    // Privileges can come from roles, so the only reliable test is to request the binlog.
    let first_event = async {
        let mut stream = server::stream(&endpoint.server, account, &plan.log.end).await?;
        stream.next().await.transpose().map_err(|error| account.explain(error))
    };
    endpoint.with_timeout(first_event).await?;
    if let Some(blocker) = plan.sources.iter().find_map(|source| source.blocker.clone()) {
        return Err(blocker.into());
    }

    let mut warnings = Vec::new();
    if !(plan.log.only_schemas.is_empty() && plan.log.ignored_schemas.is_empty()) {
        let risk = "binlog_do_db and binlog_ignore_db judge a statement by its session's default database, \
                    so a TRUNCATE from another one is missed; remove them from the server's options";
        warnings.push(Warning::new("follow-changes", risk));
    }
    for watch in watches {
        let Some(id) = account.resolve(watch, plan.log.folds_case) else { continue };
        let Ok(table) = &plan.catalog[&id] else { continue };
        let risks = key_risk(watch, &id, table, &plan).into_iter().chain(cascade_risks(&id, &plan, account));
        warnings.extend(risks.map(|risk| Warning::new(watch.setting, risk)));
    }
    Ok(warnings)
}

fn key_risk(watch: &Watch, id: &TableId, table: &Table, plan: &Plan) -> Option<String> {
    watch.key()?;
    let mapping = plan.mapping(&id.schema, &id.name)?;
    if !mapping.key_mappings.iter().any(|key_mapping| Some(&key_mapping.pattern) == watch.key()) {
        return Some(format!(
            "the binlog does not give the key's columns of {id} exactly, so each change will flush the \
             source; key it by stored columns of another type"
        ));
    }
    let image = plan.log.row_image.as_str();
    let has_primary_key = table.columns.iter().any(|column| column.is_primary);
    let is_large =
        |column: &Column| ["blob", "text"].iter().any(|kind| column.declared.type_name.ends_with(kind));
    let mut columns = watch.key_columns().filter_map(|name| table.columns.get(table.position(name)?));
    let omitted = columns.find(|column| {
        has_primary_key
            && !column.is_primary
            && (image == "MINIMAL" || (image == "NOBLOB" && is_large(column)))
    })?;
    Some(format!(
        "binlog_row_image is {image}, which omits `{}` of {id}, so each change will flush the source; run: \
         SET GLOBAL binlog_row_image = 'FULL'",
        omitted.name
    ))
}

fn cascade_risks(id: &TableId, plan: &Plan, account: &Account) -> Vec<String> {
    let risks = cascade::causes(id, &plan.catalog).into_iter().filter_map(|(parent, cause)| {
        match (&plan.catalog[parent], cause) {
            (Err(Unsupported::Denied), _) => Some(format!(
                "{parent} cascades to {id} and may not be inspected, so each update or delete in any table \
                 will flush the source; run: GRANT SELECT ON {parent} TO {}",
                account.name
            )),
            (_, Cause::Delete) => Some(format!(
                "each delete from {parent} will flush the source, since it cascades to {id}; where that is \
                 frequent, replace the cascade with the application's own statements"
            )),
            // Referenced columns rarely change.
            (_, Cause::Update(_)) => None,
        }
    });
    let mut risks: Vec<_> = risks.collect();
    risks.dedup();
    risks
}
