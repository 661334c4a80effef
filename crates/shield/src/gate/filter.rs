//! A Bloom filter that grows, and is charged to the budget.

use std::num::NonZeroU32;

use tidewall_store::bloom::{Added, Filter, FilterError, Shape};
use tidewall_store::{Charge, OutOfMemory};

const LEAST_CAPACITY: u64 = 4096;

/// Makes room for some bytes, and gives their charge.
pub(super) type Reserve<'a> = &'a (dyn Fn(usize) -> Result<Charge, OutOfMemory> + Sync);

pub(super) struct GateFilter {
    pub bloom: Filter,
    charge: Charge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Growth {
    None,
    Grew,
}

impl GateFilter {
    pub(super) fn new(capacity: u64, error_rate: f64, reserve: Reserve) -> Result<Self, FilterError> {
        let shape =
            Shape { error_rate, capacity: capacity.max(LEAST_CAPACITY), expansion: NonZeroU32::new(2) };
        let charge = reserve(shape.memory()?).map_err(|_| FilterError::OutOfMemory)?;
        // A new seed each time, so that a false positive does not outlast a rebuild.
        Ok(Self { bloom: Filter::with_seed(shape, fastrand::u64(..))?, charge })
    }

    pub(super) fn add(&mut self, key: &[u8], reserve: Reserve) -> Result<Growth, FilterError> {
        if self.bloom.add(key) != Added::Full {
            return Ok(Growth::None);
        }
        let _reserved = reserve(self.bloom.growth()?).map_err(|_| FilterError::OutOfMemory)?;
        self.bloom.grow()?;
        self.charge.set(self.bloom.memory());
        Ok(if self.bloom.add(key) == Added::New { Growth::Grew } else { Growth::None })
    }

    pub(super) fn memory(&self) -> usize {
        self.charge.bytes()
    }
}
