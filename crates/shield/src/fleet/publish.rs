//! The rounds in which a node renews and reads generations, sends its outbox, and sends a heartbeat.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::deadlines::Deadline;
use super::entry::{Answer, Stamp};
use super::generation::{self, Token};
use super::groups::GroupTokens;
use super::link::Session;
use super::member::Audience;
use super::message::{Message, Notice};
use super::outbox::{ChangeKind, Item, KeyChange};
use super::{Counter, Fleet, LINK_TIMEOUT, LinkState, Member, Progress, names};
use crate::api::{Invalidation, Owner, Record, TierError, bounded};
use crate::runtime::millis;
use crate::stream::Rows;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How soon a generation is read again while it is in doubt.
const RETRY: Duration = Duration::from_millis(10);
/// Written values go to the tier in calls of about this many bytes.
const CALL_BYTES: usize = 1 << 20;
/// How long a round waits for the store, to read values that were written.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a round waits for the tokens of written keys' groups.
const TOKENS_TIMEOUT: Duration = Duration::from_millis(250);
const EXTENSION_LOCK_TTL: Duration = Duration::from_secs(1);
/// A generation has one record, whatever the source's definition.
const SOLE_VARIANT: u64 = 0;

pub(super) struct Publisher<'a> {
    fleet: &'a Fleet,
    session: &'a Session,
    sent: u64,
    next_heartbeat: Instant,
}

/// What memory holds of a changed key, if that is to be shared.
type LocalAnswer = Option<(Stamp, Answer)>;

impl<'a> Publisher<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &'a Session) -> Self {
        Self { fleet, session, sent: 0, next_heartbeat: session.began }
    }

    pub(super) async fn run(mut self, is_after_gap: bool) -> Result<Infallible, TierError> {
        self.publish(Vec::new()).await?;
        self.session.echoed.notified().await;
        if is_after_gap {
            self.fleet.announce_ended_session();
            for member in self.fleet.members() {
                member.request_generation(Rows::MayBeNew);
            }
        }
        loop {
            let wake_at = self.round().await?;
            let _ = timeout_at(wake_at, self.fleet.outbox.changed.notified()).await;
        }
    }

    /// Gives the time of the next one.
    async fn round(&mut self) -> Result<Instant, TierError> {
        // Taken first, so that acknowledging them also covers the generations that were requested by then.
        let items = self.fleet.outbox.take();
        let members = self.fleet.members();
        let is_in_doubt = || members.iter().any(|member| member.generation.lock().current().is_none());
        let is_heartbeat_due = Instant::now() >= self.next_heartbeat;
        if is_heartbeat_due {
            self.next_heartbeat = Instant::now() + HEARTBEAT;
        }

        let mut notices: Vec<_> = members.iter().filter_map(|member| member.advance_handoff()).collect();
        notices.extend(self.renew_generations(&members).await?);
        if is_heartbeat_due || is_in_doubt() {
            self.read_generations(&members).await?;
        }
        notices.extend(self.send_changes(items, &members).await?);
        let released = self.fleet.outbox.take_released();
        if !released.is_empty() {
            notices.push(Notice::Released(released));
        }
        if is_heartbeat_due || !notices.is_empty() {
            self.publish(notices).await?;
        }

        for member in &members {
            member.join();
        }
        if !self.fleet.is_up() {
            tracing::info!("the shared tier is connected");
        }
        let acknowledged = self.fleet.outbox.acknowledge();
        self.fleet.progress.send_replace(Progress { link: LinkState::Up, acknowledged });
        let retry_at = is_in_doubt().then(|| Instant::now() + RETRY);
        let deadlines = members.iter().filter_map(|member| member.handoff.lock().deadline());
        Ok(deadlines.chain(retry_at).fold(self.next_heartbeat, Instant::min))
    }

    async fn renew_generations(&self, members: &[Arc<Member>]) -> Result<Vec<Notice>, TierError> {
        let mut writes = Vec::new();
        let mut notices = Vec::new();
        for member in members {
            if let Some(token) = member.take_requested_generation() {
                let replacement = Some((SOLE_VARIANT, token.to_record()));
                writes.push(Invalidation::new(names::generation(member.name()), Duration::ZERO, replacement));
                notices.push(Notice::Renewed { token, source: member.name().into() });
            }
        }
        self.invalidate(&writes).await?;
        self.fleet.counters.add(Counter::Renewals, notices.len());
        Ok(notices)
    }

    async fn read_generations(&self, members: &[Arc<Member>]) -> Result<(), TierError> {
        if members.is_empty() {
            return Ok(());
        }
        let doubts: Vec<_> = members.iter().map(|member| member.generation.lock().doubts()).collect();
        let keys: Vec<_> = members.iter().map(|member| names::generation(member.name())).collect();
        let slots = bounded(LINK_TIMEOUT, self.fleet.tier.fetch(&keys, SOLE_VARIANT)).await?;
        let mut expiring = Vec::new();
        let mut is_any_missing = false;
        for (((member, doubts), key), slot) in members.iter().zip(doubts).zip(keys).zip(slots) {
            if slot.locked_for.is_none()
                && slot.record.as_ref().is_none_or(|record| record.ttl < generation::LIFE / 2)
            {
                expiring.push(key);
            }
            if let Some(token) = slot.record.as_ref().map(Token::read) {
                member.on_generation(token);
                member.generation.lock().adopt(token, doubts);
            } else {
                member.generation.lock().mark_uncertain();
                is_any_missing = true;
            }
        }
        if expiring.is_empty() {
            return Ok(());
        }
        // A tier that is full may refuse, which matters only once a generation is gone.
        bounded(LINK_TIMEOUT, self.extend_generations(expiring))
            .await
            .or_else(|cause| if is_any_missing { Err(cause) } else { Ok(()) })
    }

    /// Extends generations' lives, and makes those that are missing. A renewal revokes the lock, so it is never undone.
    async fn extend_generations(&self, keys: Vec<Bytes>) -> Result<(), TierError> {
        let tier = &self.fleet.tier;
        let owner = Owner::random();
        let slots = tier.lock(&keys, SOLE_VARIANT, owner, EXTENSION_LOCK_TTL).await?;
        let extended = |record: Option<Record>| match record {
            Some(record) => Record { ttl: generation::LIFE, ..record },
            None => Token::random(Rows::Known).to_record(),
        };
        let records: Vec<_> =
            keys.into_iter().zip(slots).map(|(key, slot)| (key, Some(extended(slot.record)))).collect();
        tier.release(&records, SOLE_VARIANT, owner).await.map(drop)
    }

    /// Sends the changes to the tier, and gives the notices for the other nodes.
    async fn send_changes(
        &self,
        items: Vec<Item>,
        members: &[Arc<Member>],
    ) -> Result<Vec<Notice>, TierError> {
        let mut notices = Vec::new();
        let mut changes = Vec::new();
        for item in items {
            match item {
                Item::Change(change) => changes.push(change),
                Item::Notice(notice) => notices.push(notice),
                Item::Mark => {}
            }
        }
        let mut changed = Vec::new();
        let mut unsent = changes.as_slice();
        while !unsent.is_empty() {
            let mut held =
                self.read_memory(unsent, members).await.unwrap_or_else(|| vec![None; unsent.len()]);
            let (call, rest) = unsent.split_at(held.len());
            for member in members {
                stamp_with_groups(member, call, &mut held).await;
            }
            changed.extend(self.send_call(call, held).await?);
            unsent = rest;
        }
        changed.append(&mut notices);
        Ok(changed)
    }

    async fn send_call(
        &self,
        changes: &[KeyChange],
        held: Vec<LocalAnswer>,
    ) -> Result<Vec<Notice>, TierError> {
        let mut invalidations = Vec::new();
        let mut sent = Vec::new();
        let mut deadlines = Vec::new();
        for (change, held) in changes.iter().zip(held) {
            match (change.kind, held) {
                (ChangeKind::SoonerDeadline | ChangeKind::LaterDeadline, Some((stamp, held))) => {
                    deadlines.push((stamp, change, held));
                }
                (_, held) => {
                    let replacement =
                        held.map(|(stamp, answer)| (stamp.fingerprint, answer.into_record(stamp)));
                    invalidations.push(Invalidation::new(change.name.clone(), change.settle, replacement));
                    sent.push(change);
                }
            }
        }
        deadlines.sort_by_key(|(stamp, ..)| stamp.fingerprint);
        for alike in deadlines.chunk_by(|(first, ..), (second, ..)| first.fingerprint == second.fingerprint) {
            let deadline = |(stamp, change, held): &(Stamp, &KeyChange, Answer)| Deadline {
                stamp: *stamp,
                name: change.name.clone(),
                held: held.clone(),
            };
            let were_shared = self
                .fleet
                .share_deadlines(alike[0].0.fingerprint, &Vec::from_iter(alike.iter().map(deadline)))
                .await?;
            for (&(_, change, _), was_shared) in alike.iter().zip(were_shared) {
                if was_shared {
                    sent.push(change);
                } else if change.kind == ChangeKind::SoonerDeadline {
                    invalidations.push(Invalidation::new(change.name.clone(), Duration::ZERO, None));
                    sent.push(change);
                }
            }
        }
        self.invalidate(&invalidations).await?;
        let for_all_nodes = sent.into_iter().filter(|change| change.audience == Audience::AllNodes);
        Ok(for_all_nodes.map(|change| Notice::Changed { db: change.db, key: change.key() }).collect())
    }

    /// The values for one call's worth of the first changes. Another task reads them, and if the store is held there
    /// are none: other nodes then load the keys, and the heartbeat stays on time.
    async fn read_memory(&self, changes: &[KeyChange], members: &[Arc<Member>]) -> Option<Vec<LocalAnswer>> {
        if changes.iter().all(|change| change.kind == ChangeKind::Removal) {
            return None;
        }
        let store = Arc::clone(&self.fleet.store);
        let changes = changes.to_vec();
        let members = members.to_vec();
        let mut reading = JoinSet::from_iter([async move {
            store.released().await;
            read_for_one_call(&changes, &members)
        }]);
        timeout(STORE_TIMEOUT, reading.join_next()).await.ok()??.ok()
    }

    async fn invalidate(&self, call: &[Invalidation]) -> Result<(), TierError> {
        if call.is_empty() {
            return Ok(());
        }
        bounded(LINK_TIMEOUT, self.fleet.tier.invalidate(call)).await
    }

    async fn publish(&mut self, notices: Vec<Notice>) -> Result<(), TierError> {
        self.sent += 1;
        let uptime = millis(self.session.began.elapsed());
        let message = Message { sender: self.session.id, number: self.sent, uptime, notices };
        bounded(LINK_TIMEOUT, self.fleet.tier.publish(message.to_bytes())).await
    }
}

/// Mixes their groups' tokens into the stamps of a member's answers. One that lacks a token is not shared.
async fn stamp_with_groups(member: &Member, changes: &[KeyChange], held: &mut [LocalAnswer]) {
    let is_own =
        |(change, held): &(&KeyChange, &mut LocalAnswer)| change.lane == member.lane.id && held.is_some();
    let own: Vec<_> = changes.iter().zip(held).filter(is_own).collect();
    let Some((_, Some((first_stamp, _)))) = own.first() else { return };
    let keys: Vec<_> = own.iter().map(|(change, _)| change.key()).collect();
    let mut tokens = GroupTokens::new(member, keys.iter().map(|key| &key[..]));
    tokens.obtain(*first_stamp, TOKENS_TIMEOUT).await;
    for (position, (_, held)) in own.into_iter().enumerate() {
        *held = held.take().and_then(|(stamp, answer)| Some((tokens.stamp_of(position, stamp)?, answer)));
    }
}

fn read_for_one_call(changes: &[KeyChange], members: &[Arc<Member>]) -> Vec<LocalAnswer> {
    let mut all = Vec::new();
    let mut bytes = 0;
    for change in changes {
        let member =
            members.iter().find(|member| change.kind != ChangeKind::Removal && member.lane.id == change.lane);
        let held = member.and_then(|member| member.local_answer(&change.key()));
        bytes += held.as_ref().and_then(|(_, answer)| answer.value.as_ref()).map_or(0, Bytes::len);
        all.push(held);
        if bytes >= CALL_BYTES {
            break;
        }
    }
    all
}
