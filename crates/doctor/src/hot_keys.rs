//! The keys that are asked for most, from a sample of requests.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_resp::parse_integer;
use tidewall_shield::internal::Route;
use tidewall_store::{Key, SpaceId, Store};

use crate::format;
use crate::history::HotKeyDetails;
use crate::memory::{MAX_NAME_LEN, MemorySampler};
use crate::report::HotKey;

/// One key in this many is sampled, or fewer if that gives more than [`SAMPLES`] in one interval.
const MIN_GAP: usize = 64;
const SAMPLES: usize = 512;
const BUCKETS: usize = 128;
const MAX_HOT_KEYS: usize = 16;
/// The weight of the latest second in a rate.
const SMOOTHING: f32 = 0.25;

thread_local! {
    /// How many keys this thread passes over before it samples one.
    static COUNTDOWN: Cell<usize> = const { Cell::new(MIN_GAP) };
}

#[derive(Default)]
pub(crate) struct RequestSampler {
    /// The mean number of keys from one sample to the next, less [`MIN_GAP`].
    wider_by: AtomicUsize,
    votes: Mutex<Votes>,
}

/// A majority vote in each bucket: a key with more than its bucket's other traffic ends up holding it.
#[derive(Default)]
struct Votes {
    buckets: Vec<Option<Candidate>>,
    /// It changes with each interval, so that two hot keys do not keep meeting in one bucket.
    rotation: u32,
    samples: usize,
    requests: usize,
}

struct Candidate {
    hash: u64,
    space: SpaceId,
    name: Vec<u8>,
    is_whole: bool,
    source: Option<String>,
    lead: u32,
    samples: u32,
    requests: usize,
}

impl RequestSampler {
    #[inline(always)]
    pub fn observe(&self, keys: &[Key], routes: &[Option<&Route>]) {
        match COUNTDOWN.get().checked_sub(keys.len()) {
            Some(rest) => COUNTDOWN.set(rest),
            None => self.sample(keys, routes),
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, keys: &[Key], routes: &[Option<&Route>]) {
        let mut index = COUNTDOWN.get();
        let mut votes = self.votes.try_lock();
        while let Some(key) = keys.get(index) {
            let gap = MIN_GAP + self.wider_by.load(Relaxed);
            // A request never waits for this lock. It loses a sample instead.
            if let Some(votes) = &mut votes {
                votes.vote(key, routes[index], gap);
                if votes.samples.is_multiple_of(2 * SAMPLES) {
                    self.wider_by.store(4 * gap - MIN_GAP, Relaxed);
                }
            }
            // A fixed gap could fall in step with a client that repeats itself.
            index += fastrand::usize(1..2 * gap);
        }
        COUNTDOWN.set(index - keys.len());
    }

    fn take_votes(&self) -> Votes {
        let next = Votes { rotation: fastrand::u32(..64), ..Votes::default() };
        let votes = std::mem::replace(&mut *self.votes.lock(), next);
        self.wider_by.store((votes.requests / SAMPLES).saturating_sub(MIN_GAP), Relaxed);
        votes
    }
}

impl Votes {
    fn vote(&mut self, key: &Key, route: Option<&Route>, requests: usize) {
        self.samples += 1;
        self.requests += requests;
        self.buckets.resize_with(BUCKETS, || None);
        match &mut self.buckets[key.hash().rotate_right(self.rotation) as usize % BUCKETS] {
            Some(candidate) if (candidate.hash, candidate.space) == (key.hash(), key.space()) => {
                candidate.lead += 1;
                candidate.samples += 1;
                candidate.requests += requests;
            }
            Some(candidate) if candidate.lead > 0 => candidate.lead -= 1,
            bucket => {
                let name = key.bytes()[..key.bytes().len().min(MAX_NAME_LEN)].to_vec();
                let is_whole = name.len() == key.bytes().len();
                let source = route.map(|route| route.name().into());
                let hash = key.hash();
                let space = key.space();
                *bucket =
                    Some(Candidate { hash, space, name, is_whole, source, lead: 1, samples: 1, requests });
            }
        }
    }
}

/// The keys that won recent votes, with rates that decay.
#[derive(Default)]
pub(crate) struct TopKeys {
    keys: Vec<TopKey>,
    /// Of requests for all keys.
    rate: f32,
}

struct TopKey {
    key: Candidate,
    rate: f32,
    /// Its value at the last point, if that was an integer.
    number: Option<i64>,
    is_counter: bool,
}

impl TopKeys {
    pub fn update(&mut self, sampler: &RequestSampler, seconds: f32) {
        let votes = sampler.take_votes();
        let weight = SMOOTHING / seconds;
        self.rate = (1.0 - SMOOTHING) * self.rate + weight * votes.requests as f32;
        for top in &mut self.keys {
            top.rate *= 1.0 - SMOOTHING;
        }
        for key in votes.buckets.into_iter().flatten() {
            let rate = weight * key.requests as f32;
            match self
                .keys
                .iter_mut()
                .find(|known| (known.key.hash, known.key.space) == (key.hash, key.space))
            {
                Some(known) => known.rate += rate,
                // Some key is sampled, however cold they all are.
                None if key.samples < 2 => {}
                None => self.keys.push(TopKey { key, rate, number: None, is_counter: false }),
            }
        }
        self.keys.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        self.keys.truncate(MAX_HOT_KEYS);
        self.keys.retain(|top| top.rate >= 1.0);
    }

    /// Looks each of them up, which counts as no use, and shows it to `memory_sampler`.
    pub fn describe(
        &mut self,
        store: &Store,
        now: u64,
        memory_sampler: &mut MemorySampler,
    ) -> Vec<HotKeyDetails> {
        let describe = |top: &mut TopKey| {
            let Candidate { space, ref name, is_whole, ref source, .. } = top.key;
            let key = store.key(space, name);
            let db = store.database_of(space)?;
            let locked = store.lock(&[key], now);
            let entry = locked.entry(&key).filter(|_| is_whole);
            if let Some(entry) = entry {
                memory_sampler.consider(space, entry);
            }
            let number = entry.and_then(|entry| entry.text_contents()?.with(parse_integer));
            let is_text = entry.is_none_or(|entry| entry.text_contents().is_some());
            let expires_in_ms = entry.and_then(|entry| entry.deadline()).map(|deadline| deadline - now);
            drop(locked);
            top.is_counter |= number.zip(top.number).is_some_and(|(new, old)| new != old);
            // It takes two readings to tell an integer from a counter.
            let is_settled = std::mem::replace(&mut top.number, number) == number;
            Some(HotKeyDetails {
                shown: HotKey {
                    key: format::key(name),
                    db,
                    requests_a_second: top.rate,
                    source: source.clone(),
                },
                name: name.clone(),
                is_whole,
                share: top.rate / self.rate,
                is_cached_value: is_text && is_settled && !top.is_counter,
                expires_in_ms,
            })
        };
        self.keys.iter_mut().filter_map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use tidewall_store::StoreOptions;

    use super::*;

    #[test]
    fn a_key_with_a_tenth_of_the_traffic_is_found_from_few_samples() {
        fastrand::seed(3);
        let mut options = StoreOptions::default();
        options.seed = Some(3);
        let store = Store::new(&options);
        let sampler = RequestSampler::default();
        let mut top_keys = TopKeys::default();
        let names = Vec::from_iter(
            (0..10_000).map(|index| format!("key:{}", if index % 10 == 0 { 0 } else { index })),
        );
        let keys =
            Vec::from_iter(names.iter().map(|name| store.key(store.database(0).unwrap(), name.as_bytes())));
        for _second in 0..20 {
            for batch in (0..20).flat_map(|_| keys.chunks(10)) {
                sampler.observe(batch, &[None; 10]);
            }
            assert!(sampler.votes.lock().samples < 4 * SAMPLES);
            top_keys.update(&sampler, 1.0);
        }
        let hot = top_keys.describe(&store, 0, &mut MemorySampler::default());
        assert_eq!(hot[0].shown.key, "key:0");
        assert!((16_000.0..24_000.0).contains(&hot[0].shown.requests_a_second));
        assert!(hot[1..].iter().all(|other| other.share < 0.01));
    }
}
