//! Hearing the other nodes, and noticing when something was not heard.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::link::Session;
use super::message::{Message, Notice};
use super::{Fleet, Subscription, TierError};
use crate::clock::millis;
use crate::source::Link;

/// The link is lost when the last of its own messages that a node has heard is this old. That bounds a
/// backlog as well as a silence.
const LONGEST_SILENCE: Duration = Duration::from_millis(2500);
/// Sources hear of the link's life in steps of this many milliseconds, and not for each message.
const RENEWAL_STEP_MS: u64 = 100;
/// A sender that comes back after this long has had a gap of its own, and makes up for it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
/// Allows for a message's time on the way, when telling which of two nodes subscribed first.
const TRANSIT: Duration = Duration::from_secs(1);

pub(super) struct Listener<'a> {
    fleet: &'a Fleet,
    session: &'a Session,
    /// The number of each sender's last message, and when it came.
    senders: HashMap<u128, (u64, Instant)>,
    /// When the last of its own messages that it has heard was sent.
    heard_up_to: Instant,
    /// When the silence will be too long, on the store's clock. `Instant` stops while a machine is suspended.
    silent_at: u64,
    has_warned: bool,
}

impl<'a> Listener<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &'a Session) -> Self {
        let silent_at = fleet.clock.now() + millis(LONGEST_SILENCE);
        Self {
            fleet,
            session,
            senders: HashMap::new(),
            heard_up_to: session.began,
            silent_at,
            has_warned: false,
        }
    }

    pub(super) async fn run(
        mut self,
        mut subscription: Box<dyn Subscription>,
    ) -> Result<Infallible, TierError> {
        loop {
            let deadline = self.heard_up_to + LONGEST_SILENCE;
            let heard = timeout_at(deadline, subscription.next()).await.ok();
            // A process that was frozen finds messages waiting, which say nothing of the present.
            let heard =
                heard.filter(|_| Instant::now() <= deadline && self.fleet.clock.now() <= self.silent_at);
            let silent = || TierError::new(format!("no heartbeat came back for {LONGEST_SILENCE:?}"));
            match Message::parse(heard.ok_or_else(silent)??) {
                Some(message) => self.take(message)?,
                None => self.take_unreadable(),
            }
        }
    }

    fn take(&mut self, message: Message) -> Result<(), TierError> {
        let (now, uptime) = (Instant::now(), Duration::from_millis(message.uptime));
        let before = self.senders.insert(message.sender, (message.number, now)).map(|(number, _)| number);
        // A sender's first message is empty, so only those after it matter.
        let is_younger = uptime.saturating_add(TRANSIT) < now - self.session.began;
        if before.or(is_younger.then_some(1)).is_some_and(|before| message.number.saturating_sub(before) > 1)
        {
            return Err(TierError::new("a message was lost"));
        }
        let is_own = message.sender == self.session.id;
        if is_own {
            self.heard_up_to = self.session.began + uptime.min(now - self.session.began);
            self.renew_trust(now - self.heard_up_to);
            self.session.echoed.notify_one();
            self.senders.retain(|_, (_, at)| now - *at < FORGOTTEN_AFTER);
            let nodes = self.senders.values().filter(|(_, at)| now - *at < LONGEST_SILENCE).count();
            self.fleet.counters.nodes.store(nodes, Relaxed);
        }
        if !message.notices.is_empty() {
            let is_for_us = |notice: &&Notice| !is_own || matches!(notice, Notice::Asked { .. });
            for source in self.fleet.sources() {
                message.notices.iter().filter(is_for_us).for_each(|notice| source.hear(notice));
            }
        }
        Ok(())
    }

    /// Every message has been heard that was sent more than `age` ago.
    fn renew_trust(&mut self, age: Duration) {
        self.silent_at = self.fleet.clock.now() + millis(LONGEST_SILENCE.saturating_sub(age));
        if self.silent_at.abs_diff(self.fleet.heard_until.load(Relaxed)) >= RENEWAL_STEP_MS {
            self.fleet.heard_until.store(self.silent_at, Relaxed);
            self.fleet.sources().iter().for_each(|source| source.hear_until(Link::Tier, self.silent_at));
        }
    }

    /// It may have been any invalidation.
    fn take_unreadable(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a message in the shared tier is of an unknown format; each such empties this node"
            );
        }
        self.fleet.sources().iter().for_each(|source| source.hear_anything());
    }
}
