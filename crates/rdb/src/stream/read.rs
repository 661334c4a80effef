//! Reading a stream, a part at a time.

use std::io::Read;

use super::{
    DELETED, EntriesRead, PendingEntry, SHARES_NAMES, StreamConsumer, StreamCounters, StreamEntry, join,
    split,
};
use crate::codes::types::{STREAM_2, STREAM_3, STREAM_4, STREAM_5};
use crate::error::{Error, Result, ensure};
use crate::input::Input;
use crate::listpack::{Element, Listpack};

const MALFORMED: &str = "a node of a stream is malformed";

/// They come in the order of the variants, with each node's entries after it and each group's parts after it. Entries
/// are in the order of their IDs, and agree with the counters. What groups hold is for the caller to judge.
pub enum StreamPart<'a> {
    /// With the names that its entries may share.
    Node(Elements<'a>),
    Entry(StreamEntry<Elements<'a>>),
    Counters(StreamCounters),
    Group {
        name: &'a [u8],
        last_id: u128,
        entries_read: EntriesRead,
    },
    Pending(PendingEntry),
    Consumer(StreamConsumer<'a>),
    /// One of the group's pending entries is the last consumer's.
    Owned(u128),
    /// One of them is no consumer's, after XNACK.
    Released(u128),
    GroupEnd,
    /// An entry is remembered by its producer's ID for it, after XADD with IDMP.
    ProducerId,
}

/// Elements of a listpack that have been checked.
#[derive(Clone)]
pub struct Elements<'a> {
    listpack: Listpack<'a>,
    len: u64,
}

impl<'a> Elements<'a> {
    fn take_from(listpack: &mut Listpack<'a>, len: u64) -> Result<Self> {
        let elements = Self { listpack: listpack.clone(), len };
        (0..len).try_for_each(|_| listpack.next_element()?.map(drop).ok_or(Error::Damaged(MALFORMED)))?;
        Ok(elements)
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    fn next(&mut self) -> Option<Element<'a>> {
        self.len = self.len.checked_sub(1)?;
        self.listpack.next_element().ok()?
    }
}

type Each<'a> = &'a mut dyn FnMut(StreamPart) -> Result<()>;

pub(crate) fn read(input: &mut Input<impl Read>, code: u8, each: Each) -> Result<()> {
    let mut seen = Seen::default();
    let mut base = Vec::new();
    let mut listpack = Vec::new();
    input.repeat(|input| {
        input.string_into(&mut base)?;
        input.string_into(&mut listpack)?;
        let base = base.as_slice().try_into().map_err(|_| Error::Damaged(MALFORMED))?;
        node(u128::from_be_bytes(base), Listpack::open(&listpack)?, &mut seen, each)
    })?;
    let len = input.length()?;
    let mut counters =
        StreamCounters { len, last_id: id(input)?, first_id: seen.first_id, max_deleted_id: 0, added: len };
    if code >= STREAM_2 {
        counters.first_id = id(input)?;
        counters.max_deleted_id = id(input)?;
        counters.added = count(input)?;
    }
    ensure(len == seen.len, "a stream misstates its length")?;
    ensure(counters.last_id >= seen.last_id, "a stream has an entry after its last ID")?;
    each(StreamPart::Counters(counters))?;
    input.repeat(|input| group(input, code, each))?;
    if code >= STREAM_4 {
        // Two settings, each producer's IDs, and two statistics.
        input.skip_lengths(2)?;
        input.repeat(|producer| {
            producer.skip_strings(1)?;
            producer.repeat(|message| {
                message.skip_strings(1)?;
                message.skip_lengths(2)?;
                each(StreamPart::ProducerId)
            })
        })?;
        input.skip_lengths(2)?;
    }
    Ok(())
}

/// The entries so far.
#[derive(Default)]
struct Seen {
    len: u64,
    first_id: u128,
    last_id: u128,
}

fn node(base: u128, mut listpack: Listpack, seen: &mut Seen, each: Each) -> Result<()> {
    let integer = |element: Option<Element>| match element {
        Some(Element::Integer(number)) => Ok(number),
        _ => Err(Error::Damaged(MALFORMED)),
    };
    let length =
        |element: Option<Element>| u64::try_from(integer(element)?).map_err(|_| Error::Damaged(MALFORMED));
    let [base_ms, base_seq] = split(base);
    // Its counts of live and of deleted entries follow from the entries.
    length(listpack.next_element()?)?;
    length(listpack.next_element()?)?;
    let names = length(listpack.next_element()?)?;
    each(StreamPart::Node(Elements::take_from(&mut listpack, names)?))?;
    ensure(integer(listpack.next_element()?)? == 0, MALFORMED)?;
    while let flags @ Some(_) = listpack.next_element()? {
        let flags = integer(flags)?;
        let ms = base_ms.wrapping_add_signed(integer(listpack.next_element()?)?);
        let seq = base_seq.wrapping_add_signed(integer(listpack.next_element()?)?);
        let shares_names = flags & SHARES_NAMES != 0;
        let len = if shares_names { names } else { 2 * length(listpack.next_element()?)? };
        let elements = Elements::take_from(&mut listpack, len)?;
        ensure(length(listpack.next_element()?)? == len + if shares_names { 3 } else { 4 }, MALFORMED)?;
        if flags & DELETED == 0 {
            let id = join(ms, seq);
            ensure(id > seen.last_id, "a stream's IDs are out of order")?;
            *seen = Seen {
                len: seen.len + 1,
                first_id: if seen.len == 0 { id } else { seen.first_id },
                last_id: id,
            };
            each(StreamPart::Entry(StreamEntry { id, shares_names, elements }))?;
        }
    }
    Ok(())
}

fn group(input: &mut Input<impl Read>, code: u8, each: Each) -> Result<()> {
    let mut name = input.string()?;
    let last_id = id(input)?;
    let mut entries_read = EntriesRead::Unrecorded;
    if code >= STREAM_2 {
        entries_read = EntriesRead::Recorded(Some(input.length()?).filter(|read| read.cast_signed() >= 0));
    }
    each(StreamPart::Group { name: &name, last_id, entries_read })?;
    input.repeat(|input| {
        let id = raw_id(input)?;
        let delivered_at = time(input)?.unwrap_or(0);
        each(StreamPart::Pending(PendingEntry { id, delivered_at, deliveries: count(input)? }))
    })?;
    input.repeat(|input| {
        input.string_into(&mut name)?;
        let seen_at = time(input)?.unwrap_or(0);
        let active_at = if code >= STREAM_3 { time(input)? } else { Some(seen_at) };
        each(StreamPart::Consumer(StreamConsumer { name: &name, seen_at, active_at }))?;
        input.repeat(|input| each(StreamPart::Owned(raw_id(input)?)))
    })?;
    if code >= STREAM_5 {
        input.repeat(|input| each(StreamPart::Released(raw_id(input)?)))?;
    }
    each(StreamPart::GroupEnd)
}

fn id(input: &mut Input<impl Read>) -> Result<u128> {
    Ok(join(input.length()?, input.length()?))
}

fn raw_id(input: &mut Input<impl Read>) -> Result<u128> {
    input.array().map(u128::from_be_bytes)
}

/// Replies hold signed integers.
fn count(input: &mut Input<impl Read>) -> Result<u64> {
    Ok(input.length()?.min(i64::MAX as u64))
}

/// One that is negative stands for never.
fn time(input: &mut Input<impl Read>) -> Result<Option<u64>> {
    Ok(i64::from_le_bytes(input.array()?).try_into().ok())
}
