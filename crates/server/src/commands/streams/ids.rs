//! IDs as clients write them.

use tidewall_types::stream::Id;

use crate::exec::fail::Fail;

pub(super) const INVALID_ID: Fail = Fail::fixed("ERR Invalid stream ID specified as stream command argument");
const LONGEST_ID: usize = 127;

/// Unlike other integers, it may begin with spaces, a plus sign or zeros.
#[inline]
pub(super) fn part(text: &[u8]) -> Result<u64, Fail> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|digits| digits.parse().ok()).ok_or(INVALID_ID)
}

#[inline]
fn with_default_seq(text: &[u8], seq: u64) -> Result<Id, Fail> {
    if text.len() > LONGEST_ID {
        return Err(INVALID_ID);
    }
    match text.iter().position(|&byte| byte == b'-') {
        Some(dash) => Ok(Id { ms: part(&text[..dash])?, seq: part(&text[dash + 1..])? }),
        None => Ok(Id { ms: part(text)?, seq }),
    }
}

/// `ms-seq`, or `ms` for the first ID of that time.
#[inline]
pub(super) fn exact(text: &[u8]) -> Result<Id, Fail> {
    with_default_seq(text, 0)
}

/// Checks them all, so that a command acts on all or on none.
pub(super) fn all_exact<'a>(texts: &'a [&[u8]]) -> Result<impl Iterator<Item = Id> + 'a, Fail> {
    texts.iter().try_for_each(|text| exact(text).map(drop))?;
    Ok(texts.iter().filter_map(|text| exact(text).ok()))
}

/// Also takes `-` and `+`, for the least and the greatest.
pub(super) fn bound(text: &[u8], seq: u64) -> Result<Id, Fail> {
    match text {
        b"-" => Ok(Id::MIN),
        b"+" => Ok(Id::MAX),
        _ => with_default_seq(text, seq),
    }
}

/// The first ID of a range. After `(` the one that is written is left out.
pub(super) fn start(text: &[u8]) -> Result<Id, Fail> {
    match text {
        [b'(', id @ ..] => exact(id)?.next().ok_or(Fail::fixed("ERR invalid start ID for the interval")),
        _ => bound(text, 0),
    }
}

/// The last ID of a range.
pub(super) fn end(text: &[u8]) -> Result<Id, Fail> {
    match text {
        [b'(', id @ ..] => with_default_seq(id, u64::MAX)?
            .previous()
            .ok_or(Fail::fixed("ERR invalid end ID for the interval")),
        _ => bound(text, u64::MAX),
    }
}
