//! Which primary of the shared Redis serves each slot.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::address::Address;
use crate::host::Slots;

#[derive(Default)]
pub struct Topology {
    /// In the order of their addresses, so that all nodes count them alike.
    pub(crate) primaries: Vec<Arc<Primary>>,
    /// In the order of slots.
    pub(crate) ranges: Vec<(RangeInclusive<u16>, Address)>,
    /// Why there are no primaries, once that is known.
    pub(crate) failure: Option<String>,
}

pub(crate) struct Primary {
    pub address: Address,
    /// It has left a PING unanswered, so commands for it fail at once.
    pub is_silent: AtomicBool,
}

impl Topology {
    /// The topology that follows this one. A primary that stays keeps its record, which its probe writes to.
    pub(crate) fn updated(&self, ranges: Slots) -> Self {
        let ranges: Vec<_> =
            ranges.into_iter().map(|(slots, address)| (slots, Address::from(address))).collect();
        let primary = |address: &Address| match self.primary(address) {
            Some(known) => Arc::clone(known),
            None => Arc::new(Primary { address: Arc::clone(address), is_silent: false.into() }),
        };
        let addresses: BTreeSet<_> = ranges.iter().map(|(_, address)| address).collect();
        Self { primaries: addresses.into_iter().map(primary).collect(), ranges, failure: None }
    }

    pub fn primary_count(&self) -> usize {
        self.primaries.len()
    }

    /// Whether the shared Redis has been asked, with or without success.
    pub fn is_known(&self) -> bool {
        !self.primaries.is_empty() || self.failure.is_some()
    }

    /// The primary that carries plain channels. With one for all, PUBLISH counts every subscriber.
    pub fn home(&self) -> Option<&Address> {
        self.primaries.first().map(|primary| &primary.address)
    }

    pub fn owner_of(&self, slot: u16) -> Option<&Address> {
        let index = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        self.ranges.get(index).filter(|(slots, _)| slots.contains(&slot)).map(|(_, address)| address)
    }

    pub(crate) fn primary(&self, address: &str) -> Option<&Arc<Primary>> {
        self.primaries.iter().find(|primary| *primary.address == *address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.primaries.iter().map(|primary| &primary.address)
    }
}
