//! Loading the source keys that a transaction or a script will read, before it runs.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tidewall_shield::ReadError;
use tidewall_shield::internal::Loads;
use tidewall_store::{Budget, Charge, Key, Purpose, SpaceId, Stamp};

use crate::exec::call::Call;
use crate::exec::wait::{Resume, Wait};

/// Keys that are invalidated as fast as they load must not hold a transaction back for ever.
const MOST_LOAD_ROUNDS: u8 = 5;

type Answer = Result<Option<Bytes>, ReadError>;
type Place = (SpaceId, Vec<u8>);

/// The pinned answers for source keys, to use if memory has none.
#[derive(Default)]
pub(crate) struct PreloadedValues {
    answers: HashMap<Place, Pinned>,
    /// The sum of the answers' `copied_len`.
    copied_bytes: usize,
    /// The version of the routes under which they were read.
    routes_version: usize,
    load_rounds: u8,
    /// The answers outgrew their share of memory, and were dropped.
    is_refused: bool,
    /// Counts the answers while they wait for the others.
    charge: Option<Charge>,
}

struct Pinned {
    answer: Answer,
    /// The key's stamp from before it was read.
    stamp: Stamp,
    /// Long values are shared with the store, and counted there.
    copied_len: usize,
}

fn place_of(key: &Key) -> Place {
    (key.space(), key.bytes().to_vec())
}

impl PreloadedValues {
    pub(crate) fn get(&self, key: &Key) -> Option<&Answer> {
        self.answers.get(&place_of(key)).map(|pinned| &pinned.answer)
    }

    fn refused() -> Self {
        Self { is_refused: true, ..Self::default() }
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.is_refused
    }

    fn insert(&mut self, place: Place, answer: Answer, stamp: Stamp) {
        let copied_len = answer.iter().flatten().filter(|value| value.is_unique()).map(Bytes::len).sum();
        let replaced = self.answers.insert(place, Pinned { answer, stamp, copied_len });
        self.copied_bytes += copied_len;
        self.copied_bytes -= replaced.map_or(0, |pinned| pinned.copied_len);
    }

    pub(crate) fn forget(&mut self, key: &Key) {
        self.copied_bytes -= self.answers.remove(&place_of(key)).map_or(0, |pinned| pinned.copied_len);
    }

    pub(crate) fn clear(&mut self) {
        self.answers.clear();
        self.copied_bytes = 0;
    }

    /// A failure says nothing of the row, so no invalidation outdates it.
    fn has_current(&self, key: &Key, current: Stamp) -> bool {
        self.answers
            .get(&place_of(key))
            .is_some_and(|pinned| pinned.answer.is_err() || pinned.stamp == current)
    }

    fn update_charge(&mut self, budget: &Arc<Budget>) {
        self.charge.get_or_insert_with(|| budget.charge(Purpose::Pending, 0)).set(self.copied_bytes);
    }
}

/// Gives an answer for each source key among `reads`, which are databases and names, or the wait for the loads that
/// are needed. The caller owns the store or holds the keys' shards, so no invalidation comes between this and the run.
pub(crate) fn pin<'k>(
    call: &mut Call,
    reads: impl IntoIterator<Item = (usize, &'k [u8])>,
) -> Result<PreloadedValues, Wait> {
    let shield = &call.server.shield;
    let store = shield.store();
    let mut values = call.connection.preloaded.take().map_or_else(PreloadedValues::default, |values| *values);
    if values.is_refused {
        return Ok(values);
    }
    // The call's own routes may be from before the locks were taken.
    let routes = shield.routes();
    // After a reload, the id of a space may be another source's.
    if std::mem::replace(&mut values.routes_version, routes.version()) != routes.version() {
        values.clear();
    }
    let mut missing = Vec::new();
    let server = call.server;
    // Most runs read no source, and need not touch the budget.
    let share = LazyCell::new(|| server.loads_share());
    for (db, name) in reads {
        let Some(source) = routes.source_of(db, name) else { continue };
        let key = store.key(source.space(), name);
        let stamp = store.stamp(&key);
        let in_memory = match &mut call.held {
            Some(held) => source.peek_answer(held, &key),
            None => source.peek_answer(&mut store.lock(&[key], call.now), &key),
        };
        if let Some(answer) = in_memory {
            values.insert(place_of(&key), answer, stamp);
            if values.copied_bytes > *share {
                return Ok(PreloadedValues::refused());
            }
        } else if !values.has_current(&key, stamp) {
            values.forget(&key);
            missing.push((db, name.to_vec()));
        }
    }
    if missing.is_empty() || values.load_rounds == MOST_LOAD_ROUNDS {
        values.charge = None;
        return Ok(values);
    }
    values.load_rounds += 1;
    values.update_charge(store.budget());
    Err(load(values, missing))
}

fn load(mut values: PreloadedValues, missing: Vec<(usize, Vec<u8>)>) -> Wait {
    Wait::until(move |server, _| {
        let shield = &server.shield;
        let routes = shield.routes();
        let mut loads = Loads::default();
        let mut waiters = Vec::new();
        for (db, name) in missing {
            let Some(source) = routes.source_of(db, &name) else { continue };
            let key = shield.store().key(source.space(), &name);
            let stamp = shield.store().stamp(&key);
            if let Some(waiter) = loads.begin(source, &key) {
                waiters.push((place_of(&key), stamp, waiter));
            }
        }
        let share = server.loads_share();
        let budget = Arc::clone(server.budget());
        Box::pin(async move {
            let mut held = values.copied_bytes;
            for (place, stamp, waiter) in waiters {
                if held > share {
                    values = PreloadedValues::refused();
                    break;
                }
                waiter.wait().await;
                let answer = waiter.answer();
                held += answer.iter().flatten().map(Bytes::len).sum::<usize>();
                values.insert(place, answer, stamp);
                values.update_charge(&budget);
            }
            Resume::Preloaded(Box::new(values))
        })
    })
}
