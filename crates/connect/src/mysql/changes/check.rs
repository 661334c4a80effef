//! Verifies that a source can be followed, and says how each of its tables is traced.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures_util::StreamExt;
use tidewall_shield::FlushCause;

use super::Endpoint;
use super::cascade::{AnyChange, Trigger};
use super::plan::Plan;
use super::server::{self, AtEnd, ControlConnection};
use crate::follow::{Invalidations, LogChecker, Subscription};
use crate::schema::Setup;
use crate::sql::{Fault, TableName};
use crate::{DefinitionError, Inspection, Warning};

pub(super) struct BinlogChecker<'a> {
    endpoint: &'a Endpoint,
    control: Option<ControlConnection>,
    /// Present once the server has passed.
    server_warnings: Option<Vec<Warning>>,
}

#[async_trait]
impl LogChecker for BinlogChecker<'_> {
    async fn check(&mut self, subscription: &Subscription) -> Result<Inspection, DefinitionError> {
        self.inspect(subscription).await.map_err(|fault| match fault {
            Fault::Definition(error) => error,
            other => DefinitionError::new(
                self.endpoint.url_setting,
                other,
                "check its host, port, user and password",
            ),
        })
    }

    async fn setup(&mut self, _tables: &[TableName]) -> Result<Setup, Fault> {
        self.endpoint.with_timeout(super::setup::read(&self.endpoint.server)).await
    }
}

impl<'a> BinlogChecker<'a> {
    pub fn new(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, control: None, server_warnings: None }
    }

    async fn inspect(&mut self, subscription: &Subscription) -> Result<Inspection, Fault> {
        let endpoint = self.endpoint;
        let mut control = match self.control.take() {
            Some(control) => control,
            None => endpoint.with_timeout(ControlConnection::connect(&endpoint.server)).await?,
        };
        control.forget_rules();
        let plan = control.plan(subscription, endpoint.timeout).await?;
        let control = self.control.insert(control);
        let warnings = match &self.server_warnings {
            Some(warnings) => warnings,
            None => self.server_warnings.insert(check_server(endpoint, control, &plan).await?),
        };
        check_source(&plan, warnings.clone())
    }
}

async fn check_server(
    endpoint: &Endpoint,
    control: &mut ControlConnection,
    plan: &Plan,
) -> Result<Vec<Warning>, Fault> {
    let layout_warning = endpoint.locator.check().await?;
    let account = &control.account;
    // Privileges can come from roles, so the only reliable test is to request the binlog.
    let first_event = async {
        let mut stream = server::stream(&endpoint.server, account, &plan.log.end, AtEnd::Stop).await?;
        stream.next().await.transpose().map_err(|error| account.explain(error))
    };
    endpoint.with_timeout(first_event).await?;
    Ok(Vec::from_iter(layout_warning))
}

fn check_source(plan: &Plan, mut warnings: Vec<Warning>) -> Result<Inspection, Fault> {
    let source = &plan.sources[0];
    if let Some(blocker) = source.blocker.clone() {
        return Err(blocker.into());
    }

    if !(plan.log.only_schemas.is_empty() && plan.log.ignored_schemas.is_empty()) {
        let risk = "binlog_do_db and binlog_ignore_db judge a statement by its session's default database, \
                    so a TRUNCATE from another one is missed; remove them from the server's options";
        warnings.push(Warning::new("follow-changes", risk));
    }
    warnings.extend(flushing_cascades(plan));
    Ok(source.derivation.checked(&source.watches, warnings))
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
