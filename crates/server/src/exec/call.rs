//! What a handler is given.

use std::borrow::Cow;

use arrayvec::ArrayVec;
use bytes::Bytes;
use tidewall_resp::{Output, parse_integer};
use tidewall_shield::internal::{Route, RouteTable, ValueRef};
use tidewall_shield::{LeaseSource, Source};
use tidewall_spec::LOADS;
use tidewall_store::{Collection, Contents, Entry, Key, Kind, Locked};

use crate::exec::command::Command;
use crate::exec::connection::Connection;
use crate::exec::fail::{Done, Fail, NOT_INTEGER, OUT_OF_MEMORY, WRONG_TYPE};
use crate::exec::pin::Pin;
use crate::state::events::Class;
use crate::state::server::Server;

pub(crate) struct Call<'a, 's> {
    pub command: &'static Command,
    /// The name comes first.
    pub args: &'a [&'a [u8]],
    pub keys: &'a [Key<'a>],
    /// For each key, the source whose pattern it matches.
    pub routes: &'a [Option<&'a Route>],
    /// The routes that the keys were matched with. They are known to be current only under a lock.
    pub route_table: &'a RouteTable,
    /// For each key, the answer that was loaded for this command. Empty if nothing was.
    pub pins: &'a [Pin],
    /// The locks of the transaction or the wake-up that it is part of, if that holds shards.
    pub held: Option<&'a mut Locked<'s>>,
    pub out: &'a mut Output,
    pub server: &'s Server,
    pub connection: &'a mut Connection<'s>,
    pub now: u64,
}

pub(crate) const NOT_LOADED: Fail = Fail::fixed(
    "ERR the key is not in memory, and cannot be loaded inside a transaction or script; declare it, and read it before deleting it",
);

enum Found<'a> {
    Stored(Entry<'a>),
    /// Text, or a packed collection of this kind.
    Loaded(&'a Bytes, Option<Kind>),
}

impl<'a> From<ValueRef<'a>> for Found<'a> {
    #[inline(always)]
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Stored(entry) => Self::Stored(entry),
            ValueRef::Empty(text) => Self::Loaded(text, None),
        }
    }
}

/// A string that a read found.
#[derive(Clone, Copy)]
pub(crate) enum Text<'a> {
    Stored(Entry<'a>, Contents<'a>),
    Loaded(&'a Bytes),
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub(crate) fn of(entry: Entry<'a>) -> Result<Self, Fail> {
        match entry.text_contents() {
            Some(text) => Ok(Self::Stored(entry, text)),
            None => Err(WRONG_TYPE),
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> Cow<'a, [u8]> {
        match self {
            Self::Stored(_, text) => text.read(),
            Self::Loaded(text) => Cow::Borrowed(text),
        }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Stored(_, text) => text.len(),
            Self::Loaded(text) => text.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn shared(self) -> Option<Bytes> {
        match self {
            Self::Stored(entry, _) => entry.shared_text(),
            Self::Loaded(text) => Some(text.clone()),
        }
    }

    #[inline(always)]
    pub(crate) fn reply(self, out: &mut Output) {
        match self {
            Self::Stored(entry, text) => match (entry.shared_text(), text.plain()) {
                (None, Some(plain)) => out.bulk(plain),
                (None, None) => reply_decoded(text, out),
                (Some(shared), _) => out.bulk_shared(shared),
            },
            Self::Loaded(text) => out.bulk_shared(text.clone()),
        }
    }
}

#[inline(never)]
fn reply_decoded(text: Contents, out: &mut Output) {
    out.bulk_with(text.len(), |buffer| text.append_to(buffer));
}

impl<'a, 's> Call<'a, 's> {
    /// The key's pin, unless the key has been invalidated since. The key must be locked.
    #[inline(always)]
    pub(crate) fn pin(&self, key: usize) -> Option<&'a Pin> {
        self.pins.get(key).filter(|pin| !pin.is_outdated(self.server.shield.store(), &self.keys[key]))
    }

    #[inline(always)]
    pub(crate) fn source(&self, key: usize) -> Option<&'a Source> {
        Some(self.routes[key]?.source()?)
    }

    #[inline(always)]
    pub(crate) fn lease_source(&self, key: usize) -> Option<&'a LeaseSource> {
        self.routes[key]?.lease_source()
    }

    /// Gives a key's string to `take`. A command that [`LOADS`] reads a source's key through.
    #[inline(always)]
    pub(crate) fn read<T>(
        &mut self,
        locked: &mut Locked,
        index: usize,
        take: impl FnOnce(Text, &mut Output) -> T,
    ) -> Result<Option<T>, Fail> {
        self.find(
            locked,
            index,
            #[inline(always)]
            |found, out| match found {
                Found::Stored(entry) => Ok(take(Text::of(entry)?, out)),
                Found::Loaded(text, None) => Ok(take(Text::Loaded(text), out)),
                Found::Loaded(..) => Err(WRONG_TYPE),
            },
        )
    }

    /// As [`read`](Self::read), for a collection.
    #[inline(always)]
    pub(crate) fn view<C: Collection, T>(
        &mut self,
        locked: &mut Locked,
        index: usize,
        take: impl FnOnce(C::View<'_>, &mut Output) -> T,
    ) -> Result<Option<T>, Fail> {
        self.find(
            locked,
            index,
            #[inline(always)]
            |found, out| match found {
                Found::Stored(entry) => Ok(entry.with_view::<C, _>(|view| take(view, out))?),
                Found::Loaded(packed, kind) if kind == Some(C::KIND) => Ok(take(C::view_packed(packed), out)),
                Found::Loaded(..) => Err(WRONG_TYPE),
            },
        )
    }

    #[inline(always)]
    fn find<T>(
        &mut self,
        locked: &mut Locked,
        index: usize,
        take: impl FnOnce(Found, &mut Output) -> Result<T, Fail>,
    ) -> Result<Option<T>, Fail> {
        let key = &self.keys[index];
        let source = self.source(index);
        let Some(source) = source.filter(|_| self.command.has(LOADS)) else {
            let Some(entry) = locked.read(key) else { return Ok(None) };
            return take(Found::Stored(entry), self.out).map(Some);
        };
        let pin = self.pin(index);
        let out = &mut *self.out;
        let answer = match (pin, &self.connection.atomic) {
            (Some(Pin::Answered(answer, _)), _) => answer,
            (Some(Pin::Refused), _) => return Err(Fail::fixed(OUT_OF_MEMORY)),
            (_, Some(run)) if run.values.is_refused() => return Err(Fail::fixed(OUT_OF_MEMORY)),
            (_, Some(run)) if source.needs_load(locked, key) => match run.values.get(key) {
                Some(answer) => answer,
                // Changes that have been heard since the run began count as coming after it.
                None => return take(Found::Stored(locked.read(key).ok_or(NOT_LOADED)?), out).map(Some),
            },
            _ => {
                return source
                    .read(
                        locked,
                        key,
                        #[inline(always)]
                        |value| take(value.into(), out),
                    )?
                    .transpose();
            }
        };
        let kind = source.gives_hashes().then_some(Kind::Hash);
        answer
            .as_ref()
            .map_err(Clone::clone)?
            .as_ref()
            .map(|value| take(Found::Loaded(value, kind), out))
            .transpose()
    }

    /// Changes a key's collection as [`Locked::edit`] does.
    #[inline(always)]
    pub(crate) fn edit<C: Collection, T>(
        &self,
        locked: &mut Locked,
        index: usize,
        growth: usize,
        edit: impl FnOnce(&mut C) -> (T, bool),
    ) -> Result<T, Fail> {
        Ok(locked.edit(&self.keys[index], growth, edit)?)
    }

    /// Stores a string. A source's key takes the source's TTL if none is given, and is announced to it.
    #[inline(always)]
    pub(crate) fn put(
        &mut self,
        locked: &mut Locked,
        index: usize,
        text: &[u8],
        deadline: Option<u64>,
    ) -> Done {
        let key = &self.keys[index];
        let Some(source) = self.source(index) else { return Ok(locked.put(key, text, deadline)?) };
        source.announce(locked, key);
        self.note_source_change(Some(key));
        let stored =
            locked.put(key, text, source.capped(deadline.or_else(|| source.deadline(self.now)), self.now));
        // The row has changed whether or not its new value fits.
        if stored.is_err() {
            locked.remove(key);
        }
        Ok(stored?)
    }

    /// Changes the first key's deadline, and says whether it has a value.
    pub(crate) fn set_deadline(&mut self, locked: &mut Locked, deadline: Option<u64>) -> Result<bool, Fail> {
        let key = &self.keys[0];
        let Some(source) = self.source(0) else { return Ok(locked.set_deadline(key, deadline)?) };
        let deadline = source.capped(deadline, self.now);
        if source.announce_deadline(locked, key, deadline) {
            self.note_change_for_fleet(Some(key));
        }
        Ok(locked.set_deadline(key, deadline)?)
    }

    /// Deletes a key, or invalidates a source's. Says whether it had a fresh value.
    pub(crate) fn remove(&mut self, locked: &mut Locked, index: usize) -> bool {
        let Some(route) = self.routes[index] else { return locked.remove(&self.keys[index]) };
        self.note_source_change(Some(&self.keys[index]));
        route.invalidate(locked, &self.keys[index])
    }

    /// Follows SET NX and its kin. On a source's key they store a value, and are no lock.
    pub(crate) fn note_lock(&mut self) {
        self.connection.has_locked |= matches!(self.routes.first(), Some(None));
    }

    fn note_change_for_fleet(&mut self, key: Option<&Key>) {
        let connection = &mut *self.connection;
        connection.has_changed_source = true;
        if let Some(key) = key.filter(|_| connection.relay.is_some()) {
            connection.changed_keys.extend(self.server.shield.digest_of(connection.db, key.bytes()));
        }
    }

    /// Follows every write to a source's key or, with `None`, to any number of them.
    pub(crate) fn note_source_change(&mut self, key: Option<&Key>) {
        self.note_change_for_fleet(key);
        if let Some(run) = &mut self.connection.atomic {
            match key {
                Some(key) => run.values.forget(key),
                None => run.values.clear(),
            }
        }
    }

    /// Whether the key is answered by this node. In a fleet, only those of sources with an origin are.
    #[inline]
    pub(crate) fn is_local(&self, key: usize) -> bool {
        self.connection.relay.is_none() || self.source(key).is_some()
    }

    /// Raises a keyspace notification for a key of the chosen database.
    #[inline(always)]
    pub(crate) fn notify(&self, class: Class, event: &str, key: &Key) {
        self.notify_in(self.connection.db, class, event, key);
    }

    #[inline(always)]
    pub(crate) fn notify_in(&self, db: usize, class: Class, event: &str, key: &Key) {
        self.server.observed.events.notify(db, class, event, key.bytes());
    }

    pub(crate) fn notify_of_miss(&self, key: &Key) {
        self.notify(Class::Miss, "keymiss", key);
    }

    pub(crate) fn integer(&self, index: usize) -> Result<i64, Fail> {
        integer(self.args[index])
    }
}

#[inline]
pub(crate) fn integer(text: &[u8]) -> Result<i64, Fail> {
    parse_integer(text).ok_or(NOT_INTEGER)
}

/// An option's name in lower case, to match on. One that is too long to be known is cut.
#[inline]
pub(crate) fn word(argument: &[u8]) -> ArrayVec<u8, 24> {
    argument.iter().take(24).map(u8::to_ascii_lowercase).collect()
}
