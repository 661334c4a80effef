//! Writing, reading and extending the sources' [generations](super::generation) in the tier.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::generation::{self, Token};
use super::message::Notice;
use super::{Counter, Fleet, LINK_TIMEOUT, Member, names};
use crate::api::{Invalidation, Owner, Record, TierError, bounded};
use crate::stream::Rows;

const EXTENSION_LOCK_TTL: Duration = Duration::from_secs(1);
/// A generation has one record, whatever the source's definition.
const SOLE_VARIANT: u64 = 0;

/// A renewal whose source was removed by a reload before the tier had it. Other nodes may still serve that source.
#[derive(Clone)]
pub(super) struct OrphanedRenewal {
    pub source: String,
    pub rows: Rows,
}

/// The renewals that one round has written.
pub(super) struct Renewals {
    pub notices: Vec<Notice>,
    orphans: usize,
}

impl Fleet {
    pub(super) fn owes_renewals(&self) -> bool {
        let is_renewing = |member: &Arc<Member>| member.generation.lock().unfinished_renewal().is_some();
        self.members().iter().any(is_renewing) || !self.orphaned_renewals.lock().is_empty()
    }

    pub(super) async fn renew_generations(
        &self,
        members: &[Arc<Member>],
        epoch: Option<u64>,
    ) -> Result<Renewals, TierError> {
        let mut tokens = Vec::new();
        let orphans = self.orphaned_renewals.lock().clone();
        for OrphanedRenewal { source, rows } in &orphans {
            let token = Token::random(*rows, epoch);
            for successor in members.iter().filter(|member| member.name() == source) {
                successor.on_generation(token);
            }
            tokens.push((source.as_str(), token));
        }
        for member in members {
            tokens.extend(member.take_requested_generation(epoch).map(|token| (member.name(), token)));
        }
        let write = |&(source, token): &(&str, Token)| {
            Invalidation::new(
                names::generation(source),
                Duration::ZERO,
                Some((SOLE_VARIANT, token.to_record())),
            )
        };
        self.invalidate(&Vec::from_iter(tokens.iter().map(write))).await?;
        self.counters.add(Counter::Renewals, tokens.len());
        let notices = tokens.iter().map(|&(source, token)| Notice::Renewed { token, source: source.into() });
        Ok(Renewals { notices: notices.collect(), orphans: orphans.len() })
    }

    /// Call it once the other nodes have been told.
    pub(super) fn finish_renewals(&self, renewals: &Renewals, members: &[Arc<Member>]) {
        self.orphaned_renewals.lock().drain(..renewals.orphans);
        for member in members.iter().filter(|member| member.generation.lock().finish_renewal()) {
            self.deferred.forget(member.lane.id);
        }
    }

    /// A generation that is out of reach stays as it was last read, since messages still tell of a new one.
    pub(super) async fn read_generations(
        &self,
        members: &[Arc<Member>],
        epoch: Option<u64>,
    ) -> Result<(), TierError> {
        let members: Vec<_> =
            members.iter().filter(|member| member.can_reach_generation()).cloned().collect();
        if members.is_empty() {
            return Ok(());
        }
        match self.read_and_extend(&members, epoch).await {
            Err(_) if !members.iter().all(|member| member.can_reach_generation()) => Ok(()),
            outcome => outcome,
        }
    }

    async fn read_and_extend(&self, members: &[Arc<Member>], epoch: Option<u64>) -> Result<(), TierError> {
        let doubts: Vec<_> = members.iter().map(|member| member.generation.lock().doubts()).collect();
        let keys: Vec<_> = members.iter().map(|member| names::generation(member.name())).collect();
        let slots = bounded(LINK_TIMEOUT, self.tier.fetch(&keys, SOLE_VARIANT)).await?;
        let mut expiring = Vec::new();
        let mut is_any_missing = false;
        for (((member, doubts), key), slot) in members.iter().zip(doubts).zip(keys).zip(slots) {
            if slot.locked_for.is_none()
                && slot.record.as_ref().is_none_or(|record| record.ttl < generation::LIFE / 2)
            {
                expiring.push(key);
            }
            match slot.record.as_ref().map(Token::read) {
                // Only on joining, or two nodes that disagree on the epoch would renew in turn for ever.
                Some(token) if !member.has_joined() && token.is_of_other_epoch(epoch) => {
                    member.request_generation(Rows::MayBeNew);
                }
                Some(token) => {
                    member.on_generation(token);
                    member.generation.lock().adopt(token, doubts);
                }
                None => {
                    member.generation.lock().mark_uncertain();
                    is_any_missing = true;
                }
            }
        }
        if expiring.is_empty() {
            return Ok(());
        }
        // A tier that is full may refuse, which matters only once a generation is gone.
        bounded(LINK_TIMEOUT, self.extend_generations(expiring, epoch))
            .await
            .or_else(|cause| if is_any_missing { Err(cause) } else { Ok(()) })
    }

    /// Extends generations' lives, and makes those that are missing. A renewal revokes the lock, so it is never undone.
    async fn extend_generations(&self, keys: Vec<Bytes>, epoch: Option<u64>) -> Result<(), TierError> {
        let owner = Owner::random();
        let slots = self.tier.lock(&keys, SOLE_VARIANT, owner, EXTENSION_LOCK_TTL).await?;
        let extended = |record: Option<Record>| match record {
            Some(record) => Record { ttl: generation::LIFE, ..record },
            None => Token::random(Rows::Known, epoch).to_record(),
        };
        let records: Vec<_> =
            keys.into_iter().zip(slots).map(|(key, slot)| (key, Some(extended(slot.record)))).collect();
        self.tier.release(&records, SOLE_VARIANT, owner).await.map(drop)
    }

    pub(super) async fn invalidate(&self, call: &[Invalidation]) -> Result<(), TierError> {
        if call.is_empty() {
            return Ok(());
        }
        bounded(LINK_TIMEOUT, self.tier.invalidate(call)).await
    }
}
