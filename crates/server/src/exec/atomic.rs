//! Running several commands as one: the common ground of transactions and scripts.
//!
//! Nothing may wait while the store is held, so the source keys that will be read are loaded first, and
//! their answers are pinned for the run. Nothing may be evicted or refused halfway either, so memory is judged
//! once, and the run may then overdraw it.

use std::collections::HashMap;

use bytes::Bytes;
use smallvec::SmallVec;
use tidewall_resp::Output;
use tidewall_shield::{Loads, ReadError, Route, Waiter};
use tidewall_spec::{GROWS, WRITE};
use tidewall_store::{Charge, Key, OutOfMemory, Pressure, Purpose, SpaceId, Stamp};

use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::connection::{Connection, Resume};
use crate::exec::execute::execute;
use crate::exec::fail::{Done, Fail};
use crate::state::server::Server;

/// Keys that are invalidated as fast as they load must not hold a transaction back for ever.
const MOST_LOAD_ROUNDS: u8 = 5;

type Answer = Result<Option<Bytes>, ReadError>;
type Place = (SpaceId, Vec<u8>);

/// Answers for source keys, to use if memory has none.
#[derive(Default)]
pub(crate) struct Pinned {
    /// Each with its key's stamp from before it was read.
    answers: HashMap<Place, (Answer, Stamp)>,
    load_rounds: u8,
    /// Counts the answers while they wait for the others.
    charge: Option<Charge>,
}

fn place_of(key: &Key) -> Place {
    (key.space(), key.bytes().to_vec())
}

impl Pinned {
    pub(crate) fn get(&self, key: &Key) -> Option<&Answer> {
        self.answers.get(&place_of(key)).map(|(answer, _)| answer)
    }

    pub(crate) fn forget(&mut self, key: &Key) {
        self.answers.remove(&place_of(key));
    }

    pub(crate) fn clear(&mut self) {
        self.answers.clear();
    }

    /// A failure says nothing of the row, so no invalidation outdates it.
    fn has_current(&self, key: &Key, current: Stamp) -> bool {
        self.answers.get(&place_of(key)).is_some_and(|(answer, stamp)| answer.is_err() || *stamp == current)
    }
}

/// What some commands may do to the memory that cannot be evicted.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Writes {
    #[default]
    None,
    NeverGrow,
    /// A script, whose later commands are not known.
    MayGrow,
    Grow,
}

impl Writes {
    pub(crate) fn of(call: &Call) -> Self {
        let is_sources = |route: &Option<&Route>| route.and_then(Route::source).is_some();
        let are_evictable = !call.routes.is_empty() && call.routes.iter().all(is_sources);
        if !call.command.has(WRITE) {
            Self::None
        } else if call.command.has(GROWS) && !are_evictable {
            Self::Grow
        } else {
            Self::NeverGrow
        }
    }
}

/// How memory stood when the running transaction or script began.
#[derive(Clone, Copy, Default)]
pub(crate) struct Admission {
    pressure: Pressure,
    /// The bytes by which it may pass the limit.
    pub overdraft: usize,
    /// How many commands of the transaction may write, scripts included. It is 0 outside one.
    pub writers: usize,
    /// Its writes have been allowed, and must now all be made.
    is_granted: bool,
}

impl Admission {
    /// Judges the first writes. Once they are allowed, so are all others.
    pub(crate) fn admit(&mut self, writes: Writes) -> Result<(), OutOfMemory> {
        let is_refused = match writes {
            Writes::None => return Ok(()),
            Writes::NeverGrow => false,
            Writes::MayGrow => self.pressure >= Pressure::Overdrawn,
            Writes::Grow => self.pressure >= Pressure::Full,
        };
        if is_refused && !self.is_granted {
            return Err(OutOfMemory);
        }
        self.is_granted = true;
        Ok(())
    }
}

/// Runs `body` with the store to itself, and its time standing still. `reads` are the databases and names of
/// keys that it may read. If some must be loaded first, the command is suspended and runs again.
pub(crate) fn atomically<'k, 's>(
    call: &mut Call<'_, 's>,
    reads: impl IntoIterator<Item = (usize, &'k [u8])>,
    body: impl FnOnce(&mut Call<'_, 's>) -> Done,
) -> Done {
    if call.connection.is_atomic() {
        return body(call);
    }
    let shield = &call.server.shield;
    let _exclusive = shield.store().exclusively();
    call.now = shield.now();
    shield.catch_up(call.now);
    let pinned = pin(call, reads)?;
    let overdraft = shield.store().overdraft(call.now);
    call.connection.admission = Admission {
        pressure: overdraft.pressure(),
        overdraft: overdraft.bytes(),
        writers: 0,
        is_granted: false,
    };
    call.connection.pinned = Some(pinned);
    let done = body(call);
    call.connection.pinned = None;
    done
}

/// Gives an answer for each source key, or suspends the command for the loads that are needed. The caller owns the
/// store, so no invalidation can come between this and the run.
fn pin<'k>(call: &mut Call, reads: impl IntoIterator<Item = (usize, &'k [u8])>) -> Result<Pinned, Fail> {
    let shield = &call.server.shield;
    let store = shield.store();
    let mut pinned = call.connection.preloaded.take().map_or_else(Pinned::default, |pinned| *pinned);
    let mut loads = Loads::default();
    let mut waiters: Vec<(Place, Stamp, Waiter)> = Vec::new();
    let mut must_look_again = false;
    for (db, name) in reads {
        let Some(source) = shield.route(db, name).and_then(Route::source) else { continue };
        let key = store.key(source.space(), name);
        let stamp = store.stamp(&key);
        let in_memory = source.peek_answer(&mut store.lock(&[key], call.now), &key);
        if let Some(answer) = in_memory {
            pinned.answers.insert(place_of(&key), (answer, stamp));
        } else if !pinned.has_current(&key, stamp) {
            pinned.forget(&key);
            if pinned.load_rounds < MOST_LOAD_ROUNDS {
                must_look_again = true;
                waiters.extend(loads.begin(source, &key).map(|waiter| (place_of(&key), stamp, waiter)));
            }
        }
    }
    if !must_look_again {
        pinned.charge = None;
        return Ok(pinned);
    }
    pinned.load_rounds += 1;
    // Long values are shared with the store, and counted there.
    let copied = |(answer, _): &(Answer, Stamp)| match answer {
        Ok(Some(value)) if value.is_unique() => value.len(),
        _ => 0,
    };
    let bytes = pinned.answers.values().map(copied).sum();
    pinned.charge = Some(store.budget().charge(Purpose::Clients, bytes));
    Err(call.connection.suspend(async move {
        for (place, stamp, waiter) in waiters {
            waiter.wait().await;
            pinned.answers.insert(place, (waiter.answer(), stamp));
        }
        Resume::Preloaded(Box::new(pinned))
    }))
}

/// Runs one command from within [`atomically`], with all of its checks, and writes its reply or error.
pub(crate) fn run_nested<'s>(
    (server, connection, now): (&'s Server, &mut Connection<'s>, u64),
    command: &'static Command,
    args: &[&[u8]],
    out: &mut Output,
) {
    with_call((server, connection, now), command, args, out, |call| execute(call, true));
    // A read that was refused as too large must not pass for the enclosing reply being so.
    out.begin_reply(usize::MAX);
}

/// Makes a call of arguments that did not come from the connection's input.
pub(crate) fn with_call<'s, T>(
    (server, connection, now): (&'s Server, &mut Connection<'s>, u64),
    command: &'static Command,
    args: &[&[u8]],
    out: &mut Output,
    act: impl FnOnce(&mut Call<'_, 's>) -> T,
) -> T {
    let routes_version = server.shield.routes_version();
    let mut keys = SmallVec::<[Key; 4]>::new();
    let mut routes = SmallVec::<[_; 4]>::new();
    if command.accepts(args.len()) {
        for position in command.key_positions(args) {
            let (key, route) = connection.locate(server, args[position]);
            keys.push(key);
            routes.push(route);
        }
    }
    let keys = &keys;
    let routes = &routes;
    act(&mut Call { command, args, keys, routes, routes_version, pins: &[], out, server, connection, now })
}
