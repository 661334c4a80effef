//! Who tracks what, and sending them invalidations.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Weak};

use tidewall_resp::{Output, Protocol};
use tidewall_store::{Budget, Charge, Interest, Purpose};
use tokio::time::Instant;

use super::keys::{Entry, Keys};
use crate::state::clients::Client;
use crate::state::events::channels::Name;
use crate::state::events::frame::Frame;

/// The table may take this part of the memory limit.
const SHARE_OF_LIMIT: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Reads,
    OptIn,
    OptOut,
    Broadcast,
}

pub(crate) struct Tracker {
    pub client: Arc<Client>,
    pub mode: Mode,
    /// It is not told of its own changes.
    pub skips_own: bool,
    pub redirect: Option<Redirect>,
    /// An invalidation found the client of `redirect` gone.
    pub is_broken: Cell<bool>,
    pub prefixes: BTreeSet<Name>,
    pub _charge: Charge,
    pub _interest: Interest,
}

pub(crate) struct Redirect {
    pub id: u64,
    pub client: Weak<Client>,
}

#[derive(Default)]
pub(crate) struct Registry {
    trackers: BTreeMap<u64, Tracker>,
    by_prefix: BTreeMap<Name, BTreeSet<u64>>,
    keys: Keys,
    most_keys: usize,
    most_bytes: usize,
    charge: Option<Charge>,
    /// Whether a task is invalidating the keys that lapse.
    pub has_timer: bool,
}

/// With no keys, it invalidates everything.
fn invalidation<K: AsRef<[u8]>>(keys: Option<&[K]>) -> Frame<impl Fn(&mut Output)> {
    Frame::new(move |out: &mut Output| {
        let head: &[&str] = match out.protocol {
            Protocol::Resp2 => &["message", "__redis__:invalidate"],
            Protocol::Resp3 => &["invalidate"],
        };
        out.push(head.len() + 1);
        for part in head {
            out.bulk(part);
        }
        let Some(keys) = keys else { return out.null() };
        out.array(keys.len());
        for key in keys {
            out.bulk(key);
        }
    })
}

impl Tracker {
    /// The options of CLIENT TRACKING ON that make another server track alike.
    pub(crate) fn options(&self) -> Vec<Vec<u8>> {
        let mut options: Vec<&[u8]> = match self.mode {
            Mode::Reads => vec![],
            Mode::OptIn => vec![b"optin"],
            Mode::OptOut => vec![b"optout"],
            Mode::Broadcast => vec![b"bcast"],
        };
        if !self.prefixes.contains(&[][..]) {
            options.extend(self.prefixes.iter().flat_map(|prefix| [b"prefix", &**prefix]));
        }
        options.extend(self.skips_own.then_some(&b"noloop"[..]));
        options.into_iter().map(Vec::from).collect()
    }

    fn send(&self, frame: &mut Frame<impl Fn(&mut Output)>) {
        let Some(redirect) = &self.redirect else { return push_in_resp3(&self.client, frame) };
        let Some(target) = redirect.client.upgrade().filter(|target| !target.is_closing()) else {
            self.is_broken.set(true);
            let write = |out: &mut Output| {
                out.push(2);
                out.bulk("tracking-redir-broken");
                out.integer(redirect.id);
            };
            return push_in_resp3(&self.client, &mut Frame::new(write));
        };
        // Held over the push, so that the target cannot stop being a subscriber meanwhile.
        let profile = target.profile.lock();
        if profile.protocol == Protocol::Resp3 || profile.subscriptions != [0; 3] {
            target.push(frame.encoded(profile.protocol));
        }
    }

    fn is_spared(&self, writer: Option<u64>) -> bool {
        self.skips_own && writer == Some(self.client.id)
    }
}

fn push_in_resp3(client: &Client, frame: &mut Frame<impl Fn(&mut Output)>) {
    if client.profile.lock().protocol == Protocol::Resp3 {
        client.push(frame.encoded(Protocol::Resp3));
    }
}

impl Registry {
    /// No number of keys is too many if `most_keys` is 0.
    pub(crate) fn set_bounds(&mut self, most_keys: usize, budget: &Arc<Budget>) {
        self.most_keys = if most_keys == 0 { usize::MAX } else { most_keys };
        self.most_bytes = budget.limit().map_or(usize::MAX, |limit| limit / SHARE_OF_LIMIT);
        self.charge.get_or_insert_with(|| budget.charge(Purpose::Clients, 0));
        self.enforce_bounds();
    }

    pub(crate) fn tracker(&self, client: u64) -> Option<&Tracker> {
        self.trackers.get(&client)
    }

    /// It must have all the prefixes of any tracker that it replaces.
    pub(crate) fn insert(&mut self, tracker: Tracker) {
        for prefix in &tracker.prefixes {
            self.by_prefix.entry(Arc::clone(prefix)).or_default().insert(tracker.client.id);
        }
        self.trackers.insert(tracker.client.id, tracker);
    }

    pub(crate) fn remove(&mut self, client: u64) {
        let Some(tracker) = self.trackers.remove(&client) else { return };
        for prefix in &tracker.prefixes {
            if self.by_prefix.get_mut(prefix).is_some_and(|ids| ids.remove(&client) && ids.is_empty()) {
                self.by_prefix.remove(prefix);
            }
        }
        if self.is_empty() {
            self.invalidate_all();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.trackers.is_empty()
    }

    pub(crate) fn has_prefixes(&self) -> bool {
        !self.by_prefix.is_empty()
    }

    pub(crate) fn counts(&self) -> [usize; 4] {
        [self.trackers.len(), self.keys.len(), self.keys.readers(), self.by_prefix.len()]
    }

    /// Says whether the client will hear of the key's next change.
    pub(crate) fn note_read(&mut self, client: u64, key: &[u8]) -> bool {
        let Some(tracker) = self.tracker(client) else { return false };
        if tracker.mode == Mode::Broadcast {
            // Its prefixes do not overlap, so only the nearest can match.
            let nearest = tracker.prefixes.range::<[u8], _>((Unbounded, Included(key))).next_back();
            return nearest.is_some_and(|prefix| key.starts_with(prefix));
        }
        self.enter(client, key);
        self.enforce_bounds();
        true
    }

    /// Invalidates the key at `time`, if nothing has by then.
    pub(crate) fn lapse_at(&mut self, client: u64, key: &[u8], time: Instant) {
        self.enter(client, key);
        self.keys.lapse_at(key, time);
        self.enforce_bounds();
    }

    /// Says whether more keys are waiting to lapse.
    pub(crate) fn invalidate_lapsed(&mut self, now: Instant) -> bool {
        while let Some(entry) = self.keys.take_lapsed(now) {
            self.notify_readers(&entry);
        }
        self.enforce_bounds();
        self.keys.has_lapses()
    }

    /// Tells those who have read the key that it has changed.
    pub(crate) fn invalidate(&mut self, key: &[u8], writer: Option<u64>) {
        let Some(mut entry) = self.keys.take(key) else { return };
        let mut keeps_own_value = None;
        if *entry.key == *key {
            entry.readers.retain(|&mut id| match self.tracker(id) {
                Some(tracker) if tracker.mode == Mode::Broadcast => false,
                Some(tracker) if tracker.is_spared(writer) => {
                    keeps_own_value = writer;
                    false
                }
                _ => true,
            });
        }
        self.notify_readers(&entry);
        if let Some(writer) = keeps_own_value {
            self.enter(writer, key);
        }
        self.enforce_bounds();
    }

    pub(crate) fn invalidate_all(&mut self) {
        let mut frame = invalidation::<Name>(None);
        for tracker in self.trackers.values() {
            tracker.send(&mut frame);
        }
        self.keys = Keys::default();
        self.enforce_bounds();
    }

    /// Sends one message for each prefix that some of the keys have.
    pub(crate) fn broadcast(&self, keys: &BTreeSet<Name>, writer: Option<u64>) {
        for (prefix, clients) in &self.by_prefix {
            let following = keys.range::<[u8], _>((Included(&**prefix), Unbounded));
            let matching: Vec<_> = following.take_while(|key| key.starts_with(prefix)).collect();
            if !matching.is_empty() {
                let mut frame = invalidation(Some(&matching));
                let trackers = clients.iter().filter_map(|&id| self.tracker(id));
                trackers
                    .filter(|tracker| !tracker.is_spared(writer))
                    .for_each(|tracker| tracker.send(&mut frame));
            }
        }
    }

    /// Invalidates keys for one client alone.
    pub(crate) fn invalidate_for(&self, client: u64, keys: &BTreeSet<Name>) {
        if let Some(tracker) = self.tracker(client) {
            tracker.send(&mut invalidation(Some(&Vec::from_iter(keys))));
        }
    }

    pub(crate) fn pass_on(&self, client: u64, keys: Option<&[&[u8]]>) {
        if let Some(tracker) = self.tracker(client) {
            tracker.send(&mut invalidation(keys));
        }
    }

    fn enter(&mut self, client: u64, key: &[u8]) {
        if let Some(displaced) = self.keys.add(key, client, |id| self.trackers.contains_key(&id)) {
            self.notify_readers(&displaced);
        }
    }

    fn notify_readers(&self, entry: &Entry) {
        let mut frame = invalidation(Some(std::slice::from_ref(&entry.key)));
        for tracker in entry.readers.iter().filter_map(|&id| self.tracker(id)) {
            tracker.send(&mut frame);
        }
    }

    /// Brings the table within its bounds, and its charge up to date.
    fn enforce_bounds(&mut self) {
        while (self.keys.len() > self.most_keys || self.keys.memory() > self.most_bytes)
            && let Some(entry) = self.keys.take_any()
        {
            self.notify_readers(&entry);
        }
        if let Some(charge) = &mut self.charge {
            charge.set(self.keys.memory());
        }
    }
}
