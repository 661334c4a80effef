//! The one path by which a change reaches a source's memory, gate, settling times and fleet.
//!
//! A client's change comes here directly. Those of the feed and of other nodes come through the stream's inbox.
//! A changed group goes there as those of its keys that matter on this node.

use std::sync::Arc;
use std::time::Duration;

use tidewall_store::{Flushed, Key, Locked};

use super::Source;
use crate::api::{Group, Grouping, Groupings};
use crate::fleet::{ChangeKind, Member};
use crate::runtime::{jittered, millis};
use crate::stream::{Cause, Change, ChangeSink, Channel, Removed, Rows};

impl ChangeSink for Source {
    fn apply(&self, locked: &mut Locked, change: Change, cause: Cause) -> Removed {
        // The fleet comes first, so that a load which begins once memory has changed finds the change in the outbox.
        // For the same reason the feed's changes go to the outbox before they go to the inbox.
        if let Some(member) = self.member.as_ref().filter(|_| cause == Cause::Client) {
            publish(member, locked, change);
        }
        let mut removed = Removed::default();
        match change {
            Change::Invalidate(key) | Change::Write(key) => {
                self.stream.drop_set_aside(locked, key);
                if let Some(gate) = &*self.gate.load() {
                    gate.announce(key.bytes());
                }
                if let Some(settling) = &*self.settling.load() {
                    settling.mark(key.hash(), locked.now());
                }
                // Of two nodes' writes at once, the one that reaches the tier last is the one that every node keeps.
                let has_later_write = cause == Cause::Received(Channel::Fleet)
                    && self.member.as_ref().is_some_and(|member| member.will_share_write(key.bytes()));
                if matches!(change, Change::Write(_)) {
                    self.stream.membership.enter(key.bytes());
                } else if !has_later_write {
                    removed.had_value = locked.remove(key);
                }
                if matches!(change, Change::Write(_)) {
                    self.audit.note_write(key, locked.now());
                } else if removed.had_value {
                    self.audit.note_invalidation(key.bytes());
                }
            }
            Change::Deadline(..) => {}
            Change::Flush(rows) => {
                if let Some(gate) = self.gate.load().as_ref().filter(|_| rows == Rows::MayBeNew) {
                    gate.open();
                }
                if let Some(settling) = &*self.settling.load() {
                    settling.mark_all(locked.now());
                }
                self.stream.membership.clear();
                let flushed = locked.flush(&self.stream.spaces());
                if self.may_warm_hot_keys(rows, cause, locked.now()) {
                    self.collect_hot_keys(flushed, locked.now());
                } else {
                    removed.flushed = flushed;
                }
            }
        }
        removed
    }

    fn has_barrier(&self) -> bool {
        self.barrier.as_ref().is_some_and(|barrier| barrier.is_supported)
    }

    fn settle(&self) -> Duration {
        self.lane.limits().settle
    }
}

impl Source {
    /// Whoever sends FLUSHALL wants an empty cache. Every other flush only stands for rows that have changed.
    fn may_warm_hot_keys(&self, rows: Rows, cause: Cause, now: u64) -> bool {
        match (cause, rows) {
            (Cause::Reload, _) | (Cause::Client, Rows::Known) => {
                self.warm.hot.clear();
                false
            }
            // It is another node's FLUSHALL, unless this node's feed reports a flush at about the same time.
            (Cause::Received(Channel::Fleet), Rows::Known) => self.stream.has_feed(),
            _ => {
                self.warm.hot.mark_needed(now);
                true
            }
        }
    }

    fn collect_hot_keys(&self, flushed: Flushed, now: u64) {
        let hot = Arc::clone(&self.warm.hot);
        let clears = hot.clears();
        let budget = Arc::clone(self.space.budget());
        self.stream.upkeep.free_after(flushed, move |flushed| hot.collect(flushed, &budget, now, clears));
    }

    /// Tells all that knows a group without its keys, and then reports the keys. A key that is entered too late for
    /// that finds the others told already.
    pub(crate) fn apply_to_group(&self, group: Group) {
        if let Some(member) = &self.member {
            member.remove_group_from_tier(group);
        }
        if let Some(gate) = &*self.gate.load() {
            gate.announce_group(group);
        }
        if let Some(settling) = &*self.settling.load() {
            settling.mark(group.0, self.space.now());
        }
        self.stream.report_group(group);
    }

    /// Empties the source if the groupings differ from those before.
    pub(crate) fn set_groupings(&self, groupings: &[Grouping]) {
        let groupings = Groupings::new(&self.pattern, groupings).map(Arc::new);
        if groupings == self.stream.membership.groupings() {
            return;
        }
        // The tier may have entries from an earlier time with these groupings, whose tokens nobody removed since.
        let was_followed =
            self.stream.is_followed() || self.stream.feed_status().is_some_and(|status| status.losses > 0);
        if let Some(member) = self.member.as_ref().filter(|_| was_followed) {
            member.request_generation(Rows::Known);
        }
        self.stream.membership.set_groupings(groupings.clone());
        if let Some(gate) = &*self.gate.load() {
            gate.set_groupings(groupings);
        }
        self.stream.report_flush(Channel::Feed, Rows::Known);
    }

    /// Whether no change to a row could make a difference to anybody.
    pub(crate) fn holds_nothing(&self) -> bool {
        self.member.is_none()
            && self.gate.load().is_none()
            && self.settling.load().is_none()
            && !self.stream.membership.is_used()
    }
}

fn publish(member: &Member, locked: &mut Locked, change: Change) {
    match change {
        Change::Invalidate(key) => member.publish(key.bytes(), ChangeKind::Removal),
        Change::Write(key) => member.publish(key.bytes(), ChangeKind::Write),
        Change::Deadline(key, deadline) => {
            let kind = match locked.peek(key).map(|entry| entry.deadline().unwrap_or(u64::MAX)) {
                Some(old) if deadline.is_none_or(|new| new >= old) => ChangeKind::LaterDeadline,
                Some(_) => ChangeKind::SoonerDeadline,
                // This node has no value to compare with the tier's, so the other nodes drop theirs.
                None => ChangeKind::Removal,
            };
            member.publish(key.bytes(), kind);
        }
        Change::Flush(rows) => member.request_generation(rows),
    }
}

/// For the server: see [`internal`](crate::internal).
#[doc(hidden)]
impl Source {
    /// Drops all that is known of a key, and says whether it had a fresh value.
    pub fn invalidate(&self, locked: &mut Locked, key: &Key) -> bool {
        self.apply(locked, Change::Invalidate(key), Cause::Client).had_value
    }

    /// Call it under the lock that replaces the key's value, which a fleet then shares.
    pub fn announce(&self, locked: &mut Locked, key: &Key) {
        self.apply(locked, Change::Write(key), Cause::Client);
    }

    /// Call it under the lock that then gives the key's value this deadline. Says whether there is a fleet to tell.
    pub fn announce_deadline(&self, locked: &mut Locked, key: &Key, deadline: Option<u64>) -> bool {
        self.apply(locked, Change::Deadline(key, deadline), Cause::Client);
        self.member.is_some()
    }

    /// Makes sure that the observer hears of the key's next change, even if memory has nothing of it.
    pub fn watch(&self, locked: &Locked, key: &Key) {
        debug_assert!(locked.holds(key));
        self.stream.membership.enter(key.bytes());
    }

    /// Applies the changes that were received by `now`. The caller must hold no shard, but may own the store.
    #[inline(always)]
    pub fn catch_up(&self, now: u64) {
        self.stream.catch_up(now, self);
    }

    /// The deadline of a value that is stored now, with its jitter.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        let options = self.options.load();
        self.capped(options.ttl.map(|ttl| jittered(now, now + millis(ttl), options.jitter)), now)
    }

    /// The deadline to use in place of `deadline`, which is sooner while the feed or the fleet is down.
    pub fn capped(&self, deadline: Option<u64>, now: u64) -> Option<u64> {
        if self.keeps_nothing() { Some(now - 1) } else { self.stream.cap_deadline(deadline, now) }
    }
}
