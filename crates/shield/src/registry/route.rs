//! The way from a key to its source.
//!
//! A reload replaces the whole table. Readers borrow the current one behind a guard, and the last guard to go frees
//! it, along with the sources that it alone held.

use std::cmp::Reverse;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use arc_swap::{ArcSwap, Guard};
use tidewall_store::{Flushed, Key, Locked, SpaceId};

use super::pattern_tree::PatternTree;
use crate::api::Pattern;
use crate::lease::LeaseSource;
use crate::source::Source;
use crate::stream::{Cause, Change, ChangeSink, Rows};

/// One of the two kinds of source.
#[derive(Clone)]
pub enum Route {
    Origin(Arc<Source>),
    Lease(Arc<LeaseSource>),
}

/// The routes of all databases, as they were at one moment.
#[derive(Default)]
pub struct RouteTable {
    /// Those with the most literal text come first.
    rows: Vec<Row>,
    tree: PatternTree,
    has_strict: bool,
    version: usize,
}

/// The database and the pattern are copies, so that a search need not visit each source.
struct Row {
    db: usize,
    pattern: Pattern,
    route: Route,
}

/// Keeps a [`RouteTable`] and its sources alive. Take one for a batch of requests, and do not keep it across a
/// wait: a thread has only a few cheap guards at a time.
pub struct Routes(Option<Guard<Arc<RouteTable>>>);

/// The table of a shield that has never had a source.
static NO_ROUTES: RouteTable =
    RouteTable { rows: Vec::new(), tree: PatternTree::Leaf(Vec::new()), has_strict: false, version: 0 };

#[derive(Default)]
pub(super) struct CurrentRoutes {
    table: ArcSwap<RouteTable>,
    /// A copy of the table's, to be read without a guard.
    version: AtomicUsize,
}

impl CurrentRoutes {
    /// A guard costs two atomic writes, which a shield that has never had a source is spared.
    #[inline]
    pub(super) fn load(&self) -> Routes {
        Routes((self.version() > 0).then(|| self.table.load()))
    }

    #[inline(always)]
    pub(super) fn version(&self) -> usize {
        self.version.load(Acquire)
    }

    /// The caller must own the store.
    pub(super) fn replace(&self, table: RouteTable) {
        let version = table.version;
        // The table comes first, so that whoever reads the new version then finds the new table.
        self.table.store(Arc::new(table));
        self.version.store(version, Release);
    }
}

impl Deref for Routes {
    type Target = RouteTable;

    #[inline(always)]
    fn deref(&self) -> &RouteTable {
        match &self.0 {
            Some(table) => table,
            None => &NO_ROUTES,
        }
    }
}

impl RouteTable {
    pub(super) fn new(mut routes: Vec<Route>, version: usize) -> Self {
        routes.sort_by_key(|route| Reverse(route.pattern().literal_len()));
        let has_strict = routes.iter().filter_map(Route::source).any(|source| source.may_need_barriers());
        let row = |route: Route| Row { db: route.db(), pattern: route.pattern().clone(), route };
        let tree = PatternTree::new(routes.iter().map(Route::pattern));
        Self { rows: routes.into_iter().map(row).collect(), tree, has_strict, version }
    }

    /// A key that this table routed is in the right space if, once the key is locked, this is still the
    /// shield's [`routes_version`](super::Shield::routes_version).
    #[inline(always)]
    pub fn version(&self) -> usize {
        self.version
    }

    /// The source that `key` belongs to.
    #[inline(always)]
    pub fn route(&self, db: usize, key: &[u8]) -> Option<&Route> {
        if self.rows.is_empty() { None } else { self.search(db, key) }
    }

    #[inline(never)]
    fn search(&self, db: usize, key: &[u8]) -> Option<&Route> {
        let matches = |number: usize| self.rows[number].db == db && self.rows[number].pattern.matches(key);
        self.tree.first(key, &matches).map(|number| &self.rows[number].route)
    }

    /// The source with an origin that `key` belongs to.
    #[inline]
    pub fn source_of(&self, db: usize, key: &[u8]) -> Option<&Arc<Source>> {
        self.route(db, key)?.source()
    }

    /// Each route with its database and its pattern, in their order of precedence.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &Pattern, &Route)> {
        self.rows.iter().map(|row| (row.db, &row.pattern, &row.route))
    }

    /// Whether any source has an origin.
    pub fn has_sources(&self) -> bool {
        self.sources().next().is_some()
    }

    /// Whether any source is strict, or would be without the shared tier.
    #[inline(always)]
    pub fn has_strict_sources(&self) -> bool {
        self.has_strict
    }

    /// Those whose reads must now pass a barrier.
    pub fn strict_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources().filter(|source| source.strict_barrier().is_some())
    }

    /// Applies to every source the changes that it has received by `now`, and any silence of its feed or fleet.
    /// The caller must hold no shard, but may own the store.
    #[inline]
    pub fn catch_up(&self, now: u64) {
        for source in self.sources() {
            source.catch_up(now);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Route> {
        self.rows.iter().map(|row| &row.route)
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.iter().filter_map(Route::source)
    }
}

impl Route {
    #[inline(always)]
    pub fn source(&self) -> Option<&Arc<Source>> {
        if let Self::Origin(source) = self { Some(source) } else { None }
    }

    #[inline(always)]
    pub fn lease_source(&self) -> Option<&LeaseSource> {
        if let Self::Lease(source) = self { Some(source) } else { None }
    }

    #[inline(always)]
    pub fn space(&self) -> SpaceId {
        match self {
            Self::Origin(source) => source.space(),
            Self::Lease(source) => source.space.id(),
        }
    }

    /// Drops all that is known of a key, and says whether it had a fresh value.
    pub fn invalidate(&self, locked: &mut Locked, key: &Key) -> bool {
        match self {
            Self::Origin(source) => source.invalidate(locked, key),
            Self::Lease(source) => source.delete(locked, key),
        }
    }

    /// A client's flush. `locked` must hold every shard.
    pub(super) fn flush(&self, locked: &mut Locked, rows: Rows) -> Flushed {
        match self {
            Self::Origin(source) => source.apply(locked, Change::Flush(rows), Cause::Client).flushed,
            Self::Lease(source) => source.flush(locked),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Origin(source) => source.name(),
            Self::Lease(source) => source.name(),
        }
    }

    pub(super) fn db(&self) -> usize {
        match self {
            Self::Origin(source) => source.options().db,
            Self::Lease(source) => source.options().db,
        }
    }

    fn pattern(&self) -> &Pattern {
        match self {
            Self::Origin(source) => source.pattern(),
            Self::Lease(source) => source.pattern(),
        }
    }
}
