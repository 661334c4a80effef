//! Recoding a few of one table's entries.

use super::codec::Encoder;
use crate::collection::Kind;
use crate::key::{Key, SpaceId};
use crate::locked::Locked;
use crate::store::Store;
use crate::table::Table;

/// These keep one hold of the lock to about 20 µs.
const MOST_ENTRIES: usize = 96;
const MOST_BYTES: usize = 24 << 10;

pub(super) struct Progress {
    /// Of the keys and values that were dealt with.
    pub bytes: usize,
    pub has_more: bool,
}

#[derive(Default)]
struct Batch {
    keys: Vec<Vec<u8>>,
    texts: Vec<Vec<u8>>,
    is_full: bool,
}

pub(super) fn recode(
    store: &Store,
    space: SpaceId,
    shard: usize,
    encoder: &Encoder,
    clock: &impl Fn() -> u64,
) -> Progress {
    let batch = match store.lock_shard(shard).loaded_values(space) {
        Some(table) => Batch::copy_from(table, encoder),
        None => Batch::default(),
    };
    let coded_texts = encoder.encode(&batch.texts);
    let keys: Vec<_> = batch.keys.iter().map(|key| store.key(space, key)).collect();
    store.prefetch(&keys);
    let mut bytes = 0;
    let mut locked = Locked::new(store, 1 << shard, clock());
    for ((key, text), coded) in keys.iter().zip(&batch.texts).zip(&coded_texts) {
        let value = Recoded { key, text, coded: coded.as_deref() };
        if value.store(&mut locked, encoder).is_some() {
            bytes += key.bytes.len() + text.len();
        }
    }
    Progress { bytes, has_more: batch.is_full && bytes > 0 }
}

impl Batch {
    fn copy_from(table: &Table, encoder: &Encoder) -> Self {
        let mut batch = Self::default();
        let mut bytes = 0;
        for entry in table.untried(&encoder.dictionary) {
            if bytes >= MOST_BYTES || batch.keys.len() == MOST_ENTRIES {
                batch.is_full = true;
                break;
            }
            let text = entry.contents().expect("the entry is packed").to_vec();
            bytes += entry.key().len() + text.len();
            batch.keys.push(entry.key().to_vec());
            batch.texts.push(text);
        }
        batch
    }
}

struct Recoded<'a> {
    key: &'a Key<'a>,
    text: &'a [u8],
    coded: Option<&'a [u8]>,
}

impl Recoded<'_> {
    /// Gives `None`, and changes nothing, if the key no longer holds this text or there is no room.
    fn store(&self, locked: &mut Locked, encoder: &Encoder) -> Option<()> {
        let Self { key, text, coded } = *self;
        // Anything may have happened while no lock was held, even a new source in the same space.
        let table = locked.loaded_values(key)?;
        let (handle, entry) = table.find(key)?;
        if entry.contents()?.with(|held| held != text) {
            return None;
        }
        // Other collections are read in place: see `Entry::view`.
        let coded = coded.filter(|_| matches!(entry.kind(), None | Some(Kind::Hash)));
        let deadline = entry.deadline();
        let stored = coded.unwrap_or(text);
        let form = table.form_for(&encoder.dictionary, coded.is_some())?;
        if table.growth_to_recode(handle, form, stored)? == 0 {
            table.recode(key, handle, form, stored);
        } else {
            // Its new class grows by a block before the old one shrinks by one. Making room may move the entry.
            let growth = |locked: &mut Locked| {
                let table = locked.loaded_values(key)?;
                table.growth_to_recode(table.find(key)?.0, form, stored)
            };
            locked.make_room(Some(key), 0, growth).ok()?;
            let table = locked.loaded_values(key)?;
            table.recode(key, table.find(key)?.0, form, stored);
        }
        locked.sample_again(key);
        // A stale copy's new slot is first due at its deadline, which has passed.
        locked.schedule_sweep(key, deadline);
        Some(())
    }
}
