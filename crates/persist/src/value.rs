//! Between the store's values and RDB's, for snapshots and for DUMP and RESTORE alike.

pub(crate) mod stream;

use std::io::{self, Read, Write};

use tidewall_rdb::{self as rdb, Error, ModuleId, ValueWriter};
use tidewall_store::bloom::Filter;
use tidewall_store::{Collection, Entry, Key, Kind, Locked, OutOfMemory, Value};
use tidewall_types::hash::{Hash, HashView, LATEST_DEADLINE};
use tidewall_types::list::List;
use tidewall_types::set::Set;
use tidewall_types::sorted_set::SortedSet;
use tidewall_types::stream::Stream;

use crate::filter::{self, FilterBuilder};
use crate::redisbloom;

/// One of Tidewall's own Bloom filters in a payload is a value of the module type `TideBloom`, version 1.
const FILTER: ModuleId = ModuleId(0x4e27_5e06_5a28_9801);

pub fn encode(entry: Entry, out: ValueWriter<impl Write>) -> io::Result<()> {
    fn view<C: Collection>(entry: Entry<'_>) -> C::View<'_> {
        entry.view::<C>().expect("its kind is its type")
    }
    match entry.value() {
        Value::Text(text) => out.text(&text.read()),
        Value::Filter(filter) => match filter.export() {
            Some((chain, layers)) => redisbloom::write(out, chain, layers),
            None => out.module(FILTER, filter::pieces(filter)),
        },
        Value::Collection(Kind::List) => out.list(view::<List>(entry).len(), view::<List>(entry).iter()),
        Value::Collection(Kind::Set) => out.set(view::<Set>(entry).len(), view::<Set>(entry).iter()),
        Value::Collection(Kind::Hash) => {
            let write = |hash: HashView| match hash.has_deadlines() {
                true => out.timed_hash(hash.with_deadlines()),
                false => out.hash(hash.len(), hash.iter()),
            };
            entry.with_view::<Hash, _>(write).expect("its kind is its type")
        }
        Value::Collection(Kind::SortedSet) => {
            out.sorted_set(view::<SortedSet>(entry).len(), view::<SortedSet>(entry).iter())
        }
        Value::Collection(Kind::Stream) => stream::encode(view::<Stream>(entry), out),
    }
}

/// A value that has been read whole and found valid, and is not stored yet.
pub enum Decoded {
    Text(Vec<u8>),
    List(List),
    Set(Set),
    Hash(Hash),
    SortedSet(SortedSet),
    Stream(Stream),
    Filter(Filter),
    /// It was skipped.
    Unsupported(rdb::Kind),
}

impl Decoded {
    /// Gives up as soon as the value takes more than `room`.
    pub fn read(value: rdb::Value<impl Read>, room: usize) -> Result<Self, Error> {
        let check_room = |memory: usize| if memory > room { Err(Error::TooLarge) } else { Ok(()) };
        let check = |is_new: bool, memory: usize| {
            if !is_new {
                return Err(Error::Damaged("a field or a member is repeated"));
            }
            check_room(memory)
        };
        match value.kind() {
            rdb::Kind::Text => value.text().map(Self::Text),
            rdb::Kind::List => {
                let mut list = List::default();
                value.items(|item| {
                    list.push_back(item);
                    check_room(list.memory())
                })?;
                Ok(Self::List(list))
            }
            rdb::Kind::Set => {
                let mut set = Set::default();
                value.items(|member| check(set.insert(member), set.memory()))?;
                Ok(Self::Set(set))
            }
            rdb::Kind::Hash => {
                let mut hash = Hash::default();
                value.pairs(|field, text| check(hash.insert(field, text), hash.memory()))?;
                Ok(Self::Hash(hash))
            }
            rdb::Kind::HashWithDeadlines => {
                let mut hash = Hash::default();
                value.timed_pairs(|field, text, deadline| {
                    // Valkey allows later ones, which Redis would refuse to load from us.
                    let deadline = deadline.map(|deadline| deadline.min(LATEST_DEADLINE));
                    check(hash.insert_until(field, text, deadline), hash.memory())
                })?;
                Ok(Self::Hash(hash))
            }
            rdb::Kind::SortedSet => {
                let mut set = SortedSet::default();
                value.scores(|member, score| check(set.insert(member, score).is_none(), set.memory()))?;
                Ok(Self::SortedSet(set))
            }
            rdb::Kind::Stream => stream::decode(value, room),
            rdb::Kind::Module(FILTER) => read_filter(value, room).map(Self::Filter),
            rdb::Kind::Module(id) if redisbloom::is_filter(id) => {
                redisbloom::read(id, value.module_fields(), room).map(Self::Filter)
            }
            other => value.skip().map(|()| Self::Unsupported(other)),
        }
    }

    /// Whether [`read`](Self::read) makes a value of this kind, and does not skip it.
    pub(crate) fn supports(kind: rdb::Kind) -> bool {
        match kind {
            rdb::Kind::Module(id) => id == FILTER || redisbloom::is_filter(id),
            other => other != rdb::Kind::Array,
        }
    }

    pub fn is_empty_collection(&self) -> bool {
        match self {
            Self::List(list) => Collection::is_empty(list),
            Self::Set(set) => Collection::is_empty(set),
            Self::Hash(hash) => Collection::is_empty(hash),
            Self::SortedSet(set) => Collection::is_empty(set),
            Self::Text(_) | Self::Stream(_) | Self::Filter(_) | Self::Unsupported(_) => false,
        }
    }

    /// Stores it in place of whatever the key held, or else changes nothing.
    pub fn store(self, locked: &mut Locked, key: &Key, deadline: Option<u64>) -> Result<(), OutOfMemory> {
        match self {
            Self::Text(text) => locked.put(key, &text, deadline),
            Self::List(list) => locked.put_collection(key, list, deadline),
            Self::Set(set) => locked.put_collection(key, set, deadline),
            Self::Hash(hash) => locked.put_collection(key, hash, deadline),
            Self::SortedSet(set) => locked.put_collection(key, set, deadline),
            Self::Stream(stream) => locked.put_collection(key, stream, deadline),
            Self::Filter(filter) => locked.put_built_filter(key, filter, deadline),
            Self::Unsupported(_) => Ok(()),
        }
    }
}

fn read_filter(value: rdb::Value<impl Read>, room: usize) -> Result<Filter, Error> {
    let remaining = value.remaining();
    let mut builder = None;
    value.module_strings(|piece| match &mut builder {
        None => FilterBuilder::begin(piece, room, remaining).map(|begun| builder = Some(begun)),
        Some(builder) => builder.add(piece),
    })?;
    builder.ok_or(filter::INCOMPLETE)?.finish()
}
