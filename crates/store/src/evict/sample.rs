//! Choosing which of a shard's entries to look at.

use fastrand::Rng;
use smallvec::SmallVec;

use crate::key::SpaceId;
use crate::shard::{Shard, Spaces};
use crate::table::Handle;

/// Removals may outdate a candidate, which then names another entry or none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Candidate {
    pub space: SpaceId,
    pub handle: Handle,
}

impl Candidate {
    pub(super) const NONE: Self = Self { space: SpaceId(0), handle: Handle::FILLER };
}

/// A space's entries with or without a deadline. They are stored apart, so that the volatile policies
/// never sample a key that they must spare.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub space: SpaceId,
    pub timed: bool,
    pub len: usize,
}

/// Entries that follow one another in a page.
#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    pub first: Candidate,
    pub len: usize,
}

impl Shard {
    /// The partitions that hold entries, and pass `wanted`, which is told whether they are a source's and timed.
    pub(crate) fn partitions(
        &self,
        wanted: impl Fn(SpaceId, bool, bool) -> bool,
    ) -> SmallVec<[Partition; 4]> {
        let mut partitions = SmallVec::new();
        for (id, space) in self.spaces.iter() {
            for timed in [false, true] {
                let len = space.values.len_of(timed);
                if len > 0 && wanted(id, space.is_loaded(), timed) {
                    partitions.push(Partition { space: id, timed, len });
                }
            }
        }
        partitions
    }
}

pub(super) fn total_len(partitions: &[Partition]) -> usize {
    partitions.iter().map(|partition| partition.len).sum()
}

/// Picks `count` entries at random, one from each equal stretch of the partitions, and starts loading them.
pub(crate) fn sample(
    spaces: &Spaces,
    partitions: &[Partition],
    count: usize,
    rng: &mut Rng,
) -> SmallVec<[Candidate; 16]> {
    let total = total_len(partitions);
    let count = count.min(total);
    let mut walk = Walk { spaces, partitions, passed: 0 };
    let pick = |stretch| {
        let position = rng.usize(stretch * total / count..(stretch + 1) * total / count);
        walk.neighbours_at(position, 1).first
    };
    (0..count).map(pick).collect()
}

/// Goes round a shard's entries with several evenly spaced hands, as a clock does with one.
///
/// Neighbours are several times cheaper to load than scattered entries, but they were often written together, so
/// one hand would not give a fair sample. Unlike random draws, a round misses no entry and sees none twice.
#[derive(Default)]
pub(super) struct Hands {
    /// How far each is through its stretch, from 0 to 1.
    progress: f64,
}

impl Hands {
    const COUNT: usize = 32;

    /// Moves over at most `count` entries, which must be at least one for each hand. The partitions must not be empty.
    pub(super) fn advance(
        &mut self,
        spaces: &Spaces,
        partitions: &[Partition],
        count: usize,
    ) -> SmallVec<[Neighbours; 2 * Self::COUNT]> {
        let total = total_len(partitions);
        let hands = if count < total { Self::COUNT } else { 1 };
        let step = count.min(total) / hands;
        let stretch = total as f64 / hands as f64;
        let offset = (self.progress * stretch).round() as usize;
        self.progress = (self.progress + step as f64 / stretch).fract();

        let mut walk = Walk { spaces, partitions, passed: 0 };
        let mut found = SmallVec::new();
        for hand in 0..hands {
            let mut position = hand * total / hands + offset;
            let end = position + step;
            while position < end {
                if position % total < walk.passed {
                    walk = Walk { spaces, partitions, passed: 0 };
                }
                let neighbours = walk.neighbours_at(position % total, end - position);
                position += neighbours.len;
                found.push(neighbours);
            }
        }
        found
    }
}

/// Finds rising positions among partitions that are laid end to end.
struct Walk<'a> {
    spaces: &'a Spaces,
    /// Those that are not yet passed.
    partitions: &'a [Partition],
    passed: usize,
}

impl Walk<'_> {
    /// Up to `most` entries. It starts loading the first.
    #[inline]
    fn neighbours_at(&mut self, position: usize, most: usize) -> Neighbours {
        while position >= self.passed + self.partitions[0].len {
            self.passed += self.partitions[0].len;
            self.partitions = &self.partitions[1..];
        }
        let Partition { space, timed, .. } = self.partitions[0];
        let table = &self.spaces[space].values;
        let handle = table.nth(timed, position - self.passed);
        table.prefetch_headers(handle, 1);
        let len = table.left_in_page(handle).min(most);
        Neighbours { first: Candidate { space, handle }, len }
    }
}
