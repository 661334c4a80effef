//! The rounds in which a node renews and reads generations, sends its outbox, and sends a heartbeat.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::deadlines::Deadline;
use super::entry::{Answer, Stamp};
use super::groups::GroupTokens;
use super::link::Session;
use super::member::Audience;
use super::message::{Message, Notice};
use super::outbox::{ChangeKind, ITEMS_PER_ROUND, Item, KeyChange};
use super::{Fleet, LINK_TIMEOUT, LinkState, Member, Progress};
use crate::api::{Invalidation, TierError, bounded};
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

pub(super) struct Publisher<'a> {
    fleet: &'a Fleet,
    session: &'a Session,
    sent: u64,
    next_heartbeat: Instant,
    /// The last round could not take all of the deferred removals that can be sent.
    has_more_replays: bool,
}

/// What memory holds of a changed key, if that is to be shared.
type LocalAnswer = Option<(Stamp, Answer)>;

impl<'a> Publisher<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &'a Session) -> Self {
        Self { fleet, session, sent: 0, next_heartbeat: session.began, has_more_replays: false }
    }

    pub(super) async fn run(mut self) -> Result<Infallible, TierError> {
        self.publish(Vec::new()).await?;
        self.session.echoed.notified().await;
        self.fleet.announce_ended_session();
        loop {
            let wake_at = self.round().await?;
            let _ = timeout_at(wake_at, self.fleet.outbox.changed.notified()).await;
        }
    }

    /// Gives the time of the next one.
    async fn round(&mut self) -> Result<Instant, TierError> {
        // Taken first, so that acknowledging them also covers the generations that were requested by then.
        let fleet = self.fleet;
        let items = fleet.outbox.take();
        let members = fleet.members();
        let is_in_doubt = || members.iter().any(|member| member.awaits_generation());
        let is_heartbeat_due = Instant::now() >= self.next_heartbeat;
        if is_heartbeat_due {
            self.next_heartbeat = Instant::now() + HEARTBEAT;
        }
        let may_replay = is_heartbeat_due || self.has_more_replays;
        let replays = if may_replay { fleet.deferred.replayable(&*fleet.tier) } else { Vec::new() };
        self.has_more_replays = replays.len() == ITEMS_PER_ROUND;

        let mut notices: Vec<_> = members.iter().filter_map(|member| member.advance_handoff()).collect();
        let mut renewals = fleet.renew_generations(&members, self.session.epoch).await?;
        notices.append(&mut renewals.notices);
        if is_heartbeat_due || is_in_doubt() {
            fleet.read_generations(&members, self.session.epoch).await?;
        }
        let (changes, mut later_notices) = split(replays.clone(), items);
        let undelivered = self.send_changes(changes, &members, &mut notices).await?;
        if !undelivered.is_empty() || fleet.deferred.keys() > 0 {
            // A confirmation says that the tier has every change.
            later_notices.retain(|notice| !matches!(notice, Notice::Confirmed { .. }));
        }
        notices.append(&mut later_notices);
        let released = fleet.outbox.take_released();
        if !released.is_empty() {
            notices.push(Notice::Released(released));
        }
        if is_heartbeat_due || !notices.is_empty() {
            self.publish(notices).await?;
        }

        fleet.finish_renewals(&renewals, &members);
        self.defer(&replays, &undelivered, &members);
        for member in &members {
            member.join();
        }
        if !fleet.is_up() {
            tracing::info!("the shared tier is connected");
        }
        let acknowledged = fleet.outbox.acknowledge();
        fleet.progress.send_replace(Progress { link: LinkState::Up, acknowledged });
        let retry_at = (self.has_more_replays || is_in_doubt()).then(|| Instant::now() + RETRY);
        let deadlines = members.iter().filter_map(|member| member.handoff.lock().deadline());
        Ok(deadlines.chain(retry_at).fold(self.next_heartbeat, Instant::min))
    }

    /// Call it before the round is acknowledged, so that a load finds each change in the outbox or among the deferred.
    fn defer(&self, replayed: &[KeyChange], undelivered: &[KeyChange], members: &[Arc<Member>]) {
        self.fleet.deferred.update(replayed, undelivered);
        if self.fleet.deferred.is_over_limit() {
            let has_added =
                |member: &&Arc<Member>| undelivered.iter().any(|change| change.lane == member.lane.id);
            for member in members.iter().filter(has_added) {
                member.request_generation(Rows::Known);
            }
        }
    }

    /// Sends the changes to the tier, and adds the notices for the other nodes. Gives those that are out of reach,
    /// which the other nodes hear of all the same.
    async fn send_changes(
        &self,
        mut changes: Vec<KeyChange>,
        members: &[Arc<Member>],
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<KeyChange>, TierError> {
        let is_out_of_reach = |change: &KeyChange| !self.fleet.tier.can_reach(&change.name);
        let mut undelivered = Vec::new();
        loop {
            undelivered.extend(changes.extract_if(.., |change| is_out_of_reach(change)));
            // A removal can be sent twice, and does no harm if it arrives late. A value can do neither.
            let can_repeat = changes.iter().all(|change| change.kind != ChangeKind::Write);
            match self.send_in_calls(&changes, members).await {
                Ok(changed) => {
                    notices.extend(changed);
                    notices.extend(undelivered.iter().filter_map(notice_of));
                    return Ok(undelivered);
                }
                Err(_) if can_repeat && changes.iter().any(is_out_of_reach) => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    async fn send_in_calls(
        &self,
        changes: &[KeyChange],
        members: &[Arc<Member>],
    ) -> Result<Vec<Notice>, TierError> {
        let mut changed = Vec::new();
        let mut unsent = changes;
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
        self.fleet.invalidate(&invalidations).await?;
        Ok(sent.into_iter().filter_map(notice_of).collect())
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

    async fn publish(&mut self, notices: Vec<Notice>) -> Result<(), TierError> {
        self.sent += 1;
        let uptime = millis(self.session.began.elapsed());
        let message = Message { sender: self.session.id, number: self.sent, uptime, notices };
        bounded(LINK_TIMEOUT, self.fleet.tier.publish(message.to_bytes())).await?;
        self.fleet.last_published.store(self.sent, Relaxed);
        Ok(())
    }
}

/// The changes among the items, after the earlier ones, and the notices.
fn split(mut changes: Vec<KeyChange>, items: Vec<Item>) -> (Vec<KeyChange>, Vec<Notice>) {
    let mut notices = Vec::new();
    for item in items {
        match item {
            Item::Change(change) => changes.push(change),
            Item::Notice(notice) => notices.push(notice),
            Item::Mark => {}
        }
    }
    (changes, notices)
}

fn notice_of(change: &KeyChange) -> Option<Notice> {
    (change.audience == Audience::AllNodes).then(|| Notice::Changed { db: change.db, key: change.key() })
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
