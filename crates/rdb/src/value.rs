//! A key's value in any of its encodings, given an element at a time.

use std::fmt;
use std::io::Read;

use crate::codes::types::*;
use crate::codes::{Dialect, ModuleId, fields};
use crate::compact::{Each, Layout, intset, listpack, ziplist, zipmap};
use crate::error::{Error, Result, ensure};
use crate::input::Input;
use crate::module::ModuleReader;
use crate::stream::{self, StreamPart};
use crate::{skip, timed_hash};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    List,
    Set,
    Hash,
    HashWithDeadlines,
    SortedSet,
    Stream,
    /// Only reading a stream shows that it is one of these two.
    StreamWithProducerIds,
    StreamWithReleasedEntries,
    Module(ModuleId),
    /// It can only be skipped.
    Array,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Text => "a string",
            Self::List => "a list",
            Self::Set => "a set",
            Self::Hash => "a hash",
            Self::SortedSet => "a sorted set",
            Self::Module(id) => match id.meaning() {
                Some(meaning) => meaning,
                None => return write!(out, "a value of the module type '{id}'"),
            },
            Self::Stream => "a stream",
            Self::StreamWithProducerIds => "a stream with the producers' IDs of XADD IDMP",
            Self::StreamWithReleasedEntries => "a stream with entries that XNACK released",
            Self::HashWithDeadlines => "a hash with field TTLs",
            Self::Array => "an array",
        })
    }
}

/// A value that has not been read yet. Call the method that suits its [kind](Self::kind), or
/// [`skip`](Self::skip). Duplicates and emptiness are for the caller to judge.
#[must_use = "what follows a value cannot be read before it"]
pub struct Value<'a, R> {
    input: &'a mut Input<R>,
    code: u8,
    kind: Kind,
}

impl<'a, R: Read> Value<'a, R> {
    /// Refuses a code that is not a type's.
    pub(crate) fn check_type(code: u8, dialect: Dialect) -> Result<()> {
        let last = if dialect == Dialect::Valkey { TIMED_HASH_1 } else { ARRAY };
        if matches!(code, STRING..=MODULE | HASH_ZIPMAP..) && code <= last {
            Ok(())
        } else {
            Err(Error::UnknownType(code))
        }
    }

    pub(crate) fn open(input: &'a mut Input<R>, code: u8) -> Result<Self> {
        Self::check_type(code, input.dialect)?;
        let kind = match code {
            STRING => Kind::Text,
            LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => Kind::List,
            SET | SET_INTSET | SET_LISTPACK => Kind::Set,
            HASH | HASH_ZIPMAP | HASH_ZIPLIST | HASH_LISTPACK => Kind::Hash,
            SORTED_SET | SORTED_SET_TEXT | SORTED_SET_ZIPLIST | SORTED_SET_LISTPACK => Kind::SortedSet,
            MODULE | MODULE_UNFRAMED => Kind::Module(ModuleId(input.length()?)),
            TIMED_HASH_1..=TIMED_HASH_LISTPACK_2 => Kind::HashWithDeadlines,
            ARRAY => Kind::Array,
            STREAM_1 | STREAM_2 | STREAM_3 | STREAM_4 | STREAM_5 => Kind::Stream,
            _ => return Err(Error::UnknownType(code)),
        };
        Ok(Self { input, code, kind })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The bytes of input from here to its end.
    pub fn remaining(&self) -> u64 {
        self.input.remaining
    }

    pub fn text(self) -> Result<Vec<u8>> {
        self.input.string()
    }

    /// The items of a list, or the members of a set.
    pub fn items(self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.flattened(&mut each)
    }

    /// The fields of a hash, with their values.
    pub fn pairs(self, mut each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut first = Vec::new();
        let mut is_second = false;
        self.flattened(&mut |item| {
            is_second = !is_second;
            if !is_second {
                return each(&first, item);
            }
            item.clone_into(&mut first);
            Ok(())
        })?;
        ensure(!is_second, "the last of some pairs lacks its second half")
    }

    /// The fields of a hash that has deadlines, with their values and those deadlines.
    pub fn timed_pairs(self, each: impl FnMut(&[u8], &[u8], Option<u64>) -> Result<()>) -> Result<()> {
        timed_hash::read(self.input, self.code, each)
    }

    /// The members of a sorted set, with scores that are never NaN.
    pub fn scores(self, mut each: impl FnMut(&[u8], f64) -> Result<()>) -> Result<()> {
        let mut checked = |member: &[u8], score: f64| {
            ensure(!score.is_nan(), "a score is not a number")?;
            each(member, score)
        };
        let code = self.code;
        let mut member = Vec::new();
        let mut digits = Vec::new();
        if !matches!(code, SORTED_SET | SORTED_SET_TEXT) {
            return self.pairs(|member, score| checked(member, parse_score(score)));
        }
        self.input.repeat(|input| {
            input.string_into(&mut member)?;
            if code == SORTED_SET {
                return checked(&member, f64::from_le_bytes(input.array()?));
            }
            let score = match input.byte()? {
                253 => f64::NAN,
                254 => f64::INFINITY,
                255 => f64::NEG_INFINITY,
                len => input.bytes_into(len.into(), &mut digits).map(|()| parse_score(&digits))?,
            };
            checked(&member, score)
        })
    }

    /// A stream, a part at a time.
    pub fn stream(self, mut each: impl FnMut(StreamPart) -> Result<()>) -> Result<()> {
        stream::read(self.input, self.code, &mut each)
    }

    pub fn module_fields(self) -> ModuleReader<'a, R> {
        ModuleReader(self.input)
    }

    /// The fields of a module's value that is made of strings alone.
    pub fn module_strings(self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut text = Vec::new();
        loop {
            match self.input.length()? {
                fields::END => return Ok(()),
                fields::STRING => self.input.string_into(&mut text).and_then(|()| each(&text))?,
                _ => return Err(Error::Damaged("a module's value has an unexpected field")),
            }
        }
    }

    pub fn skip(self) -> Result<()> {
        match self.kind {
            Kind::Text => self.input.skip_strings(1),
            Kind::List | Kind::Set | Kind::Hash => self.items(|_| Ok(())),
            Kind::SortedSet => self.scores(|_, _| Ok(())),
            Kind::Module(_) if self.code == MODULE_UNFRAMED => Err(Error::UnknownType(self.code)),
            Kind::Module(_) => skip::module_fields(self.input),
            Kind::Stream | Kind::StreamWithProducerIds | Kind::StreamWithReleasedEntries => {
                self.stream(|_| Ok(()))
            }
            Kind::HashWithDeadlines => self.timed_pairs(|_, _, _| Ok(())),
            Kind::Array => skip::array(self.input),
        }
    }

    /// Every string of a collection, in order.
    fn flattened(self, each: Each) -> Result<()> {
        let mut text = Vec::new();
        let mut read = |input: &mut Input<R>, layout: Layout| {
            input.string_into(&mut text)?;
            layout(&text, each)
        };
        let plain: Layout = |text, each| each(text);
        match self.code {
            LIST | SET => self.input.repeat(|input| read(input, plain)),
            HASH => self.input.repeat(|input| read(input, plain).and_then(|()| read(input, plain))),
            HASH_ZIPMAP => read(self.input, zipmap),
            SET_INTSET => read(self.input, intset),
            LIST_ZIPLIST | HASH_ZIPLIST | SORTED_SET_ZIPLIST => read(self.input, ziplist),
            SET_LISTPACK | HASH_LISTPACK | SORTED_SET_LISTPACK => read(self.input, listpack),
            LIST_OF_ZIPLISTS => self.input.repeat(|input| read(input, ziplist)),
            LIST_OF_LISTPACKS => self.input.repeat(|input| match input.length()? {
                1 => read(input, plain),
                2 => read(input, listpack),
                _ => Err(Error::Damaged("a list has a node of an unknown kind")),
            }),
            other => Err(Error::UnknownType(other)),
        }
    }
}

fn parse_score(digits: &[u8]) -> f64 {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(f64::NAN)
}
