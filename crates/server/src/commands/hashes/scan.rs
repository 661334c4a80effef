//! What HSCAN, SSCAN and ZSCAN share, and HRANDFIELD, SRANDMEMBER and ZRANDMEMBER.

use std::collections::HashSet;
use std::iter::repeat_with;
use std::ops::Range;

use tidewall_glob::Glob;
use tidewall_resp::Output;

use crate::exec::call::{integer, word};
use crate::exec::fail::{Fail, SYNTAX};

/// COUNT is a hint. Past this, one call would hold its lock and its list too long.
const MOST_SCANNED: i64 = 100_000;
/// The largest negative count. Unlike a positive one, it is not bounded by the size of the collection.
const MOST_REPEATED: usize = 1 << 20;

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
    pub(crate) fn parse(args: &[&'a [u8]], takes_novalues: bool) -> Result<Self, Fail> {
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
                b"novalues" if takes_novalues => options.with_values = false,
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

/// How many members to choose at random.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    count: usize,
    may_repeat: bool,
    pub with_values: bool,
}

impl Draw {
    pub(crate) fn parse(count: &[u8]) -> Result<Self, Fail> {
        match integer(count)? {
            i64::MIN => Err(Fail::fixed(
                "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807",
            )),
            count => {
                Ok(Self { count: count.unsigned_abs() as usize, may_repeat: count < 0, with_values: false })
            }
        }
    }

    /// For a count that the word `option`, such as WITHVALUES, may follow in `rest`.
    pub(crate) fn parse_with(count: &[u8], rest: &[&[u8]], option: &str) -> Result<Self, Fail> {
        let draw = Self::parse(count)?;
        match rest {
            [] => Ok(draw),
            [given] if given.eq_ignore_ascii_case(option.as_bytes()) => {
                match draw.count as u64 > u64::MAX / 4 {
                    true => Err(Fail::fixed("ERR value is out of range")),
                    false => Ok(Self { with_values: true, ..draw }),
                }
            }
            _ => Err(SYNTAX),
        }
    }

    /// Chooses among `len` positions. Gives how many it chose, and which.
    pub(crate) fn positions(self, len: usize) -> Result<(usize, Box<dyn Iterator<Item = usize>>), Fail> {
        let any = repeat_with(move || fastrand::usize(..len));
        if self.may_repeat && len > 0 {
            if self.count > MOST_REPEATED {
                return Err(Fail::new(format!(
                    "ERR value is out of range, a count below -{MOST_REPEATED} is refused"
                )));
            }
            return Ok((self.count, Box::new(any.take(self.count))));
        }
        let count = self.count.min(len);
        if count < len / 32 {
            let mut chosen = HashSet::with_capacity(count);
            return Ok((count, Box::new(any.filter(move |&position| chosen.insert(position)).take(count))));
        }
        // Knuth's selection sampling takes a step for each position, but no memory.
        let mut wanted = count;
        let chosen = (0..len).filter(move |position| {
            let is_chosen = fastrand::usize(..len - position) < wanted;
            wanted -= usize::from(is_chosen);
            is_chosen
        });
        Ok((count, Box::new(chosen.take(count))))
    }
}
