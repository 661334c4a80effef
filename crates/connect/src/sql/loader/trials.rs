//! What a query's batches have shown: which statement to use, for how many keys, and when to try it again.
//!
//! A statement that is given up makes way for the next in rank, and the last for the query itself. Such a **setback**
//! ends after a pause that doubles each time, since indexes, statistics and data change.

use std::time::Duration;

use tokio::time::Instant;

use crate::sql::BATCH_LIMIT;

/// A trial holds for this long, or for this many times its own length if that is longer.
const PROOF_LIFE: Duration = Duration::from_secs(2);
const PROOF_LIFE_IN_TRIALS: u32 = 50;
/// A trial holds for up to this many times its keys. A database may plan a larger batch differently.
const PROOF_REACH: usize = 4;
/// A batch may take as long as this many further keys, for its planning.
const SPARE_KEYS: u32 = 4;
/// A busy machine delays a long statement more than a short one. So a batch loses its trial only by this factor, and
/// is given up only after so many lost trials in a row, which have cost so much time.
const TOLERANCE: f64 = 1.5;
const MOST_LOST_TRIALS: u32 = 3;
const MOST_TIME_LOST: Duration = Duration::from_millis(200);
/// More batches in a row than a few bad keys can break.
const MOST_FAILURES: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub(super) struct Timing {
    pub keys: usize,
    /// Of one key's own statement.
    pub alone: Duration,
    pub together: Duration,
}

/// How many keys would take half of a batch's time.
#[derive(Clone, Copy)]
enum Fit {
    Unknown,
    /// If each took as long as the last one alone.
    ByLoneKey(usize),
    ByBatches(usize),
}

struct Proof {
    keys: usize,
    until: Instant,
}

struct Setback {
    reason: String,
    until: Instant,
}

/// What has spoken against a statement since it last did well.
#[derive(Default)]
struct Doubts {
    lost_trials: u32,
    time_lost: Duration,
    failures: u32,
}

pub(super) struct Trials {
    /// The most keys that each statement takes.
    sizes: Vec<usize>,
    /// The statement in use. It is past the last if there is none.
    rank: usize,
    fit: Fit,
    proof: Option<Proof>,
    doubts: Doubts,
    setback: Option<Setback>,
    next_pause: Duration,
}

impl Trials {
    pub fn new() -> Self {
        Self {
            sizes: vec![BATCH_LIMIT],
            rank: 0,
            fit: Fit::Unknown,
            proof: None,
            doubts: Doubts::default(),
            setback: None,
            next_pause: FIRST_PAUSE,
        }
    }

    /// The rank of the statement in use, if it takes this many keys.
    pub fn rank_for(&self, keys: usize) -> Option<usize> {
        (keys <= *self.sizes.get(self.rank)?).then_some(self.rank)
    }

    fn is_setback_over(&self) -> bool {
        self.setback.as_ref().is_some_and(|setback| Instant::now() >= setback.until)
    }

    /// Of the statement that the next batch will use.
    fn size(&self) -> Option<usize> {
        self.sizes.get(if self.is_setback_over() { 0 } else { self.rank }).copied()
    }

    pub fn limit(&self) -> usize {
        match self.fit {
            Fit::Unknown => 1,
            Fit::ByLoneKey(keys) | Fit::ByBatches(keys) => keys.min(self.size().unwrap_or(1)),
        }
    }

    pub fn unbatched_because(&self) -> Option<String> {
        match (&self.setback, self.fit) {
            (Some(setback), _) if self.rank >= self.sizes.len() => Some(setback.reason.clone()),
            (_, Fit::Unknown) => Some("no key has been loaded yet".into()),
            (_, Fit::ByLoneKey(1)) => Some("one key takes too much of the timeout to share it".into()),
            _ => None,
        }
    }

    /// The rank of the statement that may take this many keys without a trial.
    pub fn proven(&self, keys: usize) -> Option<usize> {
        let holds = |proof: &Proof| keys <= proof.keys * PROOF_REACH && Instant::now() < proof.until;
        self.rank_for(keys).filter(|_| self.proof.as_ref().is_some_and(holds) && !self.is_setback_over())
    }

    pub fn require_trial(&mut self) {
        self.proof = None;
    }

    /// Says whether a setback has ended, after which the statements should be planned anew.
    pub fn begin_trial(&mut self) -> bool {
        self.proof = None;
        let is_over = self.is_setback_over();
        if is_over {
            self.setback = None;
            self.rank = 0;
            self.doubts = Doubts::default();
        }
        is_over
    }

    pub fn set_sizes(&mut self, sizes: Vec<usize>) {
        self.sizes = sizes;
    }

    pub fn note_lone_key(&mut self, took: Duration, allowed: Duration) {
        if !matches!(self.fit, Fit::ByBatches(_)) {
            self.fit = Fit::ByLoneKey(fitting(1, took, allowed).max(1));
        }
    }

    pub fn note_answer(&mut self, keys: usize, took: Duration, allowed: Duration) {
        self.doubts.failures = 0;
        let fitting = fitting(keys, took, allowed).max(2);
        self.fit = Fit::ByBatches(match self.fit {
            // A small batch is mostly fixed cost, and says little of a large one.
            Fit::ByBatches(known) if fitting >= keys => known.max(fitting),
            _ => fitting,
        });
    }

    pub fn judge(&mut self, rank: usize, timing: Timing) {
        let Timing { keys, alone, together } = timing;
        let one_by_one = alone * (keys as u32 + SPARE_KEYS);
        if together > one_by_one.mul_f64(TOLERANCE) {
            let reason = format!("a batch of {keys} keys took {together:.1?}, and one key alone {alone:.1?}");
            return self.lose(rank, together - one_by_one, &reason);
        }
        self.doubts = Doubts::default();
        let life = PROOF_LIFE.max(together * PROOF_LIFE_IN_TRIALS);
        self.proof = Some(Proof { keys, until: Instant::now() + life });
        if rank == 0 {
            self.next_pause = FIRST_PAUSE;
        }
    }

    pub fn note_timeout(&mut self, rank: usize, keys: usize, allowed: Duration) {
        self.fit = Fit::ByBatches((keys / 4).max(2));
        self.lose(rank, MOST_TIME_LOST, &format!("a batch of {keys} keys did not end within {allowed:.1?}"));
    }

    pub fn note_unsteady_answer(&mut self, rank: usize) {
        self.lose(rank, MOST_TIME_LOST, "its answers change from one statement to the next");
    }

    pub fn note_failure(&mut self, rank: usize, cause: &str) {
        self.doubts.failures += 1;
        if self.doubts.failures >= MOST_FAILURES {
            self.give_up(rank, &format!("its batches keep failing: {cause}"));
        }
    }

    fn lose(&mut self, rank: usize, time: Duration, reason: &str) {
        self.proof = None;
        self.doubts.lost_trials += 1;
        self.doubts.time_lost += time;
        if self.doubts.lost_trials >= MOST_LOST_TRIALS && self.doubts.time_lost >= MOST_TIME_LOST {
            self.give_up(rank, reason);
        }
    }

    /// Batches that ran together may each report the same statement.
    pub fn give_up(&mut self, rank: usize, reason: &str) {
        if rank == self.rank {
            self.fall_back_to(rank + 1, reason);
        }
    }

    pub fn give_up_all(&mut self, reason: &str) {
        self.fall_back_to(self.sizes.len(), reason);
    }

    fn fall_back_to(&mut self, rank: usize, reason: &str) {
        self.rank = rank;
        self.proof = None;
        self.doubts = Doubts::default();
        if let Fit::ByBatches(keys) = self.fit {
            self.fit = Fit::ByLoneKey(keys);
        }
        self.setback = Some(Setback { reason: reason.into(), until: Instant::now() + self.next_pause });
        self.next_pause = LONGEST_PAUSE.min(2 * self.next_pause);
    }
}

fn fitting(keys: usize, took: Duration, allowed: Duration) -> usize {
    (keys as f64 * (allowed / 2).div_duration_f64(took)) as usize
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const ALLOWED: Duration = Duration::from_secs(2);
    const ALONE: Duration = Duration::from_millis(1);

    fn planned() -> Trials {
        let mut trials = Trials::new();
        trials.note_lone_key(ALONE, ALLOWED);
        trials.set_sizes(vec![500, 40]);
        trials
    }

    /// A trial of 20 keys.
    fn run(trials: &mut Trials, together_ms: u64) {
        trials.begin_trial();
        let together = Duration::from_millis(together_ms);
        trials.note_answer(20, together, ALLOWED);
        trials.judge(trials.rank, Timing { keys: 20, alone: ALONE, together });
    }

    #[tokio::test(start_paused = true)]
    async fn a_won_trial_holds_for_a_while_and_for_batches_of_about_its_size() {
        let mut trials = planned();
        assert_eq!(trials.proven(2), None);
        run(&mut trials, 5);
        assert_eq!([80, 81].map(|keys| trials.proven(keys)), [Some(0), None]);
        advance(PROOF_LIFE).await;
        assert_eq!(trials.proven(2), None);
    }

    #[tokio::test(start_paused = true)]
    async fn delays_now_and_then_give_nothing_up() {
        let mut trials = planned();
        for together_ms in [300, 300, 5, 50, 50, 50, 50, 5, 300, 5] {
            run(&mut trials, together_ms);
        }
        assert_eq!((trials.rank, trials.limit()), (0, 500));
    }

    #[tokio::test(start_paused = true)]
    async fn slow_statements_are_given_up_in_turn_and_tried_again_ever_later() {
        let mut trials = planned();
        (0..3).for_each(|_| run(&mut trials, 100));
        assert_eq!((trials.limit(), trials.unbatched_because()), (40, None));
        (0..3).for_each(|_| run(&mut trials, 100));
        assert_eq!(trials.limit(), 1);
        assert!(trials.unbatched_because().unwrap().contains("20 keys took 100.0ms"));
        advance(FIRST_PAUSE).await;
        assert_eq!(trials.limit(), 1);
        advance(FIRST_PAUSE).await;
        assert!(trials.limit() > 40);
        run(&mut trials, 5);
        assert_eq!((trials.limit(), trials.unbatched_because()), (500, None));
    }

    #[test]
    fn batches_are_sized_to_half_of_their_time() {
        let mut trials = Trials::new();
        assert_eq!(trials.limit(), 1);
        trials.note_lone_key(Duration::from_millis(600), ALLOWED);
        assert!(trials.unbatched_because().unwrap().contains("timeout"));
        trials.note_lone_key(Duration::from_millis(125), ALLOWED);
        assert_eq!(trials.limit(), 8);
        trials.note_answer(8, Duration::from_millis(125), ALLOWED);
        assert_eq!(trials.limit(), 64);
        trials.note_timeout(0, 64, ALLOWED);
        trials.note_lone_key(ALONE, ALLOWED);
        assert_eq!(trials.limit(), 16);
    }
}
