//! What a source has received from its feed and its fleet, and has yet to do to the store.
//!
//! A script can hold the store for seconds, and whoever listens must go on listening meanwhile. So listeners only
//! write here. A task of the source applies what they wrote, unless a reader who finds it overdue does so first.

use std::collections::VecDeque;
use std::sync::Arc;

use tidewall_store::{Budget, Charge, Purpose};

use super::{Channel, Doubt, FleetLink, Rows};

/// The bytes of keys that may wait: an eighth of the memory limit, within these bounds. More become a flush.
const KEY_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=16 << 20;
const IDLE_CAPACITY: usize = 64;

#[derive(Clone)]
pub(super) struct ChangedKey {
    pub key: Arc<[u8]>,
    pub channel: Channel,
    received_at: u64,
}

/// Work that needs every shard.
#[derive(Clone, Copy)]
pub(super) struct PendingFlush {
    /// The channel that asked for it first.
    pub channel: Channel,
    pub rows: Rows,
    /// A channel came up that may have missed changes.
    pub follows_gap: bool,
}

/// There was no room for a key, so a flush has taken the place of all that waited.
pub(super) struct Overflow;

#[derive(Clone, Copy)]
struct ChannelState {
    is_down: bool,
    /// After this time the channel counts as silent.
    live_until: u64,
}

/// Times are on the store's clock, which goes on while a machine is suspended.
pub(super) struct Inbox {
    keys: VecDeque<ChangedKey>,
    flush: Option<PendingFlush>,
    /// By [`Channel`].
    channels: [ChannelState; 2],
    /// By [`Doubt`].
    doubts: [bool; 2],
    /// When the oldest flush or change of a channel came that has not been applied.
    changed_at: Option<u64>,
    is_closed: bool,
    budget: Arc<Budget>,
    charge: Charge,
}

/// With its share of a queue that may be half empty.
fn weight(key: &[u8]) -> usize {
    key.len() + 2 * size_of::<usize>() + 2 * size_of::<ChangedKey>()
}

impl Inbox {
    /// The given channels are down, and the source does without the others.
    pub(super) fn new(channels: &[Channel], budget: &Arc<Budget>) -> Self {
        let state = |channel| ChannelState { is_down: channels.contains(&channel), live_until: u64::MAX };
        Self {
            keys: VecDeque::new(),
            flush: None,
            channels: [state(Channel::Feed), state(Channel::Fleet)],
            doubts: [false; 2],
            changed_at: None,
            is_closed: false,
            budget: Arc::clone(budget),
            charge: budget.charge(Purpose::Pending, 0),
        }
    }

    pub(super) fn push_key(&mut self, key: &[u8], channel: Channel, now: u64) -> Result<(), Overflow> {
        if self.is_closed {
            return Ok(());
        }
        let most = self.budget.limit().map_or(usize::MAX, |limit| limit / 8);
        let bytes = self.charge.bytes() + weight(key);
        if bytes > most.clamp(*KEY_BYTES.start(), *KEY_BYTES.end()) {
            let oldest = self.keys.front().map_or(now, |oldest| oldest.received_at);
            let flush = PendingFlush { channel, rows: Rows::MayBeNew, follows_gap: false };
            self.push_flush(flush, oldest);
            self.drop_keys();
            return Err(Overflow);
        }
        self.charge.set(bytes);
        self.keys.push_back(ChangedKey { key: key.into(), channel, received_at: now });
        Ok(())
    }

    pub(super) fn push_flush(&mut self, new: PendingFlush, received_at: u64) {
        let flush = self.flush.get_or_insert(new);
        flush.rows = flush.rows.max(new.rows);
        flush.follows_gap |= new.follows_gap;
        self.note_change(received_at);
    }

    pub(super) fn mark_down(&mut self, channel: Channel, now: u64) {
        if !std::mem::replace(&mut self.channels[channel as usize].is_down, true) {
            self.note_change(now);
        }
    }

    pub(super) fn mark_up(&mut self, channel: Channel, now: u64) {
        if std::mem::replace(&mut self.channels[channel as usize].is_down, false) {
            self.note_change(now);
        }
    }

    pub(super) fn renew(&mut self, channel: Channel, until: u64, now: u64) {
        // A reader may have set the values aside in the silence.
        if now >= std::mem::replace(&mut self.channels[channel as usize].live_until, until) {
            self.note_change(now);
        }
    }

    /// The source is no longer declared, so nobody would take its keys out.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.drop_keys();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn has_doubt(&self, doubt: Doubt) -> bool {
        self.doubts[doubt as usize]
    }

    pub(super) fn set_doubt(&mut self, doubt: Doubt, holds: bool, now: u64) {
        self.doubts[doubt as usize] = holds;
        self.note_change(now);
    }

    pub(super) fn is_down(&self, channel: Channel) -> bool {
        self.channels[channel as usize].is_down
    }

    /// Whether every channel is up and has been heard lately, and there is no doubt.
    pub(super) fn is_live(&self, now: u64) -> bool {
        self.is_heard(Channel::Fleet, now) && self.is_feed_live(now)
    }

    pub(super) fn fleet_link(&self, now: u64) -> FleetLink {
        if self.is_heard(Channel::Fleet, now) {
            FleetLink::Up
        } else if self.is_feed_live(now) {
            FleetLink::Lost
        } else {
            FleetLink::LostWithFeed
        }
    }

    fn is_feed_live(&self, now: u64) -> bool {
        self.is_heard(Channel::Feed, now) && !self.doubts.contains(&true)
    }

    fn is_heard(&self, channel: Channel, now: u64) -> bool {
        let state = self.channels[channel as usize];
        !state.is_down && now < state.live_until
    }

    /// Whether a flush is waiting that will open the gate.
    pub(super) fn will_open_gate(&self) -> bool {
        self.flush.is_some_and(|flush| flush.rows == Rows::MayBeNew)
    }

    /// When work that needs every shard falls due. A silence needs none while the values are set aside anyway.
    pub(super) fn all_shards_due(&self, is_trusted: bool) -> u64 {
        let silences = self.channels.iter().filter(|_| is_trusted).map(|channel| channel.live_until);
        silences.chain(self.changed_at).min().unwrap_or(u64::MAX)
    }

    /// When any work falls due.
    pub(super) fn due(&self, is_trusted: bool) -> u64 {
        self.all_shards_due(is_trusted).min(self.keys.front().map_or(u64::MAX, |oldest| oldest.received_at))
    }

    pub(super) fn has_changed(&self) -> bool {
        self.changed_at.is_some()
    }

    /// Every shard must be locked, and stay so until the flush and the channels' state have been applied.
    pub(super) fn take_flush(&mut self) -> Option<PendingFlush> {
        self.changed_at = None;
        self.flush.take()
    }

    pub(super) fn oldest_key(&self) -> Option<ChangedKey> {
        self.keys.front().cloned()
    }

    /// Takes the key out, unless another thread has. Its shard must be locked, and stay so until it is applied.
    pub(super) fn take_key(&mut self, changed: &ChangedKey) -> bool {
        if self.keys.pop_front_if(|oldest| Arc::ptr_eq(&oldest.key, &changed.key)).is_none() {
            return false;
        }
        self.charge.set(self.charge.bytes() - weight(&changed.key));
        if self.keys.is_empty() {
            self.keys.shrink_to(IDLE_CAPACITY);
        }
        true
    }

    fn note_change(&mut self, received_at: u64) {
        self.changed_at = Some(self.changed_at.map_or(received_at, |earlier| earlier.min(received_at)));
    }

    fn drop_keys(&mut self) {
        self.keys = VecDeque::new();
        self.charge.set(0);
    }
}
