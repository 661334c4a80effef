//! What a write does to whole keys. A node reads this from a request that it forwards, to keep leases right.

use tidewall_resp::parse_integer;

use crate::{Args, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Other,
    Deletes,
    /// As `Deletes`, unless a condition follows the key.
    DeletesUnlessConditional,
    /// The argument after the key is a time from now.
    ExpiresIn,
    /// The argument after the key is a Unix time in seconds.
    ExpiresAtSecond,
    /// The argument after the key is a Unix time in milliseconds.
    ExpiresAtMilli,
    /// Options follow the key, and one may give a TTL.
    ExpiresByOption,
    /// A string follows each key.
    Stores,
    /// As `Stores`, if the keys are free.
    StoresIfFree,
    /// A time from now and a string follow the key.
    StoresWithTtl,
    /// A string follows each key, and options follow the last string.
    StoresWithOptions,
}

/// Where a request gives its key a TTL.
#[derive(Debug, PartialEq)]
pub struct TtlArgument {
    /// The position of the number.
    pub time: usize,
    /// The position of the word that gives its unit: an option, or the command's name.
    pub unit: usize,
}

impl Spec {
    /// Whether the request deletes its keys, if it is run at `now` in Unix milliseconds.
    pub fn deletes(&self, args: Args, now: u64) -> bool {
        let is_due = |limit: u64| parse_integer(args[2]).is_some_and(|time| time <= limit as i64);
        match self.effect {
            Effect::Deletes => true,
            Effect::DeletesUnlessConditional => args.len() == 2,
            Effect::ExpiresIn => is_due(0),
            Effect::ExpiresAtSecond => is_due(now / 1000),
            Effect::ExpiresAtMilli => is_due(now),
            _ => false,
        }
    }

    /// Gives nothing for a request with no TTL, or with more than one.
    pub fn ttl_argument(&self, args: Args) -> Option<TtlArgument> {
        if let Effect::ExpiresIn | Effect::ExpiresAtSecond | Effect::ExpiresAtMilli | Effect::StoresWithTtl =
            self.effect
        {
            return Some(TtlArgument { time: 2, unit: 0 });
        }
        let mut units =
            self.options(args, &["ex", "px", "exat", "pxat"]).filter(|unit| unit + 1 < args.len());
        let unit = units.next()?;
        units.next().is_none().then_some(TtlArgument { time: unit + 1, unit })
    }

    /// Whether the request stores a string only where the key is free, which is how locks are taken.
    pub fn stores_if_free(&self, args: Args) -> bool {
        match self.effect {
            Effect::StoresIfFree => true,
            Effect::StoresWithOptions => self.options(args, &["nx"]).next().is_some(),
            _ => false,
        }
    }

    /// The string that the request would give `key` if that had no value.
    pub fn stored_text<'a>(&self, args: &[&'a [u8]], key: &[u8]) -> Option<&'a [u8]> {
        if !self.accepts(args.len()) {
            return None;
        }
        let distance = match self.effect {
            _ if self.options(args, &["xx", "ifeq", "ifdeq"]).next().is_some() => return None,
            Effect::Stores | Effect::StoresIfFree | Effect::StoresWithOptions => 1,
            Effect::StoresWithTtl => 2,
            _ => return None,
        };
        let position = self.key_positions(args).filter(|&position| args[position] == key).last()?;
        args.get(position + distance).copied()
    }

    /// The positions of the options that have one of these names.
    fn options(&self, args: Args, names: &[&str]) -> impl Iterator<Item = usize> {
        let first = match self.effect {
            Effect::ExpiresByOption => Some(2),
            Effect::StoresWithOptions => self.key_positions(args).last().map(|key| key + 2),
            _ => None,
        };
        // What a value is compared with may be any word.
        let next = move |&position: &usize| {
            let compares = is_one_of(args.get(position)?, &["ifeq", "ifne", "ifdeq", "ifdne"]);
            Some(position + 1 + usize::from(compares))
        };
        std::iter::successors(first, next)
            .filter(move |&position| args.get(position).is_some_and(|option| is_one_of(option, names)))
    }
}

fn is_one_of(option: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| option.eq_ignore_ascii_case(name.as_bytes()))
}
