//! Groups in the shared tier, where no node knows all of a group's keys.
//!
//! Each group has a random token there, which a change to the group removes. A load reads the tokens of its key's
//! groups before its query, and mixes them into its entry's stamp. So once a token is gone, every entry that was
//! loaded under it is a miss, and so is the entry of a load that is still under way.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::xxh3_128;

use super::entry::{self, Answer, Entry, Stamp};
use super::generation::Token;
use super::{Member, names};
use crate::api::{Group, Groups, Owner, Slot, TierError, random_token};
use crate::runtime::millis;

/// More than a token's record takes, so that a fetch never leaves one out.
pub(super) const TOKEN_RECORD_BYTES: usize = 128;
/// How soon a token is looked for again while another load is making it.
const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// The groups of some keys of one source, and what the tier has for them. Without groupings it does nothing.
pub(super) struct GroupTokens<'m> {
    member: &'m Member,
    of_keys: Vec<Groups>,
    groups: BTreeMap<Group, Found>,
}

#[derive(Default)]
struct Found {
    token: Option<Bytes>,
    /// How long the token has left.
    ttl: Duration,
    settling_for: Duration,
}

impl<'m> GroupTokens<'m> {
    pub(super) fn new<'k>(member: &'m Member, keys: impl Iterator<Item = &'k [u8]>) -> Self {
        let of_keys: Vec<_> = match member.stream.membership.groupings() {
            Some(groupings) => keys.map(|key| groupings.of_key(key)).collect(),
            None => Vec::new(),
        };
        let groups = of_keys.iter().flatten().map(|&group| (group, Found::default())).collect();
        Self { member, of_keys, groups }
    }

    /// The groups' names in the tier.
    pub(super) fn names(&self) -> impl Iterator<Item = Bytes> {
        self.groups.keys().map(|&group| self.name_of(group))
    }

    /// Takes the slots that were fetched for [`names`](Self::names).
    pub(super) fn read(&mut self, slots: &[Slot], stamp: Stamp) {
        for (found, slot) in self.groups.values_mut().zip(slots) {
            *found = Found::read(slot, stamp);
        }
    }

    /// Fetches the tokens, and makes or extends those that would not outlast an entry. Some may still be missing.
    pub(super) async fn obtain(&mut self, stamp: Stamp, limit: Duration) {
        let deadline = Instant::now() + limit;
        let names: Vec<_> = self.names().collect();
        if names.is_empty() {
            return;
        }
        let fleet = &self.member.fleet;
        let Ok(slots) = fleet.ask(names.len(), limit, fleet.tier.fetch(&names, stamp.fingerprint)).await
        else {
            return;
        };
        self.read(&slots, stamp);
        let mut wanted = self.groups_where(|found| found.token.is_none() || found.ttl < self.entry_life());
        let mut pause = FIRST_PAUSE;
        while !wanted.is_empty() && self.renew(&wanted, stamp, deadline).await.is_ok() {
            wanted = self.groups_where(|found| found.token.is_none());
            if wanted.is_empty() || Instant::now() + 2 * pause >= deadline {
                return;
            }
            sleep(pause).await;
            pause *= 2;
        }
    }

    /// The stamp of the entry of the key at `position`. There is none unless all of its groups have tokens.
    pub(super) fn stamp_of(&self, position: usize, stamp: Stamp) -> Option<Stamp> {
        let Some(groups) = self.of_keys.get(position) else { return Some(stamp) };
        let mut bytes = stamp.generation.0.to_le_bytes().to_vec();
        for group in groups {
            bytes.put_u64_le(group.0);
            bytes.put_slice(self.groups[group].token.as_ref()?);
        }
        Some(Stamp { generation: Token(xxh3_128(&bytes)), ..stamp })
    }

    /// The entry in the slot of the key at `position`, or an empty one if a group has changed since it was loaded.
    pub(super) fn entry_in(&self, slot: &Slot, position: usize, stamp: Stamp) -> Entry {
        self.stamp_of(position, stamp)
            .map(|stamp| Entry::read(slot.record.as_ref(), stamp))
            .unwrap_or_default()
    }

    /// What is left of the longest settling period among the groups of the key at `position`.
    pub(super) fn settling_for(&self, position: usize) -> Duration {
        let groups = self.of_keys.get(position).into_iter().flatten();
        groups.map(|group| self.groups[group].settling_for).max().unwrap_or_default()
    }

    /// A change revokes the group's lock, so a token that it removed is never written back.
    async fn renew(&mut self, groups: &[Group], stamp: Stamp, deadline: Instant) -> Result<(), TierError> {
        let fleet = &self.member.fleet;
        let names: Vec<_> = groups.iter().map(|&group| self.name_of(group)).collect();
        let owner = Owner::random();
        let limit = || deadline.saturating_duration_since(Instant::now());
        let locking = fleet.tier.lock(&names, stamp.fingerprint, owner, self.member.call_timeout());
        let slots = fleet.ask(names.len(), limit(), locking).await?;
        let life = Some(2 * millis(self.entry_life()));
        let mut written = Vec::new();
        let mut records = Vec::new();
        for ((&group, name), slot) in groups.iter().zip(names).zip(slots) {
            let mut found = Found::read(&slot, stamp);
            if slot.locked_for.is_none() {
                let token =
                    found.token.take().unwrap_or_else(|| random_token().to_le_bytes().to_vec().into());
                records.push((name, Some(Answer::new(Some(token.clone()), life).into_record(stamp))));
                written.push((group, token));
            }
            self.groups.insert(group, found);
        }
        if records.is_empty() {
            return Ok(());
        }
        let releasing = fleet.tier.release(&records, stamp.fingerprint, owner);
        let were_held = fleet.ask(records.len(), limit(), releasing).await?;
        for ((group, token), was_held) in written.into_iter().zip(were_held) {
            self.groups.entry(group).or_default().token = was_held.then_some(token);
        }
        Ok(())
    }

    fn groups_where(&self, is_wanted: impl Fn(&Found) -> bool) -> Vec<Group> {
        self.groups.iter().filter(|(_, found)| is_wanted(found)).map(|(&group, _)| group).collect()
    }

    /// How long a loaded entry stays in the tier. A token is made for twice that, so that most loads only read it.
    fn entry_life(&self) -> Duration {
        Duration::from_millis(entry::stay_of(self.member.ttls().value.map(millis)))
    }

    fn name_of(&self, group: Group) -> Bytes {
        names::group(self.member.name(), group)
    }
}

impl Found {
    fn read(slot: &Slot, stamp: Stamp) -> Self {
        Self {
            token: Entry::read(slot.record.as_ref(), stamp).answer.and_then(|answer| answer.value),
            ttl: slot.record.as_ref().map_or(Duration::ZERO, |record| record.ttl),
            settling_for: slot.settling_for,
        }
    }
}
