//! What HRANDFIELD, SRANDMEMBER and ZRANDMEMBER share.

use std::collections::HashSet;
use std::iter::repeat_with;

use crate::exec::call::integer;
use crate::exec::fail::{Fail, SYNTAX};

/// The largest negative count. Unlike a positive one, it is not bounded by the size of the collection.
const MOST_REPEATED: usize = 1 << 20;

/// How many members to choose at random.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    count: usize,
    may_repeat: bool,
    pub with_values: bool,
}

impl Sample {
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
        let sample = Self::parse(count)?;
        match rest {
            [] => Ok(sample),
            [given] if given.eq_ignore_ascii_case(option.as_bytes()) => {
                match sample.count as u64 > u64::MAX / 4 {
                    true => Err(Fail::fixed("ERR value is out of range")),
                    false => Ok(Self { with_values: true, ..sample }),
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
