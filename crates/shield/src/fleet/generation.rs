//! A source's generation: the token that its shared entries must carry, and what one node knows of it.
//!
//! The tier's record is the only truth. A message says no more than that it has changed, since two nodes'
//! messages can arrive in another order than their writes did.

use std::collections::VecDeque;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use crate::api::{Record, random_token};
use crate::stream::Rows;

const VERSION: u8 = 1;
/// A generation that no node has extended for this long is gone, since nobody took its invalidations either.
pub(super) const LIFE: Duration = Duration::from_secs(60);
/// More than a large fleet makes when all of its nodes reconnect at once.
const REMEMBERED: usize = 256;

/// The top 32 bits of a token whose next 32 come from the tier's [epoch](crate::Subscription::epoch).
const HAS_EPOCH: u64 = u32::from_be_bytes(*b"TWE1") as u64;

/// Random, except that the lowest bit says whether rows may be new, and the top half may name an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub u128);

fn top_half_for(epoch: u64) -> u64 {
    HAS_EPOCH << 32 | u64::from((epoch ^ epoch >> 32) as u32)
}

impl Token {
    pub(super) fn random(rows: Rows, epoch: Option<u64>) -> Self {
        let random = random_token() & !1 | u128::from(rows == Rows::MayBeNew);
        Self(epoch.map_or(random, |epoch| u128::from(top_half_for(epoch)) << 64 | u128::from(random as u64)))
    }

    /// Whether it has come through a restart or a failover. A node that has just started has no other way to tell.
    pub(super) fn is_of_other_epoch(self, epoch: Option<u64>) -> bool {
        let top_half = (self.0 >> 64) as u64;
        top_half >> 32 == HAS_EPOCH && epoch.is_some_and(|epoch| top_half != top_half_for(epoch))
    }

    pub(super) fn rows(self) -> Rows {
        if self.0 & 1 == 1 { Rows::MayBeNew } else { Rows::Known }
    }

    pub(super) fn to_record(self) -> Record {
        Record { bytes: [&[VERSION][..], &self.0.to_le_bytes()].concat().into(), ttl: LIFE }
    }

    /// A record of another version still tells one generation from the next, so releases never fight over it.
    pub(super) fn read(record: &Record) -> Self {
        let token = record.bytes.strip_prefix(&[VERSION]).and_then(|token| token.try_into().ok());
        Self(token.map_or_else(|| xxh3_128(&record.bytes) | 1, u128::from_le_bytes))
    }
}

#[derive(Default)]
pub(super) struct Generation {
    last_read: Option<Token>,
    /// Whether nothing has suggested a change since that read began.
    is_sure: bool,
    /// How often something has suggested one.
    doubts: u64,
    /// Tokens that the tier has moved on from. One that comes back shows that it lost a write.
    replaced: VecDeque<Token>,
    /// Tokens for which memory has been emptied.
    observed: VecDeque<Token>,
    /// Set while this node has yet to write a new token.
    renewal: Option<Rows>,
    /// Set from then until the tier and the other nodes have that token.
    renewal_under_way: Option<Rows>,
}

impl Generation {
    pub(super) fn current(&self) -> Option<Token> {
        self.last_read.filter(|_| self.is_sure)
    }

    /// To be noted before a read, and given to [`adopt`](Self::adopt).
    pub(super) fn doubts(&self) -> u64 {
        self.doubts
    }

    pub(super) fn mark_uncertain(&mut self) {
        self.is_sure = false;
        self.doubts += 1;
    }

    pub(super) fn request_renewal(&mut self, rows: Rows) {
        self.renewal = self.renewal.max(Some(rows));
        self.mark_uncertain();
    }

    /// The token to write, if a renewal was requested.
    pub(super) fn take_renewal(&mut self, epoch: Option<u64>) -> Option<Token> {
        let rows = self.renewal.take()?;
        self.renewal_under_way = Some(rows);
        let token = Token::random(rows, epoch);
        self.observe(token);
        if let Some(old) = self.last_read.take() {
            remember(&mut self.replaced, old);
        }
        Some(token)
    }

    /// Says whether one was under way.
    pub(super) fn finish_renewal(&mut self) -> bool {
        self.renewal_under_way.take().is_some()
    }

    /// The renewal that is requested or under way.
    pub(super) fn unfinished_renewal(&self) -> Option<Rows> {
        self.renewal.max(self.renewal_under_way)
    }

    /// A renewal that was under way may not have arrived, so it is made again.
    pub(super) fn on_link_lost(&mut self) {
        self.renewal = self.renewal.max(self.renewal_under_way.take());
        self.mark_uncertain();
    }

    /// Says whether the token is new to this node, so that memory must be emptied.
    pub(super) fn observe(&mut self, token: Token) -> bool {
        let is_new = self.last_read != Some(token) && !self.observed.contains(&token);
        if is_new {
            remember(&mut self.observed, token);
        }
        is_new
    }

    /// Takes a token that was read from the tier and has been observed.
    pub(super) fn adopt(&mut self, token: Token, doubts_before_reading: u64) {
        if self.replaced.contains(&token) {
            return self.request_renewal(Rows::MayBeNew);
        }
        if let Some(old) = self.last_read.replace(token).filter(|&old| old != token) {
            remember(&mut self.replaced, old);
        }
        self.is_sure = self.doubts == doubts_before_reading && self.renewal.is_none();
    }
}

fn remember(tokens: &mut VecDeque<Token>, token: Token) {
    tokens.truncate(REMEMBERED - 1);
    tokens.push_front(token);
}
