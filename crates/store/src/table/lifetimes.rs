//! Giving new deadlines to all of a table's entries.

use super::{Body, Entry, Layout, Meta, Table};
use crate::key::{Key, SpaceId};

impl Table {
    /// For the entries that have a deadline. The sweep looks at each again by then, whatever it had planned.
    pub(crate) fn cap_deadlines(&mut self, mut latest: impl FnMut(Entry) -> u64) {
        let handles: Vec<_> = self.slab.handles().collect();
        for handle in handles {
            let entry = self.get(handle);
            let Some(deadline) = entry.deadline() else { continue };
            let capped = deadline.min(latest(entry));
            self.preserve_entry(handle);
            self.slab.set_deadline(handle, capped);
        }
    }

    /// For the entries that have none. Each moves to a longer slot, and upkeep makes up for that if memory is full.
    pub(crate) fn give_deadlines(&mut self, space: SpaceId, mut deadline: impl FnMut(Entry) -> u64) {
        while let Some(last) = self.len_of(false).checked_sub(1) {
            let handle = self.nth(false, last);
            let entry = self.get(handle);
            let meta = Meta { deadline: Some(deadline(entry)), ..entry.meta() };
            let name = entry.key().to_vec();
            let form = entry.form();
            let stored = entry.stored().filter(|_| entry.object().is_none()).unwrap_or_default().to_vec();
            let key = Key { bytes: &name, hash: self.hash_of(handle), space };
            // A coded value stays coded, or the source would grow severalfold.
            let body = self.remove(key.hash, handle).map_or(Body::Recoded(form, &stored), Body::Spilled);
            if self.growth(None, Layout::of(&name, &body, &meta)).is_some() {
                self.write(&key, None, body, &meta);
            }
        }
    }
}
