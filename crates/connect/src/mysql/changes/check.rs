//! Verifies that a source can be followed, and warns of changes that would invalidate all of it.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use tidewall_shield::FlushCause;

use super::Endpoint;
use super::cascade::{AnyChange, Trigger};
use super::plan::Plan;
use super::server::{self, Account, ControlConnection};
use crate::Warning;
use crate::follow::{Invalidations, Target, Untraced, Watch};
use crate::sql::Fault;

pub(super) async fn check(endpoint: &Endpoint, watches: &[Watch]) -> Result<Vec<Warning>, Fault> {
    let mut control = endpoint.with_timeout(ControlConnection::connect(&endpoint.server)).await?;
    let plan = endpoint.with_timeout(control.plan(watches)).await?;
    endpoint.locator.check().await?;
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
    for watch in plan.sources.iter().flat_map(|source| &source.watches) {
        if let (Target::Source(Untraced { reason, mend }), _) | (_, Some(Untraced { reason, mend })) =
            (&watch.target, &watch.caveat)
            && watches.iter().any(|declared| declared.table == watch.table && declared.key().is_some())
        {
            let mend = mend.as_ref().map(|sql| format!("; run: {sql}")).unwrap_or_default();
            warnings.push(Warning::new(
                watch.setting,
                format!("{reason}, so each change will flush the source{mend}"),
            ));
        }
    }
    warnings.extend(hidden_parents(&plan, account));
    warnings.extend(flushing_cascades(&plan));
    Ok(warnings)
}

fn hidden_parents(plan: &Plan, account: &Account) -> impl Iterator<Item = Warning> {
    plan.sources.iter().flat_map(|source| &source.hidden_parents).map(|parent| {
        let risk = format!(
            "{parent} cascades to the source's tables and may not be inspected, so each update or delete in any \
             table will flush the source; run: GRANT SELECT ON {parent} TO {}",
            account.name
        );
        Warning::new("follow-changes", risk)
    })
}

/// Only deletes count, since referenced columns rarely change.
fn flushing_cascades(plan: &Plan) -> impl Iterator<Item = Warning> {
    let mut flushing = BTreeMap::new();
    for (root, mapping) in &plan.mappings {
        for (cascade, route) in
            mapping.cascades.iter().filter(|(cascade, _)| cascade.trigger == Trigger::Delete)
        {
            let mut invalidations = Invalidations::default();
            route.trace(&cascade.of(&AnyChange), &mut invalidations);
            if invalidations.flushed().any(|(_, flush)| flush.cause == FlushCause::Cascade) {
                flushing.insert((root, &cascade.table), route.watch.setting);
            }
        }
    }
    flushing.into_iter().map(|((root, table), setting)| {
        let risk = format!(
            "each delete from {root} will flush the source, since it cascades to rows of {table} that the binlog \
             leaves out; where that is frequent, replace the cascade with the application's own statements"
        );
        Warning::new(setting, risk)
    })
}
