//! The catalog and the rules that are derived from it, kept up to date on one connection.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::Catalog;
use super::charset::Charset;
use super::inspector::Inspector;
use super::table::TableId;
use crate::follow::{Derivation, Subscription};
use crate::sql::Fault;

#[derive(Clone, Default)]
pub(super) struct Schema {
    pub catalog: Catalog,
    /// One for each source.
    pub rules: Vec<SourceRules>,
    /// Those of the columns that give keys and links.
    pub charsets: HashMap<String, Charset>,
}

#[derive(Clone)]
pub(super) struct SourceRules {
    pub derivation: Arc<Derivation>,
    /// The relations that it rests on.
    asked: BTreeSet<TableId>,
}

impl Schema {
    /// Reads the catalog again, and derives the rules of the sources for which it has changed.
    pub async fn refresh(
        &mut self,
        subscription: &Subscription,
        mut inspector: Inspector<'_>,
    ) -> Result<(), Fault> {
        for id in self.rules.iter().flat_map(|rules| &rules.asked) {
            inspector.read(id).await?;
        }
        let mut all_rules = Vec::new();
        for source in 0..subscription.sources.len() {
            let is_current = |rules: &&SourceRules| {
                !rules.derivation.is_provisional()
                    && rules.asked.iter().all(|id| inspector.catalog.get(id) == self.catalog.get(id))
            };
            if let Some(rules) = self.rules.get(source).filter(is_current) {
                all_rules.push(rules.clone());
                continue;
            }
            inspector.asked.clear();
            let derivation = subscription.derive(source, &mut inspector).await?;
            for name in inspector.charsets_of(&derivation.watches) {
                if let Entry::Vacant(entry) = self.charsets.entry(name.clone()) {
                    entry.insert(inspector.charset(&name).await?);
                }
            }
            all_rules.push(SourceRules { derivation: Arc::new(derivation), asked: inspector.asked.clone() });
        }
        self.catalog = inspector.catalog;
        self.rules = all_rules;
        Ok(())
    }

    /// Whether a plan that was made from `other` would be the same.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&SourceRules, &SourceRules)| {
            own.derivation.blocker == other.derivation.blocker
                && own.derivation.agrees_with(&other.derivation)
        };
        self.catalog == other.catalog && self.rules.iter().zip(&other.rules).all(is_same)
    }
}
