//! A filter that RedisBloom made. It hashes and grows as RedisBloom does, so it gives the answers that it would have
//! given there. `docs/formats.md` has the rules.

mod dump;

use std::num::NonZeroU32;

use super::{Added, Filter, FilterError, MAX_BYTES};

/// The bits of [`ChainRecord::options`].
const EXACT_SIZES: u32 = 1;
const WIDE_HASHES: u32 = 4;
const NON_SCALING: u32 = 8;

const NARROW_SEED: u32 = 0x9747_b28c;
const WIDE_SEED: u64 = 0xc6a4_a793_5bd1_e995;
/// ln 2 and its square, cut where RedisBloom cuts them. With more digits, some rates would get one hash more.
#[expect(clippy::approx_constant)]
const LN_2: f64 = 0.693_147_180_559_945;
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

/// Each layer halves the error rate and adds a hash, and no rate is below 2 to the -1074.
const MOST_LAYERS: usize = 1100;
const MOST_HASHES: u32 = 1100;
/// Keeps the sums over all layers from overflowing.
const MOST_CAPACITY: u64 = 1 << 48;

/// What RedisBloom records of a whole filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChainRecord {
    pub options: u32,
    pub expansion: u32,
}

/// What it records of a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerRecord {
    pub capacity: u64,
    pub len: u64,
    pub error_rate: f64,
    pub bits_per_item: f64,
    pub hashes: u32,
    pub bytes: u64,
    pub bits: u64,
    /// Unless it is 0, only the first 2 to this power of the bits are used.
    pub power: u8,
}

impl LayerRecord {
    fn used_bits(&self) -> u64 {
        if self.power == 0 { self.bits } else { 1 << self.power }
    }

    fn is_sound(&self) -> bool {
        (1..=MOST_CAPACITY).contains(&self.capacity)
            && self.len <= self.capacity
            && self.error_rate > 0.0
            && self.error_rate < 1.0
            && self.bits_per_item.is_finite()
            && (1..=MOST_HASHES).contains(&self.hashes)
            && self.power < 64
            && (1..=self.bytes).contains(&self.used_bits().div_ceil(8))
    }

    /// The byte and the mask of each of an item's bits.
    fn places(&self, [start, step]: [u64; 2]) -> impl Iterator<Item = (usize, u8)> + use<> {
        let used_bits = self.used_bits();
        (0..u64::from(self.hashes)).map(move |index| {
            let bit = start.wrapping_add(step.wrapping_mul(index)) % used_bits;
            ((bit / 8) as usize, 1 << (bit % 8))
        })
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Imported {
    chain: ChainRecord,
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
}

#[derive(Clone, PartialEq)]
struct Layer {
    record: LayerRecord,
    bytes: Box<[u8]>,
}

impl Layer {
    fn empty(record: LayerRecord) -> Result<Self, FilterError> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(record.bytes as usize).map_err(|_| FilterError::OutOfMemory)?;
        bytes.resize(record.bytes as usize, 0);
        Ok(Self { record, bytes: bytes.into() })
    }
}

/// The bytes that a filter with these records takes, if they are sound and within the limits.
fn memory_of(chain: ChainRecord, records: &[LayerRecord]) -> Result<usize, FilterError> {
    let has_known_options = chain.options & !(EXACT_SIZES | WIDE_HASHES | NON_SCALING) == 0;
    if !has_known_options || records.is_empty() || !records.iter().all(LayerRecord::is_sound) {
        return Err(FilterError::Corrupt);
    }
    if records.len() > MOST_LAYERS {
        return Err(FilterError::TooManyLayers);
    }
    let bytes = records.iter().map(|record| record.bytes).fold(0, u64::saturating_add);
    let bytes = usize::try_from(bytes).ok().filter(|_| bytes <= MAX_BYTES).ok_or(FilterError::TooLarge)?;
    Ok(size_of::<Filter>() + records.len() * size_of::<Layer>() + bytes)
}

impl Imported {
    pub(super) fn new(chain: ChainRecord, layers: Vec<(LayerRecord, Vec<u8>)>) -> Result<Self, FilterError> {
        memory_of(chain, &layers.iter().map(|(record, _)| *record).collect::<Vec<_>>())?;
        if layers.iter().any(|(record, bytes)| record.bytes != bytes.len() as u64) {
            return Err(FilterError::Corrupt);
        }
        let layers =
            layers.into_iter().map(|(record, bytes)| Layer { record, bytes: bytes.into() }).collect();
        Ok(Self { chain, layers })
    }

    pub(super) fn records(&self) -> (ChainRecord, impl Iterator<Item = (LayerRecord, &[u8])>) {
        (self.chain, self.layers.iter().map(|layer| (layer.record, &*layer.bytes)))
    }

    pub(super) fn contains(&self, item: &[u8]) -> bool {
        self.holds(self.hash(item))
    }

    /// Only the newest layer takes items.
    pub(super) fn add(&mut self, item: &[u8]) -> Added {
        let hash = self.hash(item);
        if self.holds(hash) {
            return Added::Present;
        }
        let Some(layer) = self.layers.last_mut().filter(|layer| layer.record.len < layer.record.capacity)
        else {
            return Added::Full;
        };
        for (byte, mask) in layer.record.places(hash) {
            layer.bytes[byte] |= mask;
        }
        layer.record.len += 1;
        Added::New
    }

    pub(super) fn growth(&self) -> Result<usize, FilterError> {
        Ok(self.next_layer()?.bytes as usize + size_of::<Layer>())
    }

    pub(super) fn grow(&mut self) -> Result<(), FilterError> {
        let layer = Layer::empty(self.next_layer()?)?;
        self.layers.try_reserve_exact(1).map_err(|_| FilterError::OutOfMemory)?;
        self.layers.push(layer);
        Ok(())
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Filter>()
            + self.layers.iter().map(|layer| size_of::<Layer>() + layer.bytes.len()).sum::<usize>()
    }

    pub(super) fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.record.capacity).sum()
    }

    pub(super) fn len(&self) -> u64 {
        self.layers.iter().map(|layer| layer.record.len).sum()
    }

    pub(super) fn layers(&self) -> usize {
        self.layers.len()
    }

    pub(super) fn expansion(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.chain.expansion).filter(|_| self.chain.options & NON_SCALING == 0)
    }

    fn hash(&self, item: &[u8]) -> [u64; 2] {
        if self.chain.options & WIDE_HASHES != 0 {
            let first = murmur2::murmur64a(item, WIDE_SEED);
            return [first, murmur2::murmur64a(item, first)];
        }
        let first = murmur2::murmur2(item, NARROW_SEED);
        [first.into(), murmur2::murmur2(item, first).into()]
    }

    fn holds(&self, hash: [u64; 2]) -> bool {
        let has_it =
            |layer: &Layer| layer.record.places(hash).all(|(byte, mask)| layer.bytes[byte] & mask != 0);
        self.layers.iter().rev().any(has_it)
    }

    fn next_layer(&self) -> Result<LayerRecord, FilterError> {
        let expansion = self.expansion().ok_or(FilterError::NonScaling)?;
        let last = self.layers[self.layers.len() - 1].record;
        let error_rate = last.error_rate / 2.0;
        if error_rate == 0.0 {
            return Err(FilterError::TooManyLayers);
        }
        let bits_per_item = -error_rate.ln() / LN_2_SQUARED;
        let mut capacity = last.capacity.saturating_mul(expansion.get().into());
        let needed = capacity as f64 * bits_per_item;
        if needed > (8 * MAX_BYTES) as f64 {
            return Err(FilterError::TooLarge);
        }
        let mut bits = needed as u64;
        let mut power = 0;
        // Old filters round up to a power of two, and take as many more items as that has room for.
        if self.chain.options & EXACT_SIZES == 0 {
            power = bits.ilog2() as u8 + 1;
            bits = 1 << power;
            capacity += ((bits as f64 - needed).trunc() / bits_per_item) as u64;
        }
        let bits = bits.next_multiple_of(64);
        let hashes = (LN_2 * bits_per_item).ceil() as u32;
        let next =
            LayerRecord { capacity, len: 0, error_rate, bits_per_item, hashes, bytes: bits / 8, bits, power };
        let records: Vec<_> = self.layers.iter().map(|layer| layer.record).chain([next]).collect();
        memory_of(self.chain, &records).map(|_| next)
    }
}
