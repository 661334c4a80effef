//! Switching the routes when sources come and go, and moving the keys whose space changes with them.

use tidewall_store::{Entry, SpaceId};

use super::route::RouteTable;
use super::{Overlaps, Route, Shield};
use crate::api::BuildError;

/// Entries that are scanned before those that must move are moved.
const STEP: usize = 1000;
/// More than the part-filled pages of a new space can take.
const ROOM_FOR_MOVES: usize = 256 << 20;

/// The routes after a reconfiguration, and how they differ from those before it.
pub(super) struct RouteChange<'a> {
    pub routes: Vec<Route>,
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
    pub(super) fn switch_routes(
        &self,
        change: RouteChange,
        commit: impl FnOnce(&Overlaps),
    ) -> Result<(), BuildError> {
        if change.added.is_empty() && change.removed.is_empty() {
            commit(&Overlaps::default());
            return Ok(());
        }
        let table = RouteTable::new(change.routes.clone(), self.routes_version() + 1);
        // No key may be written between the check and the switch, or be found missing while it moves. Commands
        // also rely on the routes not changing while they hold a lock.
        let _exclusive = self.store.exclusively();
        let mut affected = self.affected_spaces(&change);
        let mut overlaps = Overlaps::default();
        affected.retain(|affected| self.find_misplaced(affected, &table, &mut overlaps));
        overlaps.take_over().map_err(BuildError::HidesKeys)?;
        commit(&overlaps);

        self.store.debug_assert_owned();
        self.routes.replace(table);
        for route in change.removed {
            self.store.unlist(route.space());
        }
        let migrate_all = || {
            for affected in &affected {
                self.migrate_keys(affected);
            }
        };
        if affected.iter().any(|affected| affected.kind != Kind::Loaded) {
            self.with_room_for_moves(migrate_all);
        } else {
            migrate_all();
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
        for route in self.routes().iter() {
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
    fn find_misplaced(&self, affected: &Affected, routes: &RouteTable, overlaps: &mut Overlaps) -> bool {
        let locked = self.store.lock_all(self.clock.now());
        let spaces = [affected.space];
        let mut has_misplaced = false;
        for entry in locked.entries(&spaces) {
            let route = routes.route(affected.db, entry.key());
            has_misplaced |=
                route.map(Route::space).or(self.store.database(affected.db)) != Some(affected.space);
            if affected.kind != Kind::Loaded
                && let Some(source) = route.and_then(Route::source)
            {
                overlaps.add(source, entry.key());
            }
        }
        has_misplaced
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
        // Whoever tuned the store meanwhile keeps that setting.
        if self.store.tuning().limit == raised.limit {
            self.store.tune(usual);
        }
    }

    fn migrate_keys(&self, affected: &Affected) {
        let Affected { db, space, kind } = *affected;
        let routes = self.routes();
        let mut cursor = 0;
        loop {
            let mut locked = self.store.lock_all(self.clock.now());
            let mut misplaced = Vec::new();
            cursor = locked.scan(&[space], cursor, STEP, |entry: Entry| {
                if routes.route(db, entry.key()).map(Route::space).or(self.store.database(db)) != Some(space)
                {
                    misplaced.push(entry.key().to_vec());
                }
            });
            for (new_key, route) in misplaced.iter().filter_map(|name| self.locate(&routes, db, name)) {
                let old_key = new_key.in_space(space);
                if kind == Kind::Loaded || route.and_then(Route::source).is_some() {
                    locked.remove(&old_key);
                } else if let Err(error) = locked.rename(&old_key, &new_key) {
                    tracing::error!(
                        "cannot move '{}' to its new source: {error}",
                        old_key.bytes().escape_ascii()
                    );
                }
            }
            if cursor == 0 {
                return;
            }
        }
    }
}
