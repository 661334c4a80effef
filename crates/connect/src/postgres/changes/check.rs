//! What `check` verifies of a followed source. It changes nothing, and creates no slot.

use super::ReplicationLog;
use super::catalog::{Catalog, TableTree};
use super::control::{ControlConnection, with_timeout};
use crate::follow::Watch;
use crate::sql::Fault;
use crate::{DefinitionError, Warning};

pub(super) async fn check(log: &ReplicationLog, watches: &[Watch]) -> Result<Vec<Warning>, Fault> {
    let control = ControlConnection::connect(log).await?;
    let catalog = control.read_catalog(watches).await?;
    let walsender = control.connect_walsender(&catalog.server).await?;
    with_timeout(log.step_timeout, walsender.close()).await?;
    catalog.server.verify_free_slot()?;
    let mut warnings = Vec::new();
    for (watch, tree) in watches.iter().zip(&catalog.trees) {
        catalog.unpublished(watch, tree)?;
        warnings.extend(flush_warning(&catalog, watch, tree)?);
    }
    Ok(warnings)
}

fn flush_warning(
    catalog: &Catalog,
    watch: &Watch,
    tree: &TableTree,
) -> Result<Option<Warning>, DefinitionError> {
    let Some(root) = tree.root() else { return Ok(None) };
    let warn = |reason: String, remedy: &str| {
        let message = format!("{reason}, so each change will flush the source; {remedy}");
        Ok(Some(Warning::new(watch.setting, message)))
    };
    if let Some(name) = watch.key_columns().find(|name| root.column(name).is_none()) {
        let names: Vec<_> = root.columns.iter().map(|column| column.name.as_str()).collect();
        let problem = format!("the table `{}` has no column `{name}`", watch.table);
        return Err(DefinitionError::new(
            watch.setting,
            problem,
            format!("name one of {}", names.join(", ")),
        ));
    }
    for column in watch.key_columns().filter_map(|name| root.column(name)) {
        let name = &column.name;
        if !column.is_sent {
            return warn(
                format!("the log leaves out the generated column `{name}`"),
                "use another in the key",
            );
        }
        if !catalog.has_key_text(column) {
            return warn(
                format!("no key can spell the type of the column `{name}`"),
                "use another in the key",
            );
        }
    }
    let lacking = tree.leaves().filter(|leaf| !leaf.logs_old_key(watch));
    let alters: Vec<_> =
        lacking.map(|leaf| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", leaf.name)).collect();
    if alters.is_empty() {
        return Ok(None);
    }
    let reason = format!("the replica identity of `{}` lacks the key's columns", root.name);
    warn(reason, &format!("run `{}`", alters.join(" ")))
}
