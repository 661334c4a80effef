//! Storing sources' values compactly, unseen by readers.
//!
//! A load stores its value as it is, so that a miss pays nothing. The compactor comes after it, on a thread of its
//! own. It copies a batch of values out under the shard's lock, codes them with no lock held, and puts back each
//! one that has not changed meanwhile. A table holds the dictionaries of its entries, so they go with it through a
//! flush, a swap or a snapshot.
//!
//! A *review* trains a dictionary on a sample of a source, and adopts it if it beats the present one on the rest of
//! the sample. The source's entries are then coded again. The first review comes when there is enough to save, and
//! later ones as the source's entries are replaced.

mod batch;
mod codec;
mod review;

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;

use self::codec::Encoder;
pub(crate) use self::codec::{Dictionary, decoded_len};
use crate::key::SpaceId;
use crate::lock_rules;
use crate::store::Store;
use crate::table::PackedCounts;

/// A dictionary cannot pay for itself on less.
const MIN_SOURCE_BYTES: usize = 256 << 10;
/// A smaller source keeps its encoder only while it has work for it, and trains again when it has more.
const LARGE_SOURCE_BYTES: usize = 16 * Encoder::MEMORY;
/// An encoder is idle once it has taken this many milliseconds to code [`MIN_SOURCE_BYTES`].
const ENCODER_IDLE_MS: u64 = 2000;
/// Sources that have been reviewed share one more review in this many milliseconds.
const REVIEW_EVERY_MS: u64 = 2000;
/// About 2 ms of work.
const BYTES_PER_ROUND: usize = 512 << 10;

/// How soon the next round is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// There was nothing to do.
    Idle,
    /// There was work, and it is done.
    CaughtUp,
    /// Loads are arriving faster than they are coded, and memory has room for them. They go first.
    BehindLoads,
    Busy,
    /// Entries would soon be evicted for want of the room that coding frees.
    Urgent,
}

impl Pace {
    /// How long to rest after a round that took `worked`.
    pub fn rest(self, worked: Duration) -> Duration {
        let millis = Duration::from_millis;
        match self {
            Self::Idle => (worked * 200).clamp(millis(50), millis(500)),
            Self::CaughtUp => millis(10),
            Self::BehindLoads => (worked * 15).min(millis(100)),
            Self::Busy => worked.min(millis(10)),
            Self::Urgent => Duration::ZERO,
        }
    }
}

/// Codes the values of a store's sources. One thread calls [`run`](Self::run) again and again.
#[derive(Default)]
pub struct Compactor {
    sources: HashMap<SpaceId, Reviewed>,
    /// The bytes that were waiting to be coded when the last round began.
    last_backlog: usize,
    rng: Rng,
}

/// A source that has had a review. Times are Unix milliseconds.
struct Reviewed {
    /// `None` if its values do not shrink.
    encoder: Option<Encoder>,
    reviewed_at: u64,
    /// When it was last asked whether another review is due.
    checked_at: u64,
    busy_at: u64,
    coded_since_busy: usize,
}

/// What a source holds, over all shards.
#[derive(Default)]
struct Survey {
    counts: PackedCounts,
    /// The shards that have work for its encoder.
    shards_behind: Vec<usize>,
}

impl Reviewed {
    fn note_coded(&mut self, bytes: usize, now: u64) {
        self.coded_since_busy += bytes;
        if self.coded_since_busy >= MIN_SOURCE_BYTES {
            self.coded_since_busy = 0;
            self.busy_at = now;
        }
    }

    fn is_worth_keeping(&self, counts: PackedCounts, now: u64) -> bool {
        self.encoder.is_none()
            || counts.bytes >= LARGE_SOURCE_BYTES
            || counts.untried_bytes > 0
            || now.abs_diff(self.busy_at) < ENCODER_IDLE_MS
    }
}

impl Compactor {
    /// Does a bounded amount of work. It holds each lock only briefly, and never while it trains or codes.
    pub fn run(&mut self, store: &Store, clock: impl Fn() -> u64) -> Pace {
        lock_rules::assert_no_shard_held("Compactor::run");
        let surveys = self.survey(store);
        let now = clock();
        self.sources.retain(|space, source| {
            surveys.get(space).is_some_and(|survey| source.is_worth_keeping(survey.counts, now))
        });
        let mut tables = Vec::new();
        let mut backlog = 0;
        for (&space, survey) in surveys.iter().filter(|(_, survey)| !survey.shards_behind.is_empty()) {
            tables.extend(survey.shards_behind.iter().map(|&shard| (space, shard)));
            backlog += survey.counts.untried_bytes;
        }
        let is_growing = backlog > std::mem::replace(&mut self.last_backlog, backlog);
        let coded = self.code(store, tables, &clock);
        let has_reviewed = self.review_one(store, &surveys, clock());
        if coded < BYTES_PER_ROUND && !has_reviewed {
            if coded == 0 { Pace::Idle } else { Pace::CaughtUp }
        } else if !store.budget.has_room_for_sources(4 * backlog) {
            Pace::Urgent
        } else if is_growing {
            Pace::BehindLoads
        } else {
            Pace::Busy
        }
    }

    /// Also frees the dictionaries that are no longer needed. It leaves out sources with nothing to code.
    fn survey(&self, store: &Store) -> HashMap<SpaceId, Survey> {
        let mut surveys = HashMap::<SpaceId, Survey>::new();
        if store.sources.read().is_empty() {
            return surveys;
        }
        for index in 0..store.shards.len() {
            let mut shard = store.lock_shard(index);
            for (id, space) in shard.spaces.iter_mut().filter(|(_, space)| space.is_loaded()) {
                space.values.release_unused();
                if space.values.len() == 0 {
                    continue;
                }
                let encoder = self.sources.get(&id).and_then(|source| source.encoder.as_ref());
                let counts = space.values.count_packed(encoder.map(|encoder| &encoder.dictionary));
                let survey = surveys.entry(id).or_default();
                survey.counts += counts;
                if encoder.is_some() && counts.untried_bytes > 0 {
                    survey.shards_behind.push(index);
                }
            }
        }
        // Values that are set aside stay as they are, since they are soon used or dropped.
        surveys.retain(|&space, _| store.database_of(space).is_some());
        surveys
    }

    /// Gives the bytes of the values that it has dealt with.
    fn code(&mut self, store: &Store, mut tables: Vec<(SpaceId, usize)>, clock: &impl Fn() -> u64) -> usize {
        self.rng.shuffle(&mut tables);
        let mut total = 0;
        while total < BYTES_PER_ROUND
            && let Some(&(space, shard)) = tables.last()
        {
            let source = self.sources.get_mut(&space).expect("a source with work is kept");
            let encoder = source.encoder.as_ref().expect("only an encoder has work");
            let progress = batch::recode(store, space, shard, encoder, clock);
            source.note_coded(progress.bytes, clock());
            total += progress.bytes;
            if !progress.has_more {
                tables.pop();
            }
            // On a shared core, requests go first.
            std::thread::yield_now();
        }
        total
    }

    /// Says whether any source was due.
    fn review_one(&mut self, store: &Store, surveys: &HashMap<SpaceId, Survey>, now: u64) -> bool {
        if !review::has_room_for_encoder(&store.budget) {
            return false;
        }
        let due = surveys.iter().find(|&(&space, survey)| self.is_due(store, space, survey.counts, now));
        let Some((&space, survey)) = due else { return false };
        let present = self.sources.remove(&space).and_then(|source| source.encoder);
        let encoder =
            review::choose_encoder(store, space, survey.counts.entries, present, &mut self.rng, now);
        let source =
            Reviewed { encoder, reviewed_at: now, checked_at: now, busy_at: now, coded_since_busy: 0 };
        self.sources.insert(space, source);
        true
    }

    fn is_due(&mut self, store: &Store, space: SpaceId, counts: PackedCounts, now: u64) -> bool {
        let pause = REVIEW_EVERY_MS * self.sources.len() as u64;
        let Some(source) = self.sources.get_mut(&space) else { return counts.new_bytes >= MIN_SOURCE_BYTES };
        if counts.bytes < MIN_SOURCE_BYTES || now.abs_diff(source.checked_at) < pause {
            return false;
        }
        source.checked_at = now;
        review::has_changed_since(store, space, source.reviewed_at, &mut self.rng)
    }
}
