//! One source's part in a fleet: what it publishes, and what it does with the other nodes' messages.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Key, Locked, panics};
use tokio::time::Instant;

use super::definition::{Definition, Shape, Ttls};
use super::entry::{self, Answer, Stamp};
use super::generation::{Generation, Token};
use super::groups::GroupTokens;
use super::handoff::{FeedHandoff, HandoffStep};
use super::lookup::SharedLoader;
use super::lookup_queue::LookupQueue;
use super::message::Notice;
use super::outbox::{ChangeKind, KeyChange};
use super::renewal::OrphanedRenewal;
use super::{Fleet, Progress, names};
use crate::api::{Group, Pattern, SourceOptions};
use crate::barrier::Barrier;
use crate::origin::{Flight, Lane, LoadSink, Sharing};
use crate::runtime::bytes_of;
use crate::stream::{Channel, Continuity, Rows, Stream};

/// How long a load waits for one call to the tier: a third of the origin's timeout, within these bounds.
const CALL_TIMEOUT: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(1);

/// A source, as the fleet knows it.
pub(crate) trait LocalCache: LoadSink {
    /// Locks the key's shard, with every change applied that has been received.
    fn lock_key(&self, key: &Key) -> Locked<'_>;

    /// That of its feed.
    fn barrier(&self) -> Option<&Arc<Barrier>>;
}

pub(crate) struct Member {
    pub(super) fleet: Arc<Fleet>,
    pub(super) lane: Arc<Lane>,
    pub(super) stream: Arc<Stream>,
    cache: Weak<dyn LocalCache>,
    pattern: Pattern,
    db: usize,
    gives_hashes: bool,
    definition: Mutex<Definition>,
    /// The greatest age, in milliseconds, at which a value was copied from the tier.
    pub(crate) oldest_copy: AtomicU64,
    /// Whether the options gave a fingerprint, which then stands for the origin too.
    is_fingerprint_given: bool,
    /// Until the first attempt to learn the origin's identity has ended.
    is_identifying: AtomicBool,
    /// Stands for the server that its loads read, if the feed knows that.
    server: AtomicU64,
    pub(super) generation: Mutex<Generation>,
    /// Whether every message is being received.
    has_joined: AtomicBool,
    /// It is locked before `generation`.
    pub(super) handoff: Mutex<FeedHandoff>,
    pub(super) lookups: LookupQueue,
}

/// Whether a load can use the tier.
pub(super) enum Access {
    Open(Stamp),
    /// It will be able to in a round trip or two.
    Soon,
    Closed,
}

/// Who must learn of a change besides the tier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Audience {
    /// Every node's own feed reports it.
    TierOnly,
    AllNodes,
}

impl Member {
    pub(crate) fn new(
        fleet: Arc<Fleet>,
        pattern: &Pattern,
        options: &SourceOptions,
        lane: Arc<Lane>,
        stream: Arc<Stream>,
        cache: Weak<dyn LocalCache>,
    ) -> Arc<Self> {
        let loader = lane.loader();
        let is_fingerprint_given = options.fingerprint != 0;
        let shape = Shape {
            gives_hashes: loader.gives_hashes(),
            fingerprint: if is_fingerprint_given { options.fingerprint } else { loader.fingerprint() },
            name: lane.name.to_string(),
            pattern: pattern.to_string(),
        };
        Arc::new(Self {
            fleet,
            cache,
            pattern: pattern.clone(),
            db: options.db,
            gives_hashes: loader.gives_hashes(),
            definition: Mutex::new(Definition::new(shape, options)),
            oldest_copy: AtomicU64::new(0),
            is_fingerprint_given,
            is_identifying: AtomicBool::new(!is_fingerprint_given && loader.origin_identity().is_none()),
            server: AtomicU64::new(0),
            generation: Mutex::default(),
            has_joined: AtomicBool::new(false),
            handoff: Mutex::new(FeedHandoff::new(stream.has_feed())),
            lookups: LookupQueue::default(),
            lane,
            stream,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.lane.name
    }

    /// Also the variant under which its records are kept. There is none while the origin's identity is unknown.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        let digest = self.definition.lock().digest;
        self.fingerprint_with(digest)
    }

    /// The fingerprint from before a reload changed the TTLs, while the tier may have records under it.
    pub(super) fn former_fingerprint(&self) -> Option<u64> {
        let former = self.definition.lock().former.filter(|former| Instant::now() < former.records_end_at)?;
        self.fingerprint_with(former.digest)
    }

    fn fingerprint_with(&self, definition: u64) -> Option<u64> {
        let origin = if self.is_fingerprint_given { 0 } else { self.lane.loader().origin_identity()? };
        Some(definition ^ origin ^ self.server.load(Relaxed))
    }

    pub(super) fn ttls(&self) -> Ttls {
        self.definition.lock().ttls
    }

    pub(crate) fn retune(&self, options: &SourceOptions) {
        self.definition.lock().retune(options);
    }

    /// Lets the loader learn the origin's identity, if it has none. It is safe to cancel.
    pub(super) async fn identify(&self) {
        if self.fingerprint().is_none() {
            let _ = panics::contain(self.lane.loader().identify_origin(self.lane.limits().timeout)).await;
        }
        if self.is_identifying.swap(false, Relaxed) {
            self.fleet.outbox.notify();
            self.fleet.progress.send_modify(|_| {});
        }
    }

    /// The key's name in the tier.
    pub(super) fn name_of(&self, key: &[u8]) -> Bytes {
        names::value(self.db, key)
    }

    /// `None` once the source has been dropped.
    pub(crate) fn loader(self: &Arc<Self>) -> Option<SharedLoader> {
        Some(SharedLoader { member: Arc::clone(self), cache: self.cache.upgrade()? })
    }

    /// From now on it gets the fleet's messages.
    pub(crate) fn register(self: &Arc<Self>) {
        self.fleet.members.lock().push(Arc::downgrade(self));
        self.fleet.outbox.notify();
    }

    /// The source is no longer declared.
    pub(crate) fn deregister(&self) {
        self.fleet.members.lock().retain(|known| !std::ptr::eq(known.as_ptr(), self));
        self.has_joined.store(false, Relaxed);
        self.lookups.close();
        let unfinished = self.generation.lock().unfinished_renewal();
        if let Some(rows) = unfinished {
            self.fleet.orphaned_renewals.lock().push(OrphanedRenewal { source: self.name().into(), rows });
            self.fleet.outbox.mark();
        }
    }

    pub(super) fn has_joined(&self) -> bool {
        self.has_joined.load(Relaxed)
    }

    pub(super) fn can_reach_generation(&self) -> bool {
        self.fleet.tier.can_reach(&names::generation(self.name()))
    }

    /// Whether the generation is in doubt, and can be read. Memory needs none: messages keep it right.
    pub(super) fn awaits_generation(&self) -> bool {
        let is_known = self.generation.lock().current().is_some();
        !is_known && self.can_reach_generation()
    }

    /// Begins to trust memory, unless a generation is about to empty it. The node must be receiving every message.
    pub(super) fn join(&self) {
        if !self.has_joined() && !self.awaits_generation() {
            self.stream.renew(Channel::Fleet, self.fleet.live_until.load(Relaxed));
            self.stream.mark_up(Channel::Fleet, Continuity::Gap);
            self.has_joined.store(true, Relaxed);
        }
    }

    pub(super) fn on_link_lost(&self) {
        self.has_joined.store(false, Relaxed);
        self.handoff.lock().on_link_lost();
        self.generation.lock().on_link_lost();
        self.stream.mark_down(Channel::Fleet);
        self.lookups.wake_all();
    }

    /// Publishes a client's change. Call it no later than the key is changed in memory, so that any later load of
    /// it finds it in the outbox.
    pub(crate) fn publish(&self, key: &[u8], kind: ChangeKind) {
        self.push_change(self.name_of(key), key.len(), kind, Audience::AllNodes);
    }

    /// As [`publish`](Self::publish), for a change that the feed reported.
    pub(crate) fn remove_from_tier(&self, key: &[u8]) {
        self.push_change(self.name_of(key), key.len(), ChangeKind::Removal, Audience::TierOnly);
    }

    /// As [`remove_from_tier`](Self::remove_from_tier), for all of a [group](super::groups)'s keys at once.
    pub(crate) fn remove_group_from_tier(&self, group: Group) {
        self.push_change(names::group(self.name(), group), 0, ChangeKind::Removal, Audience::TierOnly);
    }

    fn push_change(&self, name: Bytes, key_len: usize, kind: ChangeKind, audience: Audience) {
        let digest = names::digest(&name);
        let change = KeyChange {
            name,
            key_len,
            db: self.db,
            lane: self.lane.id,
            settle: self.lane.limits().settle,
            kind: if self.has_joined.load(Relaxed) { kind } else { ChangeKind::Removal },
            audience,
        };
        if !self.fleet.outbox.push(change) {
            match audience {
                Audience::AllNodes => self.request_generation(Rows::MayBeNew),
                Audience::TierOnly if self.has_joined() => self.request_generation(Rows::Known),
                // Another node may be following meanwhile, and can confirm that as it would after a lost stream.
                Audience::TierOnly => self.on_feed_up(Continuity::Gap),
            }
        }
        self.lookups.wake(&[digest]);
    }

    /// Stops using the tier until it has a new generation from this node, which empties the other nodes.
    pub(crate) fn request_generation(&self, rows: Rows) {
        self.generation.lock().request_renewal(rows);
        self.fleet.outbox.mark();
    }

    /// The token to write, if a new generation was requested.
    pub(super) fn take_requested_generation(&self, epoch: Option<u64>) -> Option<Token> {
        let mut handoff = self.handoff.lock();
        let token = self.generation.lock().take_renewal(epoch)?;
        handoff.on_new_generation();
        Some(token)
    }

    /// Whether this node's write of the key will reach the tier after all that is there now.
    pub(crate) fn will_share_write(&self, key: &[u8]) -> bool {
        self.fleet.outbox.will_write(&self.name_of(key))
    }

    /// A value is copied a few times on its way to the tier, so it must be small beside the memory limit.
    pub(super) fn longest_shared(&self) -> usize {
        self.lane.space().budget().limit().map_or(usize::MAX, |limit| limit / 32).min(entry::LONGEST_VALUE)
    }

    /// The key's value, if it can be shared. It locks the store.
    pub(super) fn local_answer(&self, key: &[u8]) -> Option<(Stamp, Answer)> {
        let cache = self.cache.upgrade()?;
        let key = self.lane.space().key(key);
        let mut locked = cache.lock_key(&key);
        // Read under the lock, so that the value is not from before a flush that the stamp is from after.
        let stamp = self.stamp().filter(|_| !self.gives_hashes && self.stream.is_live())?;
        let now = locked.now();
        let written = locked.peek(&key)?;
        let is_shareable = written.text_contents().is_some_and(|text| text.len() <= self.longest_shared());
        let value = is_shareable.then_some(written).and_then(bytes_of)?;
        let fresh_for = written.deadline().map(|deadline| deadline.saturating_sub(now));
        Some((stamp, Answer { is_written: true, ..Answer::new(Some(value), fresh_for) }))
    }

    /// Whether the key's value may be one that a client gave to another node.
    pub(crate) async fn may_be_written(&self, key: &[u8]) -> bool {
        let Some(stamp) = self.stamp() else { return true };
        let mut tokens = GroupTokens::new(self, std::iter::once(key));
        let names: Vec<_> = std::iter::once(self.name_of(key)).chain(tokens.names()).collect();
        let call = self.fleet.tier.fetch(&names, stamp.fingerprint);
        let Ok(slots) = self.fleet.ask(names.len(), self.call_timeout(), call).await else { return true };
        tokens.read(&slots[1..], stamp);
        tokens.entry_in(&slots[0], 0, stamp).answer.is_some_and(|answer| answer.is_written)
    }

    pub(super) fn barrier(&self) -> Option<Arc<Barrier>> {
        self.cache.upgrade()?.barrier().cloned()
    }

    pub(crate) fn set_server(&self, server: u64) {
        self.server.store(server, Relaxed);
    }

    pub(super) fn on_notice(&self, notice: &Notice) {
        let outbox = &self.fleet.outbox;
        match notice {
            Notice::Changed { db, key } if *db == self.db && self.pattern.matches(key) => {
                self.stream.report_key(Channel::Fleet, key);
                self.lookups.wake(&[names::digest(&self.name_of(key))]);
            }
            Notice::Renewed { token, source } if source == self.name() => {
                self.on_generation(*token);
                outbox.notify();
            }
            Notice::Released(digests) => self.lookups.wake(digests),
            Notice::Asked { question, fingerprint } if self.can_confirm_for(*fingerprint) => {
                let is_following = self.stream.is_followed();
                let mut handoff = self.handoff.lock();
                // Pushed under the lock, so that the confirmation cannot overtake the promise.
                if handoff.on_question(*question, is_following) {
                    outbox.push_notice(Notice::Promised { question: *question });
                }
            }
            Notice::Promised { question } => self.handoff.lock().on_promise(*question),
            Notice::Confirmed { question } => {
                let is_complete = self.handoff.lock().on_confirmation(*question);
                if is_complete {
                    outbox.notify();
                }
            }
            _ => {}
        }
    }

    /// Empties memory if the token is new to this node.
    pub(super) fn on_generation(&self, token: Token) {
        let is_new = self.generation.lock().observe(token);
        if is_new {
            self.empty_memory(token.rows());
        }
    }

    /// The message may have been any invalidation.
    pub(super) fn on_unreadable_message(&self) {
        self.empty_memory(Rows::MayBeNew);
        self.fleet.outbox.notify();
    }

    fn empty_memory(&self, rows: Rows) {
        self.generation.lock().mark_uncertain();
        self.stream.report_flush(Channel::Fleet, rows);
    }

    /// Call it before memory is trusted again.
    pub(crate) fn on_feed_up(&self, continuity: Continuity) {
        if self.handoff.lock().on_feed_up(continuity) {
            self.fleet.outbox.notify();
        }
    }

    /// The feed has reported every change that is older than `lag`.
    pub(crate) fn on_feed_progress(&self, lag: Duration) {
        if self.stream.is_followed() {
            let mut handoff = self.handoff.lock();
            for question in handoff.take_confirmable(lag) {
                self.fleet.outbox.push_notice(Notice::Confirmed { question });
            }
        }
    }

    /// The fingerprint in a handoff. A node with other groupings removes other tokens, and so cannot vouch for this one's.
    fn followed_as(&self) -> Option<u64> {
        Some(self.fingerprint()? ^ self.digest_of_groupings())
    }

    /// A node that has yet to reload follows the same changes, under this one's former TTLs.
    fn can_confirm_for(&self, followed_as: u64) -> bool {
        let former = self.definition.lock().former;
        let former = former.and_then(|former| self.fingerprint_with(former.digest));
        [self.fingerprint(), former].contains(&Some(followed_as ^ self.digest_of_groupings()))
    }

    fn digest_of_groupings(&self) -> u64 {
        self.stream.membership.groupings().map_or(0, |groupings| groupings.digest())
    }

    /// Gives the question to send, or stops waiting for its answer.
    pub(super) fn advance_handoff(&self) -> Option<Notice> {
        if self.is_identifying.load(Relaxed) {
            return None;
        }
        let step = self.handoff.lock().next_step()?;
        match step {
            HandoffStep::Ask { question } => {
                // With no fingerprint nobody can answer, and the wait ends in a new generation.
                Some(Notice::Asked { question, fingerprint: self.followed_as()? })
            }
            HandoffStep::RenewGeneration => {
                self.request_generation(Rows::Known);
                None
            }
        }
    }

    pub(crate) fn is_handed_off(&self) -> bool {
        !self.is_identifying.load(Relaxed) && self.handoff.lock().is_complete()
    }

    pub(crate) async fn until_handed_off(&self) {
        self.fleet.until(|_| self.is_handed_off().then_some(())).await;
    }

    /// Queues flights that are claimed, and yet hold a place in the origin's queue, which bounds their memory.
    pub(crate) fn look_up(&self, flights: Vec<Arc<Flight>>) {
        if let Err(flights) = self.lookups.push(flights) {
            self.load_alone(flights);
        }
    }

    /// The claimed flights load as on a lone node, taking no lock and sharing nothing.
    pub(super) fn load_alone(&self, flights: Vec<Arc<Flight>>) {
        for flight in &flights {
            flight.set_sharing(Sharing::Alone);
        }
        self.lane.submit_claimed(flights);
    }

    fn stamp(&self) -> Option<Stamp> {
        let generation = self.generation.lock().current().filter(|_| self.has_joined.load(Relaxed))?;
        Some(Stamp { fingerprint: self.fingerprint()?, generation })
    }

    pub(super) fn access(&self, progress: &Progress) -> Access {
        if progress.failure().is_some()
            || self.lookups.is_closed()
            || !self.is_handed_off()
            || self.fingerprint().is_none()
            || !self.stream.is_followed()
        {
            return Access::Closed;
        }
        match self.stamp() {
            // The generation may have changed in the silence, or the tier may hold what the feed has yet to report.
            Some(_) if !self.stream.is_live() => Access::Closed,
            Some(stamp) => Access::Open(stamp),
            None if self.can_reach_generation() => Access::Soon,
            None => Access::Closed,
        }
    }

    /// Waits until the tier can be used and has acknowledged an item of the outbox, unless it is closed.
    pub(super) async fn stamp_after(&self, item: u64) -> Option<Stamp> {
        let check = |progress: &Progress| match self.access(progress) {
            Access::Open(stamp) if progress.acknowledged >= item => Some(Some(stamp)),
            Access::Open(_) | Access::Soon => None,
            Access::Closed => Some(None),
        };
        self.fleet.until(check).await
    }

    pub(super) fn call_timeout(&self) -> Duration {
        (self.lane.limits().timeout / 3).clamp(*CALL_TIMEOUT.start(), *CALL_TIMEOUT.end())
    }
}
