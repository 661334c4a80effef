//! Deciding, from a sample of a source, which dictionary it should have.

use std::collections::HashSet;
use std::ops::ControlFlow;

use fastrand::Rng;

use super::codec::{Dictionary, Encoder, Trained};
use crate::budget::{Budget, Purpose};
use crate::key::SpaceId;
use crate::store::Store;
use crate::table::Entry;

/// A fifth is kept back to judge the result. Four times as much would save another 3%.
const SAMPLE_BYTES: usize = 320 << 10;
const DRAWS_PER_LOCK: usize = 16;
const MOST_DRAWS: usize = 8192;
/// Enough to tell roughly how much of a source is new.
const DRAWS_FOR_AGE: usize = 128;
/// What one shard's table needs for the size classes of another form.
const BYTES_PER_TABLE: usize = 1024;

/// Dictionaries cannot be evicted, so they keep within an eighth of what sources may hold.
pub(super) fn has_room_for_encoder(budget: &Budget) -> bool {
    let wanted = budget.held(Purpose::Dictionaries) + Encoder::MEMORY + Dictionary::MEMORY;
    budget.source_limit().is_none_or(|limit| wanted <= limit / 8)
}

/// Whether about an eighth of the source's entries, or more, were stored after `time`.
pub(super) fn has_changed_since(store: &Store, space: SpaceId, time: u64, rng: &mut Rng) -> bool {
    let mut drawn = 0;
    let mut newer = 0;
    draw(store, space, rng, |entry| {
        drawn += 1;
        newer += usize::from(entry.stored_at() > Some(time));
        if drawn < DRAWS_FOR_AGE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    newer > drawn / 8
}

/// Gives a new encoder, the `present` one, or none if neither is worth its memory. The source has `entries` that
/// could be coded.
pub(super) fn choose_encoder(
    store: &Store,
    space: SpaceId,
    entries: usize,
    present: Option<Encoder>,
    rng: &mut Rng,
    now: u64,
) -> Option<Encoder> {
    let texts = sample(store, space, rng);
    let (for_judging, for_training) = texts.split_at(texts.len() / 5);
    if for_judging.is_empty() {
        return present;
    }
    let trained = Trained::on(for_training, rng.u64(..));
    let plain_len: usize = for_judging.iter().map(Vec::len).sum();
    let cost = 2 * Dictionary::MEMORY + store.shards.len() * BYTES_PER_TABLE;
    let is_worthwhile = |stored_len: usize| {
        let saved = plain_len - stored_len;
        saved >= plain_len / 8 && (saved / for_judging.len()).saturating_mul(entries) >= cost
    };
    let trained_len = trained.stored_len(for_judging);
    let present_len = present.as_ref().map_or(plain_len, |encoder| encoder.stored_len(for_judging));
    // Every entry would be coded again, which a small gain does not repay.
    if is_worthwhile(trained_len)
        && trained_len <= present_len - present_len / 12
        && let Ok(charge) = store.reserve(Purpose::Dictionaries, Encoder::MEMORY, now)
        && let Ok(dictionary_charge) = store.reserve(Purpose::Dictionaries, Dictionary::MEMORY, now)
    {
        return Some(Encoder::new(trained, charge, dictionary_charge));
    }
    present.filter(|_| is_worthwhile(present_len))
}

fn sample(store: &Store, space: SpaceId, rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut texts = Vec::new();
    let mut bytes = 0;
    // A value that was drawn twice would be learned by heart, and make the result look better than it is.
    let mut drawn = HashSet::new();
    draw(store, space, rng, |entry| {
        if !drawn.insert(store.key(space, entry.key()).hash) {
            return ControlFlow::Continue(());
        }
        let text = entry.contents().expect("the entry is packed").to_vec();
        bytes += text.len();
        texts.push(text);
        if bytes < SAMPLE_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    texts
}

/// Visits random entries that could be coded, a few from each shard in turn.
fn draw(store: &Store, space: SpaceId, rng: &mut Rng, mut visit: impl FnMut(Entry) -> ControlFlow<()>) {
    for turn in 0..MOST_DRAWS / DRAWS_PER_LOCK {
        let mut shard = store.lock_shard(turn % store.shards.len());
        let Some(table) = shard.loaded_values(space).filter(|table| table.len() > 0) else { continue };
        for _ in 0..DRAWS_PER_LOCK {
            let position = rng.usize(..table.len());
            let handle = match position.checked_sub(table.len_of(false)) {
                None => table.nth(false, position),
                Some(among_timed) => table.nth(true, among_timed),
            };
            let entry = table.get(handle);
            if entry.object().is_none() && visit(entry).is_break() {
                return;
            }
        }
    }
}
