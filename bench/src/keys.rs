//! Which keys a load asks for, by their numbers.

use std::iter::repeat_with;
use std::ops::Range;

use fastrand::Rng;

use crate::load::FIRST_ID;

pub type Numbers = Box<dyn Iterator<Item = u64>>;

/// The exponent that YCSB made usual.
pub const YCSB_SKEW: f64 = 0.99;
pub const ID_LEN: usize = 11;

/// Writes the id that ends a key. This is cheap enough to do while the clock runs.
pub fn write_id(number: u64, digits: &mut [u8]) {
    let mut id = FIRST_ID + number;
    for digit in digits[..ID_LEN].iter_mut().rev() {
        *digit = b'0' + (id % 10) as u8;
        id /= 10;
    }
}

pub fn uniform(numbers: Range<u64>, seed: u64) -> Numbers {
    let mut random = Rng::with_seed(seed);
    Box::new(repeat_with(move || random.u64(numbers.clone())))
}

/// The nth most popular key has a weight of 1 / n^skew. Popular keys are scattered among the others.
pub fn zipf(keys: u64, skew: f64, seed: u64) -> Numbers {
    let mut random = Rng::with_seed(seed);
    let mut total = 0.0;
    let up_to_rank = Vec::from_iter((1..=keys).map(|rank| {
        total += (rank as f64).powf(-skew);
        total
    }));
    let mut by_rank = Vec::from_iter(0..keys);
    random.shuffle(&mut by_rank);
    Box::new(repeat_with(move || {
        let point = random.f64() * total;
        by_rank[up_to_rank.partition_point(|&weight| weight < point)]
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::{KEY_PREFIX, key};

    #[test]
    fn an_id_is_written_as_in_its_key() {
        let mut digits = [0; ID_LEN];
        write_id(9_876_543, &mut digits);
        assert_eq!([KEY_PREFIX.as_bytes(), &digits].concat(), key(9_876_543).as_bytes());
    }

    #[test]
    fn zipf_draws_each_rank_by_its_weight() {
        let mut counts = [0_u32; 3];
        for number in zipf(3, 1.0, 1).take(110_000) {
            counts[number as usize] += 1;
        }
        counts.sort_unstable();
        assert!(counts.iter().zip([20_000, 30_000, 60_000]).all(|(got, due)| got.abs_diff(due) < 1000));
    }
}
