//! A Bloom filter, blocked by cache line, that can grow and be dumped.
//!
//! An item sets its bits in one 64-byte block, or in a few where the error rate is too low for one, so a
//! lookup of an absent item usually costs one cache miss a layer. A scaling filter adds layers as it fills.
//! The first takes half of the error rate and each later one half again, so their sum stays within it.
//!
//! ```
//! use tidewall_store::bloom::{Added, Filter, Shape};
//!
//! let mut seen = Filter::new(Shape { error_rate: 0.01, capacity: 1000, expansion: None })?;
//! assert_eq!(seen.add(b"/about"), Added::New);
//! assert!(seen.contains(b"/about"));
//! # Ok::<(), tidewall_store::bloom::FilterError>(())
//! ```

#![forbid(unsafe_code)]

mod dump;
mod layer;
mod sizing;

use std::fmt;
use std::num::NonZeroU32;

use layer::{Geometry, ItemHash, Layer};

pub const MIN_ERROR_RATE: f64 = 1e-20;
/// The most items in one layer.
pub const MAX_CAPACITY: u64 = 1 << 32;
pub const MAX_EXPANSION: u32 = 32_768;
pub const MAX_LAYERS: usize = 128;
/// The most bytes of bits in one filter, over all of its layers.
pub const MAX_BYTES: u64 = 4 << 30;

const DEFAULT_SEED: u64 = u64::from_le_bytes(*b"tidewall");

/// What a filter promises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// The most that a full filter may report of the items that it was never given, as a share.
    pub error_rate: f64,
    /// The items that the first layer holds.
    pub capacity: u64,
    /// How many times more each layer holds than the one before; `None` for a non-scaling filter.
    pub expansion: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a full filter has not recorded the item"]
pub enum Added {
    New,
    /// The item was there already, or is a false positive.
    Present,
    /// Nothing changed. A scaling filter takes the item after [`Filter::grow`].
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FilterError {
    #[error("the error rate must be at least {MIN_ERROR_RATE:e} and less than 1")]
    ErrorRate,
    #[error("the capacity must be from 1 to {MAX_CAPACITY}")]
    Capacity,
    #[error("the expansion must be at most {MAX_EXPANSION}")]
    Expansion,
    #[error("the filter would take more than {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("the filter would have more than {MAX_LAYERS} layers")]
    TooManyLayers,
    #[error("a non-scaling filter cannot grow")]
    NonScaling,
    #[error("the system has no memory for the filter")]
    OutOfMemory,
    #[error("the data is damaged or is not from a Tidewall filter")]
    Corrupt,
    #[error("the dump has version {0}, which needs a later release")]
    Version(u32),
    #[error("the cursor is outside the filter")]
    Cursor,
}

impl Shape {
    /// The bytes that [`Filter::new`] would take. Validates the shape and allocates nothing.
    pub fn memory(&self) -> Result<usize, FilterError> {
        self.validate()?;
        memory_of([self.size_layer(0, self.capacity)?])
    }

    fn validate(&self) -> Result<(), FilterError> {
        if !(MIN_ERROR_RATE..1.0).contains(&self.error_rate) {
            return Err(FilterError::ErrorRate);
        }
        if !(1..=MAX_CAPACITY).contains(&self.capacity) {
            return Err(FilterError::Capacity);
        }
        if self.expansion.is_some_and(|expansion| expansion.get() > MAX_EXPANSION) {
            return Err(FilterError::Expansion);
        }
        Ok(())
    }

    fn size_layer(&self, index: usize, capacity: u64) -> Result<Geometry, FilterError> {
        let share = if self.expansion.is_some() { 0.5_f64.powi(index as i32 + 1) } else { 1.0 };
        sizing::fit(capacity, self.error_rate * share).ok_or(FilterError::TooLarge)
    }
}

/// The bytes that a filter with these layers takes, if that is within the limit.
fn memory_of(layers: impl IntoIterator<Item = Geometry>) -> Result<usize, FilterError> {
    let (count, bytes) = layers.into_iter().fold((0, 0), |(n, bytes), layer| (n + 1, bytes + layer.bytes()));
    let overhead = size_of::<Filter>() + count * size_of::<Layer>();
    if bytes > MAX_BYTES {
        return Err(FilterError::TooLarge);
    }
    usize::try_from(bytes + overhead as u64).map_err(|_| FilterError::TooLarge)
}

#[derive(Clone, PartialEq)]
pub struct Filter {
    shape: Shape,
    seed: u64,
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
}

impl Filter {
    pub fn new(shape: Shape) -> Result<Self, FilterError> {
        Self::with_seed(shape, DEFAULT_SEED)
    }

    /// Filters with different seeds have unrelated false positives.
    pub fn with_seed(shape: Shape, seed: u64) -> Result<Self, FilterError> {
        shape.validate()?;
        let mut filter = Self { shape, seed, layers: Vec::new() };
        filter.push(shape.size_layer(0, shape.capacity)?, 0)?;
        Ok(filter)
    }

    /// Whether the item may have been added. `false` is certain.
    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        self.holds(ItemHash::new(item, self.seed))
    }

    /// Starts loading what a lookup of the item would read.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch(&self, item: &[u8]) {
        let hash = ItemHash::new(item, self.seed);
        for layer in &self.layers {
            layer.prefetch(hash);
        }
    }

    /// Records the item if there is room. Never allocates.
    pub fn add(&mut self, item: &[u8]) -> Added {
        let hash = ItemHash::new(item, self.seed);
        if self.holds(hash) {
            return Added::Present;
        }
        let Some(layer) = self.layers.iter_mut().find(|layer| layer.has_room()) else {
            return Added::Full;
        };
        layer.insert(hash);
        Added::New
    }

    /// The bytes that [`grow`](Self::grow) would add to [`memory`](Self::memory).
    pub fn growth(&self) -> Result<usize, FilterError> {
        Ok(self.next_layer()?.bytes() as usize + size_of::<Layer>())
    }

    /// Adds a layer. On an error the filter is as it was.
    pub fn grow(&mut self) -> Result<(), FilterError> {
        self.push(self.next_layer()?, 0)
    }

    /// The bytes that the filter takes, itself included.
    pub fn memory(&self) -> usize {
        let layers = self.geometries().map(|layer| layer.bytes() as usize + size_of::<Layer>());
        size_of::<Self>() + layers.sum::<usize>()
    }

    /// The items that the present layers hold when full.
    pub fn capacity(&self) -> u64 {
        self.geometries().map(|layer| layer.capacity).sum()
    }

    /// How many additions were [`Added::New`].
    pub fn len(&self) -> u64 {
        self.layers.iter().map(|layer| layer.len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn expansion(&self) -> Option<NonZeroU32> {
        self.shape.expansion
    }

    #[inline]
    fn holds(&self, hash: ItemHash) -> bool {
        // Later layers are larger, so they are the likelier to have it.
        self.layers.iter().rev().any(|layer| layer.contains(hash))
    }

    fn geometries(&self) -> impl Iterator<Item = Geometry> {
        self.layers.iter().map(|layer| layer.geometry)
    }

    fn next_layer(&self) -> Result<Geometry, FilterError> {
        let expansion = self.shape.expansion.ok_or(FilterError::NonScaling)?;
        let index = self.layers.len();
        if index == MAX_LAYERS {
            return Err(FilterError::TooManyLayers);
        }
        let capacity = self.layers[index - 1].geometry.capacity * u64::from(expansion.get());
        let next = self.shape.size_layer(index, capacity.min(MAX_CAPACITY))?;
        memory_of(self.geometries().chain([next]))?;
        Ok(next)
    }

    fn push(&mut self, geometry: Geometry, len: u64) -> Result<(), FilterError> {
        let layer = Layer::new(geometry, len).map_err(|_| FilterError::OutOfMemory)?;
        self.layers.try_reserve_exact(1).map_err(|_| FilterError::OutOfMemory)?;
        self.layers.push(layer);
        Ok(())
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("shape", &self.shape)
            .field("layers", &self.layers())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
