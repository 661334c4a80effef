//! What a load leaves in the shared tier, and its bytes.
//!
//! An entry holds no time of day. It holds the TTL that its record was stored with, and the TTL that is left
//! tells a reader how long ago that was.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::generation::Token;
use crate::api::Record;
use crate::runtime::{CENTURY, millis};

pub(super) const VERSION: u8 = 1;
/// A longer value is not shared, since moving it would hold up the link.
pub(super) const LONGEST_VALUE: usize = 16 << 20;
const LONGEST_CAUSE: usize = 400;
/// The bytes before the cause.
const HEADER: usize = 60;
/// Even an answer that is never fresh stays this long, for the nodes that waited for it.
const LEAST_STAY_MS: u64 = 250;
/// An answer that is fresh for ever stays this long, so that past generations leave nothing behind.
const ENDLESS_STAY_MS: u64 = 24 * 3600 * 1000;

const HAS_VALUE: u8 = 1;
const IS_ABSENT: u8 = 2;
const IS_PROVISIONAL: u8 = 4;
const FAILED_ALONE: u8 = 8;
const IS_WRITTEN: u8 = 16;

/// An entry is read only by those who have the same stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub fingerprint: u64,
    pub generation: Token,
}

/// A refresh that fails leaves both an answer and a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry {
    pub answer: Option<Answer>,
    pub failure: Option<Failure>,
}

/// Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Answer {
    /// `None` if the key is absent.
    pub value: Option<Bytes>,
    /// `None` is for ever.
    pub fresh_for: Option<u64>,
    pub age: u64,
    /// Whether it was loaded while its key was settling.
    pub is_provisional: bool,
    /// Whether a client gave it, so that it may differ from the origin's.
    pub is_written: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub cause: Arc<str>,
    /// Whether the origin answered for other keys.
    pub is_alone: bool,
    pub remembered_for: u64,
}

/// How many milliseconds the tier keeps what is fresh for this many.
pub(super) fn stay_of(fresh_for: Option<u64>) -> u64 {
    fresh_for.unwrap_or(ENDLESS_STAY_MS).clamp(LEAST_STAY_MS, millis(CENTURY))
}

impl Answer {
    pub(super) fn new(value: Option<Bytes>, fresh_for: Option<u64>) -> Self {
        Self { value, fresh_for, age: 0, is_provisional: false, is_written: false }
    }

    pub(super) fn older_by(self, elapsed: u64) -> Self {
        let fresh_for = self.fresh_for.map(|left| left.saturating_sub(elapsed));
        Self { fresh_for, age: self.age.saturating_add(elapsed), ..self }
    }

    pub(super) fn into_record(self, stamp: Stamp) -> Record {
        Entry { answer: Some(self), failure: None }.to_record(stamp)
    }
}

impl Entry {
    pub(super) fn to_record(&self, stamp: Stamp) -> Record {
        let answer = self.answer.as_ref();
        let failure = self.failure.as_ref();
        let value = answer.and_then(|answer| answer.value.as_deref());
        let cause =
            failure.map_or("", |Failure { cause, .. }| &cause[..cause.floor_char_boundary(LONGEST_CAUSE)]);
        let fresh_for = answer.map_or(Some(0), |answer| answer.fresh_for);
        let remembered_for = failure.map_or(0, |failure| failure.remembered_for);
        let stay = stay_of(fresh_for).max(stay_of(Some(remembered_for)));
        let flags = [
            (HAS_VALUE, value.is_some()),
            (IS_ABSENT, answer.is_some() && value.is_none()),
            (IS_PROVISIONAL, answer.is_some_and(|answer| answer.is_provisional)),
            (FAILED_ALONE, failure.is_some_and(|failure| failure.is_alone)),
            (IS_WRITTEN, answer.is_some_and(|answer| answer.is_written)),
        ];

        let mut bytes = Vec::with_capacity(HEADER + cause.len() + value.map_or(0, <[u8]>::len) + 8);
        bytes.put_u8(VERSION);
        bytes.put_u8(flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum());
        bytes.put_u64_le(stamp.fingerprint);
        bytes.put_u128_le(stamp.generation.0);
        bytes.put_u64_le(stay);
        bytes.put_u64_le(fresh_for.unwrap_or(u64::MAX));
        bytes.put_u64_le(answer.map_or(0, |answer| answer.age));
        bytes.put_u64_le(remembered_for);
        bytes.put_u16_le(cause.len() as u16);
        bytes.put_slice(cause.as_bytes());
        bytes.put_slice(value.unwrap_or_default());
        bytes.put_u64_le(xxh3_64(&bytes));
        Record { bytes: bytes.into(), ttl: Duration::from_millis(stay) }
    }

    /// The entry as of when the tier gave it. Another version or stamp, or any damage, gives an empty one.
    pub(super) fn read(record: Option<&Record>, stamp: Stamp) -> Self {
        record.and_then(|record| Self::parse(record, stamp)).unwrap_or_default()
    }

    fn parse(record: &Record, stamp: Stamp) -> Option<Self> {
        let (mut rest, checksum) = record.bytes.split_last_chunk()?;
        if rest.len() < HEADER || rest[0] != VERSION || xxh3_64(rest) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let _version = rest.get_u8();
        let flags = rest.get_u8();
        if (Stamp { fingerprint: rest.get_u64_le(), generation: Token(rest.get_u128_le()) }) != stamp {
            return None;
        }
        let [stay, fresh_for, age, remembered_for] = std::array::from_fn(|_| rest.get_u64_le());
        let cause_len = rest.get_u16_le().into();
        let (cause, value) = rest.split_at_checked(cause_len)?;
        let elapsed = stay.saturating_sub(millis(record.ttl));

        let answer = (flags & (HAS_VALUE | IS_ABSENT) != 0).then(|| Answer {
            value: (flags & HAS_VALUE != 0).then(|| record.bytes.slice_ref(value)),
            fresh_for: (fresh_for != u64::MAX).then(|| fresh_for.min(millis(CENTURY))),
            age,
            is_provisional: flags & IS_PROVISIONAL != 0,
            is_written: flags & IS_WRITTEN != 0,
        });
        let failure = (remembered_for > elapsed).then(|| Failure {
            cause: String::from_utf8_lossy(cause).into(),
            is_alone: flags & FAILED_ALONE != 0,
            remembered_for: (remembered_for - elapsed).min(millis(CENTURY)),
        });
        Some(Self { answer: answer.map(|answer| answer.older_by(elapsed)), failure })
    }
}
