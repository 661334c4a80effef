//! Receiving the other nodes' messages, and noticing when one was missed.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Fleet;
use super::link::Session;
use super::message::{Message, Notice};
use super::sync::SyncListener;
use crate::api::{Subscription, TierError};
use crate::runtime::millis;
use crate::stream::Channel;

/// The link is lost when the last of its own messages that a node has received is this old. That bounds a
/// backlog as well as a silence.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_millis(2500);
/// Sources are told of the link's life in steps of this many milliseconds, and not for each message.
const RENEWAL_STEP_MS: u64 = 100;
/// A sender that comes back after this long has had a gap of its own, and replays what it had not sent.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
/// Allows for a message's time on the way, when telling which of two nodes subscribed first.
const TRANSIT: Duration = Duration::from_secs(1);

pub(super) struct Listener<'a> {
    fleet: &'a Fleet,
    session: &'a Session,
    /// The number of each sender's last message, and when it came.
    senders: HashMap<u128, (u64, Instant)>,
    /// When the last of its own messages that it has received was sent.
    received_up_to: Instant,
    /// When the silence will be too long, on the store's clock. `Instant` stops while a machine is suspended.
    silent_at: u64,
    has_warned: bool,
    sync: SyncListener<'a>,
}

impl<'a> Listener<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &'a Session) -> Self {
        let silent_at = fleet.clock.now() + millis(LONGEST_SILENCE);
        Self {
            fleet,
            session,
            senders: HashMap::new(),
            received_up_to: session.began,
            silent_at,
            has_warned: false,
            sync: SyncListener::new(fleet, session),
        }
    }

    pub(super) async fn run(
        mut self,
        mut subscription: Box<dyn Subscription>,
    ) -> Result<Infallible, TierError> {
        loop {
            let deadline = self.received_up_to + LONGEST_SILENCE;
            let received = timeout_at(deadline, subscription.next()).await.ok();
            // A process that was frozen finds messages waiting, which say nothing of the present.
            let received =
                received.filter(|_| Instant::now() <= deadline && self.fleet.clock.now() <= self.silent_at);
            let silent = || TierError::new(format!("no heartbeat came back for {LONGEST_SILENCE:?}"));
            match Message::parse(received.ok_or_else(silent)??) {
                Some(message) => self.on_message(message)?,
                None => self.on_unreadable_message(),
            }
        }
    }

    fn on_message(&mut self, message: Message) -> Result<(), TierError> {
        let now = Instant::now();
        let uptime = Duration::from_millis(message.uptime);
        let before = self.senders.insert(message.sender, (message.number, now)).map(|(number, _)| number);
        // A sender's first message is empty, so only those after it matter.
        let is_younger = uptime.saturating_add(TRANSIT) < now - self.session.began;
        if before.or(is_younger.then_some(1)).is_some_and(|before| message.number.saturating_sub(before) > 1)
            || message.notices.iter().any(|notice| self.shows_missed_end(notice))
        {
            return Err(TierError::new("a message was lost"));
        }
        let is_own = message.sender == self.session.id;
        if is_own {
            self.received_up_to = self.session.began + uptime.min(now - self.session.began);
            self.renew_trust(now - self.received_up_to);
            self.session.echoed.notify_one();
            self.senders.retain(|_, (_, received_at)| now - *received_at < FORGOTTEN_AFTER);
            let nodes =
                self.senders.values().filter(|(_, received_at)| now - *received_at < LONGEST_SILENCE).count();
            self.fleet.counters.nodes.store(nodes, Relaxed);
        }
        if !message.notices.is_empty() {
            let is_for_us = |notice: &&Notice| !is_own || matches!(notice, Notice::Asked { .. });
            for member in self.fleet.members() {
                for notice in message.notices.iter().filter(is_for_us) {
                    member.on_notice(notice);
                }
            }
        }
        if is_own {
            self.sync.on_own_message(&message, self.received_up_to);
        } else {
            self.sync.on_other_message(&message);
        }
        Ok(())
    }

    /// No later number shows the loss of a session's last messages, so its sender says what the last was.
    fn shows_missed_end(&self, notice: &Notice) -> bool {
        let Notice::Left { node, last_number: Some(last) } = notice else { return false };
        self.senders.get(node).is_some_and(|(received, _)| received < last)
    }

    /// Every message has been received that was sent more than `age` ago.
    fn renew_trust(&mut self, age: Duration) {
        self.silent_at = self.fleet.clock.now() + millis(LONGEST_SILENCE.saturating_sub(age));
        if self.silent_at.abs_diff(self.fleet.live_until.load(Relaxed)) >= RENEWAL_STEP_MS {
            self.fleet.live_until.store(self.silent_at, Relaxed);
            for member in self.fleet.members() {
                member.stream.renew(Channel::Fleet, self.silent_at);
            }
        }
    }

    fn on_unreadable_message(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a message in the shared tier is of an unknown format; each such empties this node"
            );
        }
        for member in self.fleet.members() {
            member.on_unreadable_message();
        }
    }
}
