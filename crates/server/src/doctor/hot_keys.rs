//! The keys that are asked for most, from a sample of requests.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_resp::parse_integer;
use tidewall_shield::Route;
use tidewall_store::{Key, SpaceId, Store};

use super::history::Hot;
use super::memory::{LONGEST_NAME, Surveyor};
use super::picture::HotKey;
use super::words;

/// One key in this many is sampled, or fewer if that gives more than [`SAMPLES`] between two looks.
const LEAST_GAP: usize = 64;
const SAMPLES: usize = 512;
const BUCKETS: usize = 128;
const MOST_HOT_KEYS: usize = 16;
/// The weight of the latest second in a rate.
const SMOOTHING: f32 = 0.25;

thread_local! {
    /// How many keys this thread passes over before it samples one.
    static COUNTDOWN: Cell<usize> = const { Cell::new(LEAST_GAP) };
}

#[derive(Default)]
pub(super) struct Sampler {
    /// The mean number of keys from one sample to the next, less [`LEAST_GAP`].
    wider_by: AtomicUsize,
    poll: Mutex<Poll>,
}

/// A majority vote in each bucket: a key with more than its bucket's other traffic ends up holding it.
#[derive(Default)]
struct Poll {
    buckets: Vec<Option<Candidate>>,
    /// It changes with each look, so that two hot keys do not keep meeting in one bucket.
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

impl Sampler {
    #[inline(always)]
    pub fn see(&self, keys: &[Key], routes: &[Option<&Route>]) {
        match COUNTDOWN.get().checked_sub(keys.len()) {
            Some(rest) => COUNTDOWN.set(rest),
            None => self.sample(keys, routes),
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, keys: &[Key], routes: &[Option<&Route>]) {
        let mut at = COUNTDOWN.get();
        let mut poll = self.poll.try_lock();
        while let Some(key) = keys.get(at) {
            let gap = LEAST_GAP + self.wider_by.load(Relaxed);
            // A request never waits for the poll. It loses a sample instead.
            if let Some(poll) = &mut poll {
                poll.vote(key, routes[at], gap);
                if poll.samples.is_multiple_of(2 * SAMPLES) {
                    self.wider_by.store(4 * gap - LEAST_GAP, Relaxed);
                }
            }
            // A fixed gap could fall in step with a client that repeats itself.
            at += fastrand::usize(1..2 * gap);
        }
        COUNTDOWN.set(at - keys.len());
    }

    fn close_poll(&self) -> Poll {
        let next = Poll { rotation: fastrand::u32(..64), ..Poll::default() };
        let poll = std::mem::replace(&mut *self.poll.lock(), next);
        self.wider_by.store((poll.requests / SAMPLES).saturating_sub(LEAST_GAP), Relaxed);
        poll
    }
}

impl Poll {
    fn vote(&mut self, key: &Key, route: Option<&Route>, requests: usize) {
        self.samples = self.samples + 1;
        self.requests = self.requests + requests;
        self.buckets.resize_with(BUCKETS, || None);
        match &mut self.buckets[key.hash().rotate_right(self.rotation) as usize % BUCKETS] {
            Some(held) if (held.hash, held.space) == (key.hash(), key.space()) => {
                held.lead = held.lead + 1;
                held.samples = held.samples + 1;
                held.requests += requests;
            }
            Some(held) if held.lead > 0 => held.lead -= 1,
            bucket => {
                let name = key.bytes()[..key.bytes().len().min(LONGEST_NAME)].to_vec();
                let is_whole = name.len() == key.bytes().len();
                let source = route.map(|at| at.name().into());
                let hash = key.hash();
                let space = key.space();
                *bucket =
                    Some(Candidate { hash, space, name, is_whole, source, lead: 1, samples: 1, requests });
            }
        }
    }
}

/// The winners of recent polls, with rates that fade.
#[derive(Default)]
pub(super) struct Leaders {
    keys: Vec<Leader>,
    /// Of requests for all keys.
    rate: f32,
}

struct Leader {
    key: Candidate,
    rate: f32,
    /// Its value at the last look, if that was an integer.
    number: Option<i64>,
    is_counter: bool,
}

impl Leaders {
    pub fn update(&mut self, sampler: &Sampler, seconds: f32) {
        let poll = sampler.close_poll();
        let weight = SMOOTHING / seconds;
        self.rate = (1.0 - SMOOTHING) * self.rate + weight * poll.requests as f32;
        self.keys.iter_mut().for_each(|leader| leader.rate *= 1.0 - SMOOTHING);
        for key in poll.buckets.into_iter().flatten() {
            let rate = weight * key.requests as f32;
            match self
                .keys
                .iter_mut()
                .find(|known| (known.key.hash, known.key.space) == (key.hash, key.space))
            {
                Some(known) => known.rate += rate,
                // Some key is sampled, however cold they all are.
                None if key.samples < 2 => {}
                None => self.keys.push(Leader { key, rate, number: None, is_counter: false }),
            }
        }
        self.keys.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        self.keys.truncate(MOST_HOT_KEYS);
        self.keys.retain(|leader| leader.rate >= 1.0);
    }

    /// Looks each of them up, which counts as no use, and shows it to `surveyor`.
    pub fn describe(&mut self, store: &Store, now: u64, surveyor: &mut Surveyor) -> Vec<Hot> {
        let describe = |leader: &mut Leader| {
            let Candidate { space, ref name, is_whole, ref source, .. } = leader.key;
            let key = store.key(space, name);
            let db = store.database_of(space)?;
            let locked = store.lock(&[key], now);
            let entry = locked.entry(&key).filter(|_| is_whole);
            entry.inspect(|&entry| surveyor.consider(space, entry));
            let number = entry.and_then(|entry| entry.text()).and_then(parse_integer);
            let is_text = entry.is_none_or(|entry| entry.text().is_some());
            let expires_in_ms = entry.and_then(|entry| entry.deadline()).map(|deadline| deadline - now);
            drop(locked);
            leader.is_counter |= number.zip(leader.number).is_some_and(|(new, old)| new != old);
            // It takes a second look to tell an integer from a counter.
            let is_settled = std::mem::replace(&mut leader.number, number) == number;
            Some(Hot {
                shown: HotKey {
                    key: words::key(name),
                    db,
                    requests_a_second: leader.rate,
                    source: source.clone(),
                },
                name: name.clone(),
                is_whole,
                share: leader.rate / self.rate,
                is_cached_value: is_text && is_settled && !leader.is_counter,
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
        let sampler = Sampler::default();
        let mut leaders = Leaders::default();
        let names =
            Vec::from_iter((0..10_000).map(|at| format!("key:{}", if at % 10 == 0 { 0 } else { at })));
        let keys =
            Vec::from_iter(names.iter().map(|name| store.key(store.database(0).unwrap(), name.as_bytes())));
        for _second in 0..20 {
            (0..20).flat_map(|_| keys.chunks(10)).for_each(|batch| sampler.see(batch, &[None; 10]));
            assert!(sampler.poll.lock().samples < 4 * SAMPLES);
            leaders.update(&sampler, 1.0);
        }
        let hot = leaders.describe(&store, 0, &mut Surveyor::default());
        assert_eq!(hot[0].shown.key, "key:0");
        assert!((16_000.0..24_000.0).contains(&hot[0].shown.requests_a_second));
        assert!(hot[1..].iter().all(|other| other.share < 0.01));
    }
}
