//! The two kinds of source, as the keys that match their patterns meet them.

use std::cmp::Reverse;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use tidewall_store::{Flushed, Key, Locked, SpaceId};

use crate::{LeaseSource, Pattern, Shield, Source};

/// How often a running shield's sources may be changed.
pub(crate) const MOST_CHANGES: usize = 1000;

/// Every list of routes that there has been. None is freed, so a reader borrows the current one without a
/// lock or a count, for as long as it likes.
pub(crate) struct Routes {
    lists: Box<[OnceLock<Box<[Route]>>]>,
    current: AtomicUsize,
}

impl Routes {
    pub(crate) fn new() -> Self {
        Self { lists: (0..MOST_CHANGES + 2).map(|_| OnceLock::new()).collect(), current: AtomicUsize::new(0) }
    }

    /// Those with the most literal text come first.
    #[inline(always)]
    pub(crate) fn get(&self) -> &[Route] {
        self.lists[self.current.load(Acquire)].get().map_or(&[], |list| list)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.current.load(Acquire) + 1 == self.lists.len()
    }

    /// Calls must take turns, and it must not be full.
    pub(crate) fn replace(&self, mut routes: Box<[Route]>) {
        routes.sort_by_key(|route| Reverse(route.pattern().literal_len()));
        let next = self.current.load(Acquire) + 1;
        self.lists[next].get_or_init(|| routes);
        self.current.store(next, Release);
    }
}

impl Shield {
    /// It changes with the routes, and only while a thread owns the store. So a key that was routed after reading
    /// it is in the right space if it is the same once the key is locked.
    #[doc(hidden)]
    #[inline(always)]
    pub fn routes_version(&self) -> usize {
        self.routes.current.load(Acquire)
    }
}

/// The routes of one database, as they were at one moment.
#[derive(Clone, Copy)]
pub struct Router<'a> {
    pub(crate) routes: &'a [Route],
    pub(crate) db: usize,
}

impl<'a> Router<'a> {
    #[inline(always)]
    pub fn route(self, key: &[u8]) -> Option<&'a Route> {
        if self.routes.is_empty() { None } else { self.search(key) }
    }

    #[inline(never)]
    fn search(self, key: &[u8]) -> Option<&'a Route> {
        self.routes.iter().find(|route| route.db() == self.db && route.pattern().matches(key))
    }
}

#[derive(Clone)]
pub enum Route {
    Origin(Arc<Source>),
    Lease(Arc<LeaseSource>),
}

impl Route {
    #[inline(always)]
    pub fn source(&self) -> Option<&Source> {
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
            Self::Lease(source) => source.space,
        }
    }

    /// Drops all that is known of a key, and says whether it had a fresh value.
    pub fn invalidate(&self, locked: &mut Locked, key: &Key) -> bool {
        match self {
            Self::Origin(source) => source.invalidate(locked, key),
            Self::Lease(source) => source.delete(locked, key),
        }
    }

    pub(crate) fn flush(&self, locked: &mut Locked, rows_may_be_new: bool) -> Flushed {
        match self {
            Self::Origin(source) => source.flush(locked, rows_may_be_new),
            Self::Lease(source) => source.flush(locked),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Origin(source) => source.name(),
            Self::Lease(source) => source.name(),
        }
    }

    #[inline(always)]
    pub(crate) fn db(&self) -> usize {
        match self {
            Self::Origin(source) => source.options().db,
            Self::Lease(source) => source.options().db,
        }
    }

    #[inline(always)]
    pub(crate) fn pattern(&self) -> &Pattern {
        match self {
            Self::Origin(source) => source.pattern(),
            Self::Lease(source) => source.pattern(),
        }
    }
}
