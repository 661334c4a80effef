//! From the simulations' counts to a miss-ratio curve.
//!
//! Whether a few hot keys fall in the sample decides most of its reads and, if they keep being invalidated, most of
//! its misses. But they cost the same at every size. So the curve goes through the misses that were really counted,
//! and takes only the differences between sizes from the sample. Those are scaled by how far the simulation of the
//! present size is off in its evictions, which hot keys have no part in.

/// The sizes that are simulated, as multiples of the present one.
pub const SCALES: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
/// The place of the present size in [`SCALES`].
pub const PRESENT: usize = 2;
/// With fewer sampled evictions than about this, they say little of the sample's error.
const ENOUGH_EVICTIONS: f32 = 16.0;

/// The simulations' counts over some time, scaled up to all keys, and their state at its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Simulated {
    /// The memory limit or, if there is none, a power of two that holds what is in use.
    pub size: usize,
    /// What no eviction would free.
    pub unevictable: usize,
    /// The limit that would hold every key, if the largest simulation does.
    pub working_set: Option<usize>,
    /// Whether the policy evicts any of clients' own keys, so that their misses depend on the size too.
    pub has_clients_keys: bool,
    /// The share of keys that are sampled.
    pub rate: f32,
    /// For each of [`SCALES`]. It leaves out some that would miss at every size.
    pub misses: [f32; SCALES.len()],
    /// At the present size.
    pub evictions: f32,
}

impl Simulated {
    /// These counts with those of the time that follows.
    pub fn followed_by(self, next: Self) -> Self {
        let misses = std::array::from_fn(|index| self.misses[index] + next.misses[index]);
        Self { misses, evictions: self.evictions + next.evictions, ..next }
    }

    /// The misses at each of [`SCALES`], given the real misses and evictions of the same time.
    pub fn predict(&self, misses: f32, evictions: f32) -> [f32; SCALES.len()] {
        let prior = ENOUGH_EVICTIONS / self.rate;
        let correction = (evictions + prior) / (self.evictions + prior);
        let mut curve = self.misses.map(|at_size| misses + (at_size - self.misses[PRESENT]) * correction);
        // A rise with the size is taken for noise.
        for index in (0..PRESENT).rev() {
            curve[index] = curve[index].max(curve[index + 1]);
        }
        for index in PRESENT + 1..curve.len() {
            curve[index] = curve[index].min(curve[index - 1]).max(0.0);
        }
        curve
    }
}
