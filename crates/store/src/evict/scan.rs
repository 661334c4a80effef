//! Finding the victims of several evictions in one scan, so that they wait for memory together.

use smallvec::SmallVec;

use super::Usage;
use super::sample::{Candidate, Hands, Neighbours, Partition, total_len};
use crate::policy::Order;
use crate::shard::Shard;

/// A scan covers this share of the entries, within these bounds. It must be small, or its victims would be out of
/// date before they were needed.
const SCANNED_ONE_IN: usize = 16;
const LEAST_SCANNED: usize = 64;
const MOST_SCANNED: usize = 512;
const MOST_VICTIMS: usize = 64;
/// How many runs of neighbours are being loaded while one is scored.
const RUNS_AHEAD: usize = 3;

/// An entry that a scan chose. It is spared if it has been used since.
#[derive(Clone, Copy)]
pub(super) struct Victim {
    pub candidate: Candidate,
    pub usage: Usage,
}

/// What the last scan found.
pub(super) struct Scan {
    pub order: Order,
    /// The lowest score is last.
    pub victims: Vec<Victim>,
    /// How many more evictions it serves, whether or not they take its victims.
    pub evictions_left: usize,
    /// The entries that it was a sample of.
    pub resident: usize,
    hands: Hands,
}

impl Default for Scan {
    fn default() -> Self {
        Self {
            order: Order::Random,
            victims: Vec::new(),
            evictions_left: 0,
            resident: 0,
            hands: Hands::default(),
        }
    }
}

/// A score with its lowest bits replaced by an entry's place in the scan, so that ranking moves only integers.
type Rank = u64;
const PLACE_MASK: Rank = MOST_SCANNED as Rank - 1;

impl Shard {
    /// Compares `maxmemory-samples` entries for each victim that it chooses.
    #[inline(never)]
    pub(super) fn scan(&mut self, order: Order, partitions: &[Partition], now: u64) {
        let resident = total_len(partitions);
        let samples = self.evictor.tuning.samples.max(2);
        let count =
            (resident / SCANNED_ONE_IN).clamp(LEAST_SCANNED, MOST_SCANNED).min(MOST_VICTIMS * samples);
        let scanned = self.evictor.scan.hands.advance(&self.spaces, partitions, count);
        self.evictor.mean_cost.update(&self.spaces, partitions);

        // Otherwise ties would always go against the first space.
        let shuffle = self.evictor.rng.u64(..) & PLACE_MASK;
        let mut ranks = [0; MOST_SCANNED];
        let mut candidates = [Candidate::NONE; MOST_SCANNED];
        let len = self.rank(order, &scanned, now, shuffle, &mut ranks, &mut candidates);
        let evictions = (len / samples).max(1);
        // One more, since one may be the key that is being written.
        let lowest = lowest_first(&mut ranks[..len], evictions + 1);

        let scan = &mut self.evictor.scan;
        scan.order = order;
        scan.evictions_left = evictions;
        scan.resident = resident;
        scan.victims.clear();
        let mut hashes = SmallVec::<[_; MOST_VICTIMS + 1]>::new();
        for rank in lowest.iter().rev() {
            let candidate = candidates[((rank ^ shuffle) & PLACE_MASK) as usize];
            let table = &self.spaces[candidate.space].values;
            scan.victims.push(Victim { candidate, usage: table.get(candidate.handle).usage() });
            hashes.push((table, table.hash_of(candidate.handle)));
        }
        // In a loop of their own, so that the waits overlap.
        for (table, hash) in hashes {
            if let Some([bucket]) = table.bucket_line(hash) {
                bucket.prefetch();
            }
            self.evictor.adaptive.prefetch(hash);
        }
    }

    /// Fills `ranks` and `candidates`, and gives their number.
    #[inline(never)]
    fn rank(
        &mut self,
        order: Order,
        scanned: &[Neighbours],
        now: u64,
        shuffle: Rank,
        ranks: &mut [Rank; MOST_SCANNED],
        candidates: &mut [Candidate; MOST_SCANNED],
    ) -> usize {
        let mut place = 0;
        let mut typical_seconds = 0.0;
        let mut own_seconds = 0.0;
        let prefetch = |ahead: &Neighbours| {
            self.spaces[ahead.first.space].values.prefetch_headers(ahead.first.handle, ahead.len);
        };
        let (begun, rest) = scanned.split_at(scanned.len().min(RUNS_AHEAD));
        begun.iter().for_each(prefetch);
        let mut ahead = rest.iter();
        for &Neighbours { first, len } in scanned {
            ahead.next().into_iter().for_each(prefetch);
            let table = &self.spaces[first.space].values;
            let relative_cost = self.evictor.mean_cost.relative_cost(table);
            let mut factors = 0.0;
            for (handle, entry) in table.neighbours(first.handle, len) {
                let score = self.evictor.score_entry(order, &entry, relative_cost, now);
                ranks[place] = score.to_bits() & !PLACE_MASK | (place as Rank ^ shuffle);
                candidates[place] = Candidate { space: first.space, handle };
                factors += entry.cost_factor();
                place += 1;
            }
            let seconds = table.load_seconds.map_or(0.0, f64::from);
            typical_seconds += seconds * len as f64;
            own_seconds += seconds * factors;
        }
        self.evictor.mean_cost.observe(typical_seconds, own_seconds);
        place
    }
}

fn lowest_first(ranks: &mut [Rank], count: usize) -> &[Rank] {
    let lowest = if count < ranks.len() { ranks.select_nth_unstable(count).0 } else { ranks };
    lowest.sort_unstable();
    lowest
}
