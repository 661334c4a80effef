//! What a feed needs besides keys when it derives its rules from queries: groups, lookups, and a report of the rules.

use std::sync::Arc;
use std::time::Duration;

use super::Changes;
use crate::api::{Flush, FlushCause, Grouping, LoadError, TracedTable, Tracing};
use crate::origin::Lane;

/// Counts a feed's own queries, other than lookups, against its origin's limits.
#[derive(Clone)]
pub struct Turns(Option<Arc<Lane>>);

impl Turns {
    /// Waits until the limits allow a query, or for the origin's timeout: a stream must not fall silent over it.
    pub async fn next(&self) {
        if let Some(lane) = &self.0 {
            let _waited_in_vain = lane.look_up(|_| async { Ok(()) }).await;
        }
    }
}

impl Changes {
    /// Says by which groupings the source's changes will be reported, in place of any declared before.
    ///
    /// Call it before [`source_followed`](Self::source_followed), and again whenever the rules change. A set that
    /// differs from the last empties the source. Order and repeats do not matter. A grouping
    /// that has every placeholder, each [exact](crate::Fold::Exact), stands for single keys and costs nothing.
    ///
    /// # Panics
    /// If a grouping names a placeholder that the source's pattern does not have.
    pub fn declare_groupings(&self, source: usize, groupings: &[Grouping]) {
        self.sources[source].set_groupings(groupings);
    }

    /// A committed change bears on every key of one group, and any of them may be new.
    ///
    /// `values` has the text of each of the grouping's parts, in their order, as some key of the group would spell it.
    /// For a `{name:uuid}` it may be the 16 bytes. A grouping that was not declared invalidates the source.
    ///
    /// # Panics
    /// Unless there is one value for each part.
    pub fn group_changed(&self, source: usize, grouping: &Grouping, values: &[&[u8]]) {
        assert_eq!(grouping.parts().len(), values.len(), "each part has one value");
        let changed = &self.sources[source];
        if let Some(order) = grouping.key_order(changed.pattern()) {
            let parts: Vec<_> = order.into_iter().map(|position| values[position]).collect();
            let mut key = Vec::new();
            changed.pattern().spell(&parts, &mut key);
            return self.key_changed(source, &key);
        }
        let groupings = changed.stream.membership.groupings();
        let Some(groups) = groupings.and_then(|groupings| groupings.of_values(grouping, values)) else {
            return self.flush(source, Flush::new(FlushCause::Other));
        };
        for group in groups {
            changed.apply_to_group(group);
        }
        changed.stream.update_feed_status(|status| status.groups_changed += 1);
    }

    /// Says how each of the source's tables is traced, for its [status](crate::StreamStatus::tables). While any is
    /// traced by lookup, loads leave one of the origin's permits free.
    pub fn declare_tables(&self, source: usize, tables: Vec<TracedTable>) {
        let source = &self.sources[source];
        source.lane.reserve_for_lookups(tables.iter().any(|table| table.tracing == Tracing::ByLookup));
        source.stream.update_feed_status(|status| status.tables = tables);
    }

    /// Whether nothing anywhere depends on the source's rows, so that a change needs no lookup and no report.
    ///
    /// Ask only once loads would see the change. It is never true of a source with a gate, with a `settle` period
    /// or in a fleet.
    pub fn holds_nothing(&self, source: usize) -> bool {
        self.sources[source].holds_nothing()
    }

    #[doc(hidden)]
    pub fn turns(&self) -> Turns {
        Turns(self.sources.first().map(|source| Arc::clone(&source.lane)))
    }

    /// Runs one statement that finds a change's keys. It counts against the origin's limits, and goes before loads.
    ///
    /// `statement` is given the origin's timeout, after which it should stop the query in the database and fail, as
    /// a [`Loader`](crate::Loader) does. It is dropped at twice that. The wait for a permit has a timeout of its
    /// own. After an error the keys are unknown, so [flush](Self::flush) the source.
    pub async fn look_up<T, F>(
        &self,
        source: usize,
        statement: impl FnOnce(Duration) -> F,
    ) -> Result<T, LoadError>
    where
        F: Future<Output = Result<T, LoadError>>,
    {
        let source = &self.sources[source];
        let found = source.lane.look_up(statement).await;
        source.stream.update_feed_status(|status| {
            status.lookups += 1;
            status.failed_lookups += u64::from(found.is_err());
        });
        found
    }
}
