//! What SCAN, HSCAN, SSCAN and ZSCAN share.

use std::ops::Range;

use tidewall_glob::Glob;
use tidewall_resp::Output;
use tidewall_store::Kind;

use crate::exec::call::{integer, word};
use crate::exec::fail::{Fail, SYNTAX};

/// COUNT is a hint. Past this, one call would hold its lock and its list too long.
pub(crate) const MOST_SCANNED: i64 = 100_000;

pub(crate) fn cursor(text: &[u8]) -> Result<u64, Fail> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Fail::fixed("ERR invalid cursor"))
}

/// What follows a scan's cursor. Redis looks at it only if the key exists.
pub(crate) struct Options<'a> {
    pattern: Option<Glob<'a>>,
    pub count: usize,
    pub with_values: bool,
}

impl<'a> Options<'a> {
    pub(crate) fn parse(args: &[&'a [u8]], kind: Kind) -> Result<Self, Fail> {
        let mut options = Self { pattern: None, count: 10, with_values: true };
        let mut args = args.iter();
        while let Some(name) = args.next() {
            match word(name).as_slice() {
                b"match" => {
                    options.pattern = Some(Glob::new(args.next().ok_or(SYNTAX)?).map_err(Fail::fixed)?)
                }
                b"count" => match integer(args.next().ok_or(SYNTAX)?)? {
                    ..=0 => return Err(SYNTAX),
                    count => options.count = count.min(MOST_SCANNED) as usize,
                },
                b"novalues" if kind == Kind::Hash => options.with_values = false,
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }

    pub(crate) fn matches(&self, member: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(member))
    }

    /// The positions to visit, whose start is the next cursor. A scan goes downwards, so it misses no member
    /// whose position never rises. A packed collection is given whole.
    pub(crate) fn positions(&self, cursor: u64, len: usize, is_packed: bool) -> Range<usize> {
        let end = if cursor == 0 { len } else { cursor.min(len as u64) as usize };
        if is_packed { 0..len } else { end.saturating_sub(self.count)..end }
    }
}

/// Begins a scan's reply, which `items` strings must follow.
pub(crate) fn begin_reply(out: &mut Output, cursor: impl itoa::Integer, items: usize) {
    out.array(2);
    out.bulk(itoa::Buffer::new().format(cursor));
    out.array(items);
}
