//! The rounds in which a node renews and reads generations, sends its outbox, and beats its heart.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::deadlines::Deadline;
use super::entry::{Answer, Stamp};
use super::generation::{self, Token};
use super::link::Session;
use super::message::{Message, Notice};
use super::outbox::{Change, ChangeKind, Item};
use super::{Fleet, Invalidation, LINK_PATIENCE, Link, Owner, Record, Tally, TierError, names, within};
use crate::Source;
use crate::clock::millis;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How soon a generation is read again while it is in doubt.
const RETRY: Duration = Duration::from_millis(10);
/// Written values go to the tier in calls of about this many bytes.
const CALL_BYTES: usize = 1 << 20;
/// How long a round waits for the store, to read values that were written.
const STORE_PATIENCE: Duration = Duration::from_millis(250);
const TENDING_LOCK_TTL: Duration = Duration::from_secs(1);
/// A generation has one record, whatever the source's definition.
const SOLE_VARIANT: u64 = 0;

pub(super) struct Speaker<'a> {
    fleet: &'a Fleet,
    session: &'a Session,
    sent: u64,
    next_beat: Instant,
}

/// What memory holds of a changed key, if that is to be shared.
type Held = Option<(Stamp, Answer)>;

impl<'a> Speaker<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &'a Session) -> Self {
        Self { fleet, session, sent: 0, next_beat: session.began }
    }

    pub(super) async fn run(mut self, is_after_gap: bool) -> Result<Infallible, TierError> {
        self.publish(Vec::new()).await?;
        self.session.echoed.notified().await;
        if is_after_gap {
            self.fleet.sources().iter().for_each(|source| source.owe_generation(true));
        }
        loop {
            let wake_at = self.round().await?;
            let _ = timeout_at(wake_at, self.fleet.outbox.stirred.notified()).await;
        }
    }

    /// Gives the time of the next one.
    async fn round(&mut self) -> Result<Instant, TierError> {
        // Taken first, so that acknowledging them also covers the generations that were owed by then.
        let items = self.fleet.outbox.take();
        let sources = self.fleet.sources();
        let is_in_doubt = || sources.iter().any(|source| source.generation().current().is_none());
        let is_beat = Instant::now() >= self.next_beat;
        if is_beat {
            self.next_beat = Instant::now() + HEARTBEAT;
        }

        let mut notices: Vec<_> = sources.iter().filter_map(|source| source.pursue_cover()).collect();
        notices.extend(self.renew_generations(&sources).await?);
        if is_beat || is_in_doubt() {
            self.read_generations(&sources).await?;
        }
        notices.extend(self.send_changes(items, &sources).await?);
        notices.extend(
            Some(self.fleet.outbox.take_released()).filter(|all| !all.is_empty()).map(Notice::Released),
        );
        if is_beat || !notices.is_empty() {
            self.publish(notices).await?;
        }

        sources.iter().for_each(|source| source.join_fleet());
        if !self.fleet.is_up() {
            tracing::info!("the shared tier is connected");
        }
        let acknowledged = self.fleet.outbox.acknowledge();
        self.fleet
            .progress
            .send_modify(|progress| (progress.link, progress.acknowledged) = (Link::Up, acknowledged));
        let retry_at = is_in_doubt().then(|| Instant::now() + RETRY);
        let deadlines = sources.iter().filter_map(|source| source.cover_deadline());
        Ok(deadlines.chain(retry_at).fold(self.next_beat, Instant::min))
    }

    async fn renew_generations(&self, sources: &[Arc<Source>]) -> Result<Vec<Notice>, TierError> {
        let (mut writes, mut notices) = (Vec::new(), Vec::new());
        for source in sources {
            if let Some(token) = source.take_owed_generation() {
                let replacement = Some((SOLE_VARIANT, token.to_record()));
                writes.push(Invalidation::new(names::generation(source.name()), Duration::ZERO, replacement));
                notices.push(Notice::Renewed { token, source: source.name().into() });
            }
        }
        self.invalidate(&writes).await?;
        self.fleet.counters.add(Tally::Renewals, notices.len());
        Ok(notices)
    }

    async fn read_generations(&self, sources: &[Arc<Source>]) -> Result<(), TierError> {
        if sources.is_empty() {
            return Ok(());
        }
        let doubts: Vec<_> = sources.iter().map(|source| source.generation().doubts()).collect();
        let keys: Vec<_> = sources.iter().map(|source| names::generation(source.name())).collect();
        let slots = within(LINK_PATIENCE, self.fleet.tier.fetch(&keys, SOLE_VARIANT)).await?;
        let (mut untended, mut is_any_missing) = (Vec::new(), false);
        for (((source, doubts), key), slot) in sources.iter().zip(doubts).zip(keys).zip(slots) {
            if slot.locked_for.is_none()
                && slot.record.as_ref().is_none_or(|it| it.ttl < generation::LIFE / 2)
            {
                untended.push(key);
            }
            if let Some(token) = slot.record.as_ref().map(Token::read) {
                source.heed_generation(token);
                source.generation().adopt(token, doubts);
            } else {
                source.generation().doubt();
                is_any_missing = true;
            }
        }
        if untended.is_empty() {
            return Ok(());
        }
        // A tier that is full may refuse, which matters only once a generation is gone.
        within(LINK_PATIENCE, self.tend(untended))
            .await
            .or_else(|cause| if is_any_missing { Err(cause) } else { Ok(()) })
    }

    /// Extends generations' lives, and makes those that are missing. A renewal revokes the lock, so it is never undone.
    async fn tend(&self, keys: Vec<Bytes>) -> Result<(), TierError> {
        let (tier, owner) = (&self.fleet.tier, Owner::random());
        let slots = tier.lock(&keys, SOLE_VARIANT, owner, TENDING_LOCK_TTL).await?;
        let tended = |record: Option<Record>| match record {
            Some(record) => Record { ttl: generation::LIFE, ..record },
            None => Token::random(false).to_record(),
        };
        let records: Vec<_> =
            keys.into_iter().zip(slots).map(|(key, slot)| (key, Some(tended(slot.record)))).collect();
        tier.release(&records, SOLE_VARIANT, owner).await.map(drop)
    }

    /// Tells the tier, and gives what the other nodes are then to hear.
    async fn send_changes(
        &self,
        items: Vec<Item>,
        sources: &[Arc<Source>],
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
            let held = self.read_memory(unsent, sources).await.unwrap_or_else(|| vec![None; unsent.len()]);
            let (call, rest) = unsent.split_at(held.len());
            changed.extend(self.send_call(call, held).await?);
            unsent = rest;
        }
        changed.append(&mut notices);
        Ok(changed)
    }

    async fn send_call(&self, changes: &[Change], held: Vec<Held>) -> Result<Vec<Notice>, TierError> {
        let mut invalidations = Vec::new();
        let mut told = Vec::new();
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
                    told.push(change);
                }
            }
        }
        deadlines.sort_by_key(|(stamp, ..)| stamp.fingerprint);
        for alike in deadlines.chunk_by(|(first, ..), (second, ..)| first == second) {
            let deadline = |(_, change, held): &(_, &Change, Answer)| Deadline {
                name: change.name.clone(),
                held: held.clone(),
            };
            let were_shared =
                self.fleet.share_deadlines(alike[0].0, &Vec::from_iter(alike.iter().map(deadline))).await?;
            for (&(_, change, _), was_shared) in alike.iter().zip(were_shared) {
                if was_shared {
                    told.push(change);
                } else if change.kind == ChangeKind::SoonerDeadline {
                    invalidations.push(Invalidation::new(change.name.clone(), Duration::ZERO, None));
                    told.push(change);
                }
            }
        }
        self.invalidate(&invalidations).await?;
        let news = told.into_iter().filter(|change| change.is_news);
        Ok(news.map(|change| Notice::Changed { db: change.db, key: change.key() }).collect())
    }

    /// The values for one call's worth of the first changes. Another task reads them, and if the store is held there
    /// are none: other nodes then load the keys, and the heartbeat stays on time.
    async fn read_memory(&self, changes: &[Change], sources: &[Arc<Source>]) -> Option<Vec<Held>> {
        if changes.iter().all(|change| change.kind == ChangeKind::Removal) {
            return None;
        }
        let store = Arc::clone(&self.fleet.store);
        let changes = changes.to_vec();
        let sources = sources.to_vec();
        let mut reading = JoinSet::from_iter([async move {
            store.released().await;
            read_for_one_call(&changes, &sources)
        }]);
        timeout(STORE_PATIENCE, reading.join_next()).await.ok()??.ok()
    }

    async fn invalidate(&self, call: &[Invalidation]) -> Result<(), TierError> {
        if call.is_empty() {
            return Ok(());
        }
        within(LINK_PATIENCE, self.fleet.tier.invalidate(call)).await
    }

    async fn publish(&mut self, notices: Vec<Notice>) -> Result<(), TierError> {
        self.sent += 1;
        let uptime = millis(self.session.began.elapsed());
        let message = Message { sender: self.session.id, number: self.sent, uptime, notices };
        within(LINK_PATIENCE, self.fleet.tier.publish(message.to_bytes())).await
    }
}

fn read_for_one_call(changes: &[Change], sources: &[Arc<Source>]) -> Vec<Held> {
    let mut all = Vec::new();
    let mut bytes = 0;
    for change in changes {
        let source =
            sources.iter().find(|it| change.kind != ChangeKind::Removal && it.space() == change.space);
        let held = source.and_then(|source| source.held_answer(&change.key()));
        bytes += held.as_ref().and_then(|(_, answer)| answer.value.as_ref()).map_or(0, Bytes::len);
        all.push(held);
        if bytes >= CALL_BYTES {
            break;
        }
    }
    all
}
