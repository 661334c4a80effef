//! IDs and entries on the wire.

use tidewall_resp::{Mark, Output, Protocol};
use tidewall_store::{Key, OutOfMemory};
use tidewall_types::stream::{Entry, Id};

use crate::exec::call::Call;

#[inline]
pub(super) fn id(out: &mut Output, id: Id) {
    id.spell(|text| out.bulk(text));
}

#[inline]
pub(super) fn entry(out: &mut Output, entry: Entry) {
    out.array(2);
    id(out, entry.id);
    out.array(2 * entry.field_count());
    for (name, value) in entry.fields() {
        name.spell(|text| out.bulk(text));
        value.spell(|text| out.bulk(text));
    }
}

/// An array of what `write` makes of each item. Gives its length.
#[inline]
pub(super) fn array<T>(
    out: &mut Output,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Output, T),
) -> usize {
    let mark = out.mark();
    let len = items.map(|item| write(out, item)).count();
    out.insert(mark, |out| out.array(len));
    len
}

/// Begins one stream's part of the reply to XREAD or XREADGROUP. Its entries follow.
pub(super) fn begin_stream(out: &mut Output, key: &Key) {
    if out.protocol == Protocol::Resp2 {
        out.array(2);
    }
    out.bulk(key.bytes());
}

/// Makes one reply of the parts that were written since `mark`.
pub(super) fn end_streams(out: &mut Output, mark: Mark, streams: usize) {
    out.insert(mark, |out| match out.protocol {
        Protocol::Resp2 => out.array(streams),
        Protocol::Resp3 => out.map(streams),
    });
}

/// About what [`entry`] writes, or what stands for an entry that is gone.
#[inline]
pub(super) fn size(entry: Option<Entry>) -> usize {
    const FRAME: usize = 40;
    const FIELD_FRAME: usize = 16;
    FRAME + entry.map_or(0, |entry| entry.size() + FIELD_FRAME * entry.field_count())
}

/// A write cannot be run again once its reply is found too long, as a read is, so it asks first.
pub(super) fn check_size(call: &Call, bytes: usize) -> Result<(), OutOfMemory> {
    if bytes <= call.server.longest_reply() { Ok(()) } else { Err(OutOfMemory) }
}
