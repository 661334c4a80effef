//! What `check` verifies of a followed source. It changes nothing, and creates no slot.

use async_trait::async_trait;

use super::ReplicationLog;
use super::catalog::{Catalog, TableTree};
use super::control::{ControlConnection, with_timeout};
use super::rules::Rules;
use crate::follow::{LogChecker, Subscription, Untraced, Watch};
use crate::schema::Setup;
use crate::sql::{Fault, TableName};
use crate::{DefinitionError, Inspection, Warning};

pub(super) struct ReplicationChecker<'a> {
    log: &'a ReplicationLog,
    /// Present once the server has passed.
    server: Option<CheckedServer<'a>>,
}

struct CheckedServer<'a> {
    control: ControlConnection<'a>,
    layout_warning: Option<Warning>,
}

#[async_trait]
impl LogChecker for ReplicationChecker<'_> {
    async fn check(&mut self, subscription: &Subscription) -> Result<Inspection, DefinitionError> {
        self.inspect(subscription).await.map_err(|fault| match fault {
            Fault::Definition(error) => error,
            _ => {
                DefinitionError::new(self.log.url_setting, fault, "check the URL, and that the server is up")
            }
        })
    }

    async fn setup(&mut self, tables: &[TableName]) -> Result<Setup, Fault> {
        super::setup::read(self.log, tables).await
    }
}

impl<'a> ReplicationChecker<'a> {
    pub fn new(log: &'a ReplicationLog) -> Self {
        Self { log, server: None }
    }

    async fn inspect(&mut self, subscription: &Subscription) -> Result<Inspection, Fault> {
        let server = match self.server.take() {
            Some(server) => server,
            None => check_server(self.log).await?,
        };
        let outcome = check_source(&server, subscription).await;
        // Any other fault may have left the connection in a failed transaction.
        if let Ok(_) | Err(Fault::Definition(_)) = outcome {
            self.server = Some(server);
        }
        outcome
    }
}

async fn check_server(log: &ReplicationLog) -> Result<CheckedServer<'_>, Fault> {
    let control = ControlConnection::connect(log).await?;
    let server = control.server().await?;
    let layout_warning = log.locator.check().await?;
    let walsender = control.connect_walsender(&server).await?;
    with_timeout(log.step_timeout, walsender.close()).await?;
    server.verify_free_slot()?;
    Ok(CheckedServer { control, layout_warning })
}

async fn check_source(server: &CheckedServer<'_>, subscription: &Subscription) -> Result<Inspection, Fault> {
    let CheckedServer { control, layout_warning } = server;
    let rules = Rules::new(subscription).current(control).await?;
    let derivation = &rules[0].derivation;
    if let Some(blocker) = &derivation.blocker {
        return Err(blocker.clone().into());
    }
    let catalog = control.read_catalog(&derivation.watches).await?;
    for (watch, tree) in derivation.watches.iter().zip(&catalog.trees) {
        catalog.unpublished(watch, tree)?;
        verify_columns(watch, tree)?;
    }
    let watches = catalog.with_caveats(&derivation.watches);
    let mut warnings: Vec<_> =
        watches.iter().filter_map(flush_warning).chain(layout_warning.clone()).collect();
    warnings.dedup();
    Ok(derivation.checked(&watches, warnings))
}

fn verify_columns(watch: &Watch, tree: &TableTree) -> Result<(), DefinitionError> {
    let Some(root) = tree.root() else { return Ok(()) };
    let Some(name) = watch.key_columns().find(|name| root.column(name).is_none()) else { return Ok(()) };
    let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
    let problem = format!("the table `{}` has no column `{name}`", root.name);
    Err(DefinitionError::new(watch.setting, problem, format!("name one of {}", names.join(", "))))
}

fn flush_warning(watch: &Watch) -> Option<Warning> {
    let Untraced { reason, mend } = watch.caveat.as_ref()?;
    let remedy = mend.as_ref().map_or("use another column".into(), |sql| format!("run `{sql};`"));
    Some(Warning::new(watch.setting, format!("{reason}, so each change will flush the source; {remedy}")))
}

impl Catalog {
    /// The watches that it was read for, each with the reason why the stream lacks its columns, if so.
    pub fn with_caveats(&self, watches: &[Watch]) -> Vec<Watch> {
        let watches = watches.iter().zip(&self.trees);
        watches.map(|(watch, tree)| Watch { caveat: self.caveat(watch, tree), ..watch.clone() }).collect()
    }

    fn caveat(&self, watch: &Watch, tree: &TableTree) -> Option<Untraced> {
        let root = tree.root()?;
        let table = &root.name;
        for name in watch.key_columns() {
            let reason = match root.column(name) {
                None => format!("`{table}` has no column `{name}`"),
                Some(column) if !column.is_sent => {
                    format!("the log leaves out the generated column `{name}` of `{table}`")
                }
                Some(column) if !self.has_key_text(column) => {
                    format!("no key can spell the type of the column `{name}` of `{table}`")
                }
                Some(_) => continue,
            };
            return Some(Untraced { reason, mend: None });
        }
        let lacking = tree.leaves().filter(|leaf| !leaf.logs_old_key(watch));
        let alters: Vec<_> =
            lacking.map(|leaf| format!("ALTER TABLE {} REPLICA IDENTITY FULL", leaf.name)).collect();
        let reason = format!("the replica identity of `{table}` lacks ({})", watch.columns.join(", "));
        (!alters.is_empty()).then(|| Untraced { reason, mend: Some(alters.join("; ")) })
    }
}
