//! Adding and removing the spaces of sources, and which database each space is in.

use std::time::Duration;

use crate::key::SpaceId;
use crate::lock_rules;
use crate::locked::Flushed;
use crate::space::SpaceKind;
use crate::store::Store;

/// What a source's space id is used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listing {
    /// The space was removed, and the id may be given out again.
    Free,
    Unlisted,
    InDatabase(usize),
    /// Unlisted, but a snapshot has its keys, as that database's.
    SetAside(usize),
}

impl Store {
    /// The space of a database's own keys, if there is such a database.
    pub fn database(&self, db: usize) -> Option<SpaceId> {
        (db < self.databases).then_some(SpaceId(db as u16))
    }

    /// Adds a space for a source in database `db`, whose entries stay for `grace` past their deadline.
    /// Gives `None` if there is no such database, or spaces have run out.
    pub fn add_source(&self, db: usize, grace: Duration) -> Option<SpaceId> {
        self.add_space(Listing::InDatabase(db), SpaceKind::Loaded { grace: millis(grace) })
    }

    /// As [`add_source`](Self::add_source), for values that are set aside, so that only a snapshot shows them.
    pub fn add_aside(&self, db: usize, grace: Duration) -> Option<SpaceId> {
        self.add_space(Listing::SetAside(db), SpaceKind::Loaded { grace: millis(grace) })
    }

    /// As [`add_source`](Self::add_source), for values that clients store and that are evicted as theirs are.
    pub fn add_leased(&self, db: usize, grace: Duration) -> Option<SpaceId> {
        self.add_space(Listing::InDatabase(db), SpaceKind::Leased { grace: millis(grace) })
    }

    fn add_space(&self, listing: Listing, kind: SpaceKind) -> Option<SpaceId> {
        lock_rules::assert_no_shard_held("add_space");
        if let Listing::InDatabase(db) | Listing::SetAside(db) = listing {
            self.database(db)?;
        }
        let _reconfiguring = self.reconfiguring.lock();
        let position = self.sources.read().iter().take_while(|&&used| used != Listing::Free).count();
        let id = SpaceId(u16::try_from(self.databases + position).ok()?);
        for shard in &self.shards {
            let mut shard = shard.lock();
            let space = shard.new_space(kind);
            *shard.spaces.slot_mut(id) = Some(Box::new(space));
        }
        self.set_listing(position, listing);
        Some(id)
    }

    /// Removes a source's space with all that is in it. Its id may then be given out again, so the caller must be
    /// its last user, and must hold no shard.
    ///
    /// It does not wait for a thread that owns the store: that thread may be waiting to add a space.
    pub fn remove_space(&self, space: SpaceId) -> Flushed {
        lock_rules::assert_no_shard_held("remove_space");
        let position = self.source_position(space);
        let _reconfiguring = self.reconfiguring.lock();
        let mut flushed = Flushed::default();
        for shard in &self.shards {
            flushed.0.extend(shard.lock().remove_space(space));
        }
        // Before the id is free, so that no stamp of this space is current in the next one with its id.
        self.changes.spaces_changed(&[space]);
        self.set_listing(position, Listing::Free);
        flushed
    }

    /// The caller holds `reconfiguring`.
    fn set_listing(&self, position: usize, listing: Listing) {
        let mut sources = self.sources.write();
        if position >= sources.len() {
            sources.resize(position + 1, Listing::Free);
        }
        sources[position] = listing;
        while sources.last() == Some(&Listing::Free) {
            sources.pop();
        }
        self.budget.set_limit(self.tuning().limit, !sources.is_empty());
    }

    /// Takes a source's space out of its database.
    pub fn unlist(&self, space: SpaceId) {
        self.sources.write()[self.source_position(space)] = Listing::Unlisted;
    }

    fn source_position(&self, space: SpaceId) -> usize {
        usize::from(space.0).checked_sub(self.databases).expect("the space is a source's")
    }

    /// The database that a space's keys are in.
    pub fn database_of(&self, space: SpaceId) -> Option<usize> {
        let Some(position) = usize::from(space.0).checked_sub(self.databases) else {
            return Some(space.0.into());
        };
        match *self.sources.read().get(position)? {
            Listing::InDatabase(db) => Some(db),
            Listing::Free | Listing::Unlisted | Listing::SetAside(_) => None,
        }
    }

    /// The database that a snapshot gives a space's keys.
    pub(crate) fn database_in_snapshot(&self, space: SpaceId) -> Option<usize> {
        self.database_of(space).or_else(|| match *self.sources.read().get(self.source_position(space))? {
            Listing::SetAside(db) => Some(db),
            _ => None,
        })
    }

    /// How often a key of a source with an origin has come into memory or left it. It does not wait for a thread that
    /// owns the store.
    pub fn source_key_changes(&self) -> u64 {
        lock_rules::assert_no_shard_held("source_key_changes");
        self.shards.iter().map(|shard| shard.lock().source_key_changes()).sum()
    }

    /// The spaces that make up a database: its own keys, then each of its sources.
    pub fn spaces_of(&self, db: usize) -> Vec<SpaceId> {
        let mut spaces = Vec::from_iter(self.database(db));
        for (position, &listing) in self.sources.read().iter().enumerate() {
            if listing == Listing::InDatabase(db) {
                spaces.push(SpaceId((self.databases + position) as u16));
            }
        }
        spaces
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
