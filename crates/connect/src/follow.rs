//! What following a change log means for each source, whichever database writes the log.

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, Pattern};

use crate::table_name::TableName;
use crate::{Definition, DefinitionError, Fetch, Warning};

/// Past this many rows of one table in one transaction, invalidating its sources is quicker than each key.
pub(crate) const MAX_TRACED_ROWS: usize = 50_000;

/// One kind of change log.
#[async_trait]
pub(crate) trait ChangeLog: Send + Sync {
    fn feed(&self, subscription: Subscription) -> Arc<dyn ChangeFeed>;

    /// Verifies settings, privileges and tables for one source, changing nothing.
    async fn check(&self, watches: &[Watch]) -> Result<Vec<Warning>, DefinitionError>;
}

/// The followed sources of one origin.
pub(crate) struct Subscription {
    pub sources: Vec<String>,
    pub watches: Vec<Watch>,
}

/// A table whose changes invalidate a source.
#[derive(Clone, Debug)]
pub(crate) struct Watch {
    /// An index into [`Subscription::sources`].
    pub source: usize,
    /// The setting that names the table.
    pub setting: &'static str,
    pub table: TableName,
    /// Its placeholders name the table's columns. Without it, any change invalidates the whole source.
    pub key: Option<Pattern>,
}

impl Subscription {
    /// Leaves out the sources that name no table.
    pub fn new<'a>(definitions: impl IntoIterator<Item = (&'a str, &'a Definition)>) -> Self {
        let mut subscription = Self { sources: Vec::new(), watches: Vec::new() };
        for (name, definition) in definitions {
            let source = subscription.sources.len();
            let watch = |setting, table, key| Watch { source, setting, table: TableName::parse(table), key };
            let before = subscription.watches.len();
            if let Fetch::Table { table, .. } = &definition.fetch {
                subscription.watches.push(watch("table", table, Some(definition.key.clone())));
            }
            let rules = definition.invalidated_by.iter();
            subscription
                .watches
                .extend(rules.map(|rule| watch("invalidated-by", &rule.table, rule.key.clone())));
            if subscription.watches.len() > before {
                subscription.sources.push(name.into());
            }
        }
        subscription
    }
}

impl Watch {
    /// The columns that make up the key, in its order.
    pub fn key_columns(&self) -> impl Iterator<Item = &str> {
        self.key.iter().flat_map(Pattern::placeholders).map(|placeholder| placeholder.name())
    }

    /// Reports a row whose [key columns](Self::key_columns) have the key text `parts`.
    pub fn report_row(&self, parts: &[&[u8]], changes: &Changes) {
        let Some(pattern) = &self.key else { return changes.source_changed(self.source) };
        let mut key = Vec::new();
        pattern.spell(parts, &mut key);
        changes.key_changed(self.source, &key);
    }
}
