//! Everything that follows changes to keys, behind the store's one observer.

use std::sync::{Arc, Weak};

use tidewall_store::{Change, Observer, SpaceId, Store};

use crate::state::blocked::Blocked;
use crate::state::events::Events;
use crate::state::watches::Watches;

pub(crate) struct Observed {
    pub blocked: Blocked,
    pub watches: Watches,
    pub events: Events,
    store: Weak<Store>,
}

impl Observed {
    pub(crate) fn start(store: &Arc<Store>) -> Arc<Self> {
        let observed = Arc::new(Self {
            blocked: Blocked::default(),
            watches: Watches::default(),
            events: Events::default(),
            store: Arc::downgrade(store),
        });
        assert!(store.set_observer(observed.clone()), "a store has one server");
        observed
    }

    fn database_of(&self, space: SpaceId) -> Option<usize> {
        self.store.upgrade()?.database_of(space)
    }
}

impl Observer for Observed {
    fn key_changed(&self, space: SpaceId, key: &[u8], change: Change) {
        match change {
            Change::Created | Change::Written => {
                self.blocked.note_write(|| self.database_of(space), Some(key))
            }
            Change::Removed | Change::Expired | Change::Evicted => {
                self.blocked.note_loss(|| self.database_of(space), key);
            }
            _ => {}
        }
        self.watches.key_changed(space, key, change);
        if self.events.is_interested()
            && let Some(db) = self.database_of(space)
        {
            self.events.key_changed(db, key, change);
        }
    }

    fn is_watched(&self, space: SpaceId, key: &[u8]) -> bool {
        self.watches.is_watched(space, key)
    }

    fn space_changed(&self, space: SpaceId) {
        self.blocked.note_write(|| self.database_of(space), None);
        self.watches.space_changed(space);
        if let Some(db) = self.database_of(space) {
            self.events.database_changed(db);
        }
    }
}
