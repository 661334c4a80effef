//! Switching the routes when sources come and go, and moving the keys whose space changes with them.

use std::cmp::Reverse;

use tidewall_store::{Entry, SpaceId};

use crate::route::Router;
use crate::{BuildError, Overlaps, Route, Shield};

/// Entries that are scanned before those that must move are moved.
const STEP: usize = 1000;
/// More than the part-filled pages of a new space can take.
const ROOM_FOR_MOVES: usize = 256 << 20;

/// The routes after a reconfiguration, and how they differ from those before it.
pub(crate) struct RouteChange<'a> {
    pub routes: Box<[Route]>,
    pub added: &'a [Route],
    pub removed: &'a [Route],
}

/// A space that may hold keys which the new routes lead elsewhere.
struct Affected {
    db: usize,
    space: SpaceId,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Database,
    Leased,
    Loaded,
}

impl Shield {
    /// Makes the new routes current. Clients' values move to their new spaces, and values that were loaded for a
    /// key which is now another source's are dropped.
    ///
    /// Clients' keys that an origin would answer for are an error, or with `take_over` are dropped. `commit` runs
    /// once nothing can fail and before any change, and is told whether there are such keys.
    pub(crate) fn switch_routes(
        &self,
        mut change: RouteChange,
        commit: impl FnOnce(&Overlaps),
    ) -> Result<(), BuildError> {
        if change.added.is_empty() && change.removed.is_empty() {
            commit(&Overlaps::default());
            return Ok(());
        }
        change.routes.sort_by_key(|route| Reverse(route.pattern().literal_len()));
        // No key may be written between the check and the switch, or be found missing while it moves. Commands
        // also rely on the routes not changing while they hold a lock.
        let _exclusive = self.store.exclusively();
        let mut affected = self.affected_spaces(&change);
        let mut overlaps = Overlaps::default();
        affected.retain(|affected| self.find_strays(affected, &change.routes, &mut overlaps));
        overlaps.take_over().map_err(BuildError::HidesKeys)?;
        commit(&overlaps);

        self.routes.replace(change.routes);
        for route in change.removed {
            self.store.unlist(route.space());
        }
        if affected.iter().any(|affected| affected.kind != Kind::Loaded) {
            self.with_room_for_moves(|| affected.iter().for_each(|affected| self.rehome(affected)));
        } else {
            affected.iter().for_each(|affected| self.rehome(affected));
        }
        Ok(())
    }

    fn affected_spaces(&self, change: &RouteChange) -> Vec<Affected> {
        let mut databases: Vec<_> = change.added.iter().map(Route::db).collect();
        databases.sort_unstable();
        databases.dedup();
        let mut affected = Vec::new();
        for &db in &databases {
            affected.extend(self.store.database(db).map(|space| Affected {
                db,
                space,
                kind: Kind::Database,
            }));
        }
        for route in self.routes.get() {
            let is_removed = change.removed.iter().any(|removed| removed.space() == route.space());
            let has_new_rival = databases.contains(&route.db());
            let kind = match route {
                Route::Lease(_) if is_removed || has_new_rival => Kind::Leased,
                Route::Origin(_) if !is_removed && has_new_rival => Kind::Loaded,
                _ => continue,
            };
            affected.push(Affected { db: route.db(), space: route.space(), kind });
        }
        affected
    }

    /// Says whether `routes` lead any key out of the space, and counts those of clients that an origin would get.
    fn find_strays(&self, affected: &Affected, routes: &[Route], overlaps: &mut Overlaps) -> bool {
        let router = Router { routes, db: affected.db };
        let locked = self.store.lock_all(self.clock.now());
        let spaces = [affected.space];
        let mut has_strays = false;
        for entry in locked.entries(&spaces) {
            let route = router.route(entry.key());
            has_strays |=
                route.map(Route::space).or(self.store.database(affected.db)) != Some(affected.space);
            if affected.kind != Kind::Loaded
                && let Some(source) = route.and_then(Route::source)
            {
                overlaps.add(source, entry.key());
            }
        }
        has_strays
    }

    /// A move frees about what it takes, but not in the same pages, so at the limit it would evict or be refused.
    fn with_room_for_moves(&self, moves: impl FnOnce()) {
        let usual = self.store.tuning();
        let Some(limit) = usual.limit else { return moves() };
        let mut raised = usual;
        raised.limit =
            Some(limit.max(self.store.budget().used()).saturating_mul(2).saturating_add(ROOM_FOR_MOVES));
        self.store.tune(raised);
        moves();
        // Whoever tuned the store meanwhile has the last word.
        if self.store.tuning().limit == raised.limit {
            self.store.tune(usual);
        }
    }

    fn rehome(&self, &Affected { db, space, kind }: &Affected) {
        let mut cursor = 0;
        loop {
            let mut locked = self.store.lock_all(self.clock.now());
            let mut strays = Vec::new();
            cursor = locked.scan(&[space], cursor, STEP, |entry: Entry| {
                if self.route(db, entry.key()).map(Route::space).or(self.store.database(db)) != Some(space) {
                    strays.push(entry.key().to_vec());
                }
            });
            for (home, route) in strays.iter().filter_map(|name| self.locate(db, name)) {
                let stray = home.in_space(space);
                if kind == Kind::Loaded || route.and_then(Route::source).is_some() {
                    locked.remove(&stray);
                } else if let Err(error) = locked.rename(&stray, &home) {
                    tracing::error!(
                        "cannot move '{}' to its new source: {error}",
                        stray.bytes().escape_ascii()
                    );
                }
            }
            if cursor == 0 {
                return;
            }
        }
    }
}
