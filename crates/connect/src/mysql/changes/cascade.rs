//! Finds the changes that cascade to a table through foreign keys. InnoDB applies a cascade internally, and the
//! binlog has only the parent's row.

use super::catalog::{Action, TableId, Tables};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause<'a> {
    Delete,
    /// An update that changes one of these columns.
    Update(&'a [String]),
}

/// Every change that can cascade to `table`, through any number of levels, with the table it is made in.
pub(super) fn causes<'a>(table: &'a TableId, catalog: &'a Tables) -> Vec<(&'a TableId, Cause<'a>)> {
    let mut found = Vec::new();
    // `None` is any change at all.
    let mut pending = vec![(table, None)];
    while let Some((child, effect)) = pending.pop() {
        let Some(Ok(child)) = catalog.get(child) else { continue };
        for key in &child.foreign_keys {
            let deletes_matter = !matches!(effect, Some(Cause::Update(_)));
            let updates_matter = match &effect {
                Some(Cause::Update(columns)) => columns.iter().any(|column| key.columns.contains(column)),
                Some(Cause::Delete) => false,
                None => true,
            };
            let by_delete = match key.on_delete {
                Action::Cascade => deletes_matter,
                Action::Overwrite => updates_matter,
                Action::Restrict => false,
            };
            let by_update = key.on_update != Action::Restrict && updates_matter;
            let causes =
                [by_delete.then_some(Cause::Delete), by_update.then_some(Cause::Update(&key.parent_columns))];
            for cause in causes.into_iter().flatten() {
                if !found.contains(&(&key.parent, cause.clone())) {
                    found.push((&key.parent, cause.clone()));
                    pending.push((&key.parent, Some(cause)));
                }
            }
        }
    }
    found
}
