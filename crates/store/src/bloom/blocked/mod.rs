//! Tidewall's own filter, blocked by cache line.
//!
//! An item sets its bits in one 64-byte block, or in a few where the error rate is too low for one, so a
//! lookup of an absent item usually costs one cache miss a layer. The first layer of a scaling filter takes
//! half of the error rate and each later one half again, so their sum stays within it.

mod dump;
mod layer;
mod sizing;

use std::num::NonZeroU32;

pub(super) use self::dump::MAGIC;
use self::layer::{Geometry, ItemHash, Layer};
use super::{
    Added, Filter, FilterError, MAX_BYTES, MAX_CAPACITY, MAX_EXPANSION, MAX_LAYERS, MIN_ERROR_RATE, Shape,
};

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
pub(super) struct Blocked {
    shape: Shape,
    seed: u64,
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
}

impl Blocked {
    pub(super) fn new(shape: Shape, seed: u64) -> Result<Self, FilterError> {
        shape.validate()?;
        let mut filter = Self { shape, seed, layers: Vec::new() };
        filter.push(shape.size_layer(0, shape.capacity)?, 0)?;
        Ok(filter)
    }

    #[inline]
    pub(super) fn contains(&self, item: &[u8]) -> bool {
        self.holds(ItemHash::new(item, self.seed))
    }

    #[inline]
    pub(super) fn prefetch(&self, item: &[u8]) {
        let hash = ItemHash::new(item, self.seed);
        for layer in &self.layers {
            layer.prefetch(hash);
        }
    }

    pub(super) fn add(&mut self, item: &[u8]) -> Added {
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

    pub(super) fn growth(&self) -> Result<usize, FilterError> {
        Ok(self.next_layer()?.bytes() as usize + size_of::<Layer>())
    }

    pub(super) fn grow(&mut self) -> Result<(), FilterError> {
        self.push(self.next_layer()?, 0)
    }

    pub(super) fn memory(&self) -> usize {
        let layers = self.geometries().map(|layer| layer.bytes() as usize + size_of::<Layer>());
        size_of::<Filter>() + layers.sum::<usize>()
    }

    pub(super) fn capacity(&self) -> u64 {
        self.geometries().map(|layer| layer.capacity).sum()
    }

    pub(super) fn len(&self) -> u64 {
        self.layers.iter().map(|layer| layer.len).sum()
    }

    pub(super) fn layers(&self) -> usize {
        self.layers.len()
    }

    pub(super) fn expansion(&self) -> Option<NonZeroU32> {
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
