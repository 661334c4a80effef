//! Which other nodes may still trust their memory.
//!
//! A node trusts its memory only for [`LONGEST_SILENCE`] after it sent a message that came back to it, and every node
//! gets the messages in one order. So whoever has been listening for that long knows them all, frozen or not. A node
//! that has just subscribed is told of the earlier ones, or else waits that long.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::listen::LONGEST_SILENCE;
use crate::runtime::millis;

/// With a margin for the rounding of clocks.
const TRUST: Duration = LONGEST_SILENCE.saturating_add(Duration::from_millis(100));
/// Stands for the nodes that were last heard before this one subscribed.
pub(super) const UNHEARD: u128 = 0;

pub(super) struct Roster {
    /// When each node's trust ends, unless it is heard again.
    lapses: HashMap<u128, Instant>,
    /// A node that has left may be heard once more, and its entry in `lapses` lasts as long as this one.
    left: Vec<u128>,
}

impl Roster {
    pub(super) fn new(subscribed: Instant) -> Self {
        Self { lapses: HashMap::from([(UNHEARD, subscribed + TRUST)]), left: Vec::new() }
    }

    pub(super) fn on_heard(&mut self, node: u128) {
        self.lapses.insert(node, Instant::now() + TRUST);
    }

    pub(super) fn on_left(&mut self, node: u128) {
        self.left.push(node);
    }

    /// Until when there may be nodes that this one does not know.
    pub(super) fn incomplete_until(&self) -> Option<Instant> {
        self.lapses.get(&UNHEARD).copied()
    }

    /// Every message has been received that was sent before `time`, so a node whose trust had ended cannot renew it.
    pub(super) fn forget_lapsed(&mut self, time: Instant) {
        self.lapses.retain(|_, lapse| *lapse > time);
        self.left.retain(|node| self.lapses.contains_key(node));
    }

    /// Each node, and when its trust ends.
    pub(super) fn trusting(&self) -> impl Iterator<Item = (u128, Instant)> {
        self.lapses.iter().filter(|(node, _)| !self.left.contains(node)).map(|(&node, &lapse)| (node, lapse))
    }

    /// Each node with the milliseconds of trust that it has left, for a node that has just been heard first.
    pub(super) fn to_list(&self) -> Vec<(u128, u32)> {
        let now = Instant::now();
        let left = |lapse: Instant| millis(lapse.saturating_duration_since(now)) as u32 + 1;
        self.trusting().map(|(node, lapse)| (node, left(lapse))).collect()
    }

    /// Takes the list of a node that has heard this one, and so knows all that came before it.
    pub(super) fn merge(&mut self, list: &[(u128, u32)]) {
        let now = Instant::now();
        let Some(unheard) = self.lapses.remove(&UNHEARD) else { return };
        for &(node, left) in list {
            let lapse = now + TRUST.min(Duration::from_millis(left.into()));
            let lapse = if node == UNHEARD { lapse.min(unheard) } else { lapse };
            self.lapses.entry(node).and_modify(|known| *known = lapse.max(*known)).or_insert(lapse);
        }
    }
}
