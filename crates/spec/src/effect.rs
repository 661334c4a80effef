//! What a write does to whole keys. A node reads this from a request that it forwards, to keep leases right.

use tidewall_resp::parse_integer;

use crate::{Args, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Other,
    Deletes,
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
    /// A string and options follow the key.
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
            Effect::ExpiresIn => is_due(0),
            Effect::ExpiresAtSecond => is_due(now / 1000),
            Effect::ExpiresAtMilli => is_due(now),
            _ => false,
        }
    }

    /// Gives nothing for a request with no TTL, or with more than one.
    pub fn ttl_argument(&self, args: Args) -> Option<TtlArgument> {
        let first_option = match self.effect {
            Effect::Other | Effect::Deletes | Effect::Stores | Effect::StoresIfFree => return None,
            Effect::ExpiresIn | Effect::ExpiresAtSecond | Effect::ExpiresAtMilli | Effect::StoresWithTtl => {
                return Some(TtlArgument { time: 2, unit: 0 });
            }
            Effect::ExpiresByOption => 2,
            Effect::StoresWithOptions => 3,
        };
        let is_unit = |&position: &usize| {
            ["ex", "px", "exat", "pxat"]
                .iter()
                .any(|unit| args[position].eq_ignore_ascii_case(unit.as_bytes()))
        };
        let mut units = (first_option..args.len() - 1).filter(is_unit);
        let unit = units.next()?;
        units.next().is_none().then_some(TtlArgument { time: unit + 1, unit })
    }

    /// Whether the request stores a string only where the key is free, which is how locks are taken.
    pub fn stores_if_free(&self, args: Args) -> bool {
        match self.effect {
            Effect::StoresIfFree => true,
            Effect::StoresWithOptions => args[3..].iter().any(|option| option.eq_ignore_ascii_case(b"nx")),
            _ => false,
        }
    }

    /// The string that the request would give `key` if that had no value.
    pub fn stored_text<'a>(&self, args: &[&'a [u8]], key: &[u8]) -> Option<&'a [u8]> {
        if !self.accepts(args.len()) {
            return None;
        }
        let distance = match self.effect {
            Effect::StoresWithOptions
                if args[3..].iter().any(|option| option.eq_ignore_ascii_case(b"xx")) =>
            {
                return None;
            }
            Effect::Stores | Effect::StoresIfFree | Effect::StoresWithOptions => 1,
            Effect::StoresWithTtl => 2,
            _ => return None,
        };
        let position = self.key_positions(args).filter(|&position| args[position] == key).last()?;
        args.get(position + distance).copied()
    }
}
