//! A source's rules, for one state of the catalog.

use tidewall_analysis::{Catalog, Name, Relation, Trace};
use tidewall_shield::{Changes, TracedTable, Tracing};

use super::watch::Watch;
use crate::{DefinitionError, Inspection, Warning};

#[derive(Default)]
pub(crate) struct Derivation {
    pub source: usize,
    /// Their tables have the catalog's own names. There are none while the source is blocked.
    pub watches: Vec<Watch>,
    /// Why the source cannot be followed.
    pub blocker: Option<DefinitionError>,
    /// All that was read of the catalog, by the names that were asked for.
    pub catalog: Catalog,
    /// The views that the source reads.
    pub views: Vec<Name>,
    /// The tables and functions that the source reads and `ignore-changes` names.
    pub ignored: Vec<Name>,
    pub warnings: Vec<Warning>,
    /// Whether its values may differ with no change to a table, as by the time or by chance.
    pub(super) is_unsteady: bool,
    pub(super) has_refused_lookup: bool,
    /// What the analysis gave, to compare with the next.
    pub(super) traces: Vec<Trace>,
}

impl Derivation {
    /// It has no watches yet.
    pub fn of(source: usize) -> Self {
        Self { source, ..Self::default() }
    }

    pub fn blocked(source: usize, blocker: DefinitionError) -> Self {
        Self { blocker: Some(blocker), ..Self::of(source) }
    }

    /// Whether it may get better with no change to the catalog, as by a GRANT.
    pub fn is_provisional(&self) -> bool {
        self.blocker.is_some() || self.has_refused_lookup
    }

    /// Whether values that were kept by the rules of `earlier` are right under these. If not, flush the source.
    pub fn agrees_with(&self, earlier: &Self) -> bool {
        let is_same = |(own, other): (&Watch, &Watch)| {
            own.table == other.table && own.mentioned == other.mentioned && own.columns == other.columns
        };
        let mut views = self.catalog.relations.iter().filter(|(_, found)| matches!(found, Relation::View(_)));
        self.traces == earlier.traces
            && self.watches.len() == earlier.watches.len()
            && self.watches.iter().zip(&earlier.watches).all(is_same)
            && views.all(|(name, view)| earlier.catalog.relations.get(name) == Some(view))
    }

    /// Tells the shield by which groups the source's changes will come, and how each table is traced.
    ///
    /// `watches` are those that the feed has made of its own. Those of other sources are passed over.
    pub fn declare(&self, watches: &[Watch], changes: &Changes) {
        let groupings: Vec<_> = self.own(watches).filter_map(Watch::grouping).cloned().collect();
        changes.declare_groupings(self.source, &groupings);
        changes.declare_tables(self.source, self.traced_tables(watches));
        if self.is_unsteady {
            changes.exempt_from_audit(self.source);
        }
    }

    /// What `check` reports, with the feed's watches and warnings.
    pub fn checked(&self, watches: &[Watch], warnings: Vec<Warning>) -> Inspection {
        Inspection {
            warnings: [self.warnings.clone(), warnings].concat(),
            tables: self.traced_tables(watches),
            unbatched_because: None,
        }
    }

    fn own<'a>(&self, watches: &'a [Watch]) -> impl Iterator<Item = &'a Watch> {
        watches.iter().filter(|watch| watch.source == self.source)
    }

    /// Each table once, with the coarsest of its watches.
    fn traced_tables(&self, watches: &[Watch]) -> Vec<TracedTable> {
        let coarseness = |tracing: &Tracing| match tracing {
            Tracing::Ignored => 0,
            Tracing::ByKey => 1,
            Tracing::ByLookup => 2,
            // No statement mends the table unless it mends this too.
            Tracing::WholeSource { mend: Some(_), .. } => 3,
            _ => 4,
        };
        let watched =
            self.own(watches).map(|watch| TracedTable::new(watch.table.to_string(), watch.tracing()));
        let ignored = self.ignored.iter().map(|name| TracedTable::new(name.to_string(), Tracing::Ignored));
        let mut tables = Vec::<TracedTable>::new();
        for traced in watched.chain(ignored) {
            match tables.iter_mut().find(|known| known.table == traced.table) {
                Some(known) if coarseness(&known.tracing) < coarseness(&traced.tracing) => *known = traced,
                Some(_) => {}
                None => tables.push(traced),
            }
        }
        tables
    }
}
