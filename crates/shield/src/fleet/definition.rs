//! The part of a source's fingerprint that comes from its declaration, and follows its TTLs through reloads.
//!
//! Nodes with different TTLs keep separate records. After a reload, those under the old TTLs are as good as ever, since
//! an invalidation removes them all. So they are read for as long as they may last, and cut to the new TTLs.

use std::time::Duration;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{self, Entry};
use crate::api::SourceOptions;
use crate::runtime::millis;

/// What of a declaration a reload cannot change in place.
pub(super) struct Shape {
    pub gives_hashes: bool,
    /// That of the options or the loader.
    pub fingerprint: u64,
    pub name: String,
    pub pattern: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ttls {
    pub value: Option<Duration>,
    null: Duration,
}

pub(super) struct Definition {
    shape: Shape,
    pub ttls: Ttls,
    pub digest: u64,
    pub former: Option<Former>,
}

/// The definition before the TTLs last changed.
#[derive(Clone, Copy)]
pub(super) struct Former {
    pub digest: u64,
    pub records_end_at: Instant,
}

impl Ttls {
    fn of(options: &SourceOptions) -> Self {
        Self { value: options.ttl, null: options.null_ttl }
    }

    /// Shortens an entry that was stored under other TTLs. A client's value has a deadline of its own.
    pub(super) fn cap(self, mut entry: Entry) -> Entry {
        if let Some(answer) = entry.answer.as_mut().filter(|answer| !answer.is_written) {
            let ttl = if answer.value.is_some() { self.value } else { Some(self.null) };
            let left = ttl.map(|ttl| millis(ttl).saturating_sub(answer.age));
            answer.fresh_for = answer.fresh_for.into_iter().chain(left).min();
        }
        entry
    }
}

impl Shape {
    fn digest_with(&self, ttls: Ttls) -> u64 {
        let mut bytes = vec![entry::VERSION, u8::from(self.gives_hashes)];
        for number in [self.fingerprint, ttls.value.map_or(u64::MAX, millis), millis(ttls.null)] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.extend(format!("{}\0{}", self.name, self.pattern).bytes());
        xxh3_64(&bytes)
    }
}

impl Definition {
    pub(super) fn new(shape: Shape, options: &SourceOptions) -> Self {
        let ttls = Ttls::of(options);
        Self { digest: shape.digest_with(ttls), shape, ttls, former: None }
    }

    pub(super) fn retune(&mut self, options: &SourceOptions) {
        let old = std::mem::replace(&mut self.ttls, Ttls::of(options));
        if old != self.ttls {
            let stay = entry::stay_of(old.value.map(|ttl| millis(ttl.max(old.null))));
            let records_end_at = Instant::now() + Duration::from_millis(stay);
            self.former = Some(Former { digest: self.digest, records_end_at });
            self.digest = self.shape.digest_with(self.ttls);
        }
    }
}
