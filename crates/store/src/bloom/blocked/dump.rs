//! A filter as a header and chunks of blocks. `docs/formats.md` draws the layout.

use std::num::NonZeroU32;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::layer::{BLOCK_BYTES, Block, Geometry, ItemHash, Layer};
use super::{Blocked, memory_of};
use crate::bloom::{FilterError, MAX_CAPACITY, MAX_LAYERS, Shape, take};

pub(in crate::bloom) const MAGIC: [u8; 4] = *b"TWBF";
const VERSION: u32 = 1;
const LAYER_RECORD_BYTES: usize = 24;
const CHECKSUM_BYTES: usize = 8;
const BLOCKS_PER_CHUNK: usize = ((1 << 20) - CHECKSUM_BYTES) / BLOCK_BYTES;
/// Bounds the visits, and the bits of a visit, that a header can ask of every lookup.
const MOST_PROBES: u16 = 32;

impl Blocked {
    pub(in crate::bloom) fn dump(&self, cursor: u64) -> Result<Option<(u64, Vec<u8>)>, FilterError> {
        let Some(start) = cursor.checked_sub(1) else {
            return Ok(Some((1, self.header())));
        };
        (start != self.places()).then(|| self.chunk_at(start, BLOCKS_PER_CHUNK)).transpose()
    }

    /// The blocks of all layers.
    pub(in crate::bloom) fn places(&self) -> u64 {
        self.geometries().map(|layer| u64::from(layer.blocks)).sum()
    }

    /// The blocks that adding the item may change.
    pub(in crate::bloom) fn places_of(&self, item: &[u8]) -> Vec<usize> {
        let Some(index) = self.layers.iter().position(Layer::has_room) else { return Vec::new() };
        let before: usize = self.layers[..index].iter().map(|layer| layer.blocks.len()).sum();
        self.layers[index].visits(ItemHash::new(item, self.seed)).map(|block| before + block).collect()
    }

    /// Up to `most` blocks of one layer, and their cursor.
    pub(in crate::bloom) fn chunk_at(&self, start: u64, most: usize) -> Result<(u64, Vec<u8>), FilterError> {
        let (layer, offset) = self.locate(start)?;
        let rest = &self.layers[layer].blocks[offset..];
        let blocks = &rest[..rest.len().min(most)];
        let mut chunk = Vec::with_capacity(size_of_val(blocks) + CHECKSUM_BYTES);
        for Block(bytes) in blocks {
            chunk.extend_from_slice(bytes);
        }
        let next = start + 1 + blocks.len() as u64;
        Ok((next, seal(chunk, self.seed ^ next)))
    }

    pub(in crate::bloom) fn memory_of_header(header: &[u8]) -> Result<usize, FilterError> {
        Header::parse(header)?.memory()
    }

    pub(in crate::bloom) fn from_header(header: &[u8]) -> Result<Self, FilterError> {
        let header = Header::parse(header)?;
        header.memory()?;
        let mut filter = Self { shape: header.shape, seed: header.seed, layers: Vec::new() };
        for (geometry, len) in header.layers() {
            filter.push(geometry, len)?;
        }
        Ok(filter)
    }

    pub(in crate::bloom) fn load_chunk(&mut self, cursor: u64, chunk: &[u8]) -> Result<(), FilterError> {
        let (blocks @ [_, ..], []) = unseal(chunk, self.seed ^ cursor)?.as_chunks::<BLOCK_BYTES>() else {
            return Err(FilterError::Corrupt);
        };
        let start = cursor.checked_sub(1 + blocks.len() as u64).ok_or(FilterError::Cursor)?;
        let (layer, offset) = self.locate(start)?;
        let targets =
            self.layers[layer].blocks[offset..].get_mut(..blocks.len()).ok_or(FilterError::Cursor)?;
        for (target, bytes) in targets.iter_mut().zip(blocks) {
            *target = Block(*bytes);
        }
        Ok(())
    }

    pub(in crate::bloom) fn cursor_step(chunk: &[u8]) -> u64 {
        (chunk.len() / BLOCK_BYTES) as u64
    }

    /// The layer, and the index there, of a block that is numbered across all layers.
    fn locate(&self, mut block: u64) -> Result<(usize, usize), FilterError> {
        for (index, layer) in self.geometries().enumerate() {
            match block.checked_sub(layer.blocks.into()) {
                Some(rest) => block = rest,
                None => return Ok((index, block as usize)),
            }
        }
        Err(FilterError::Cursor)
    }

    fn header(&self) -> Vec<u8> {
        let mut header = MAGIC.to_vec();
        header.extend(VERSION.to_le_bytes());
        header.extend(self.seed.to_le_bytes());
        header.extend(self.shape.error_rate.to_le_bytes());
        header.extend(self.shape.expansion.map_or(0, NonZeroU32::get).to_le_bytes());
        header.extend((self.layers.len() as u32).to_le_bytes());
        for layer in &self.layers {
            header.extend(layer.geometry.capacity.to_le_bytes());
            header.extend(layer.len.to_le_bytes());
            header.extend(layer.geometry.blocks.to_le_bytes());
            header.extend(layer.geometry.visits.to_le_bytes());
            header.extend(layer.geometry.bits.to_le_bytes());
        }
        seal(header, 0)
    }
}

/// A header whose fields are all within their limits.
///
/// Each layer's geometry is recorded rather than derived, so sizing may change without breaking old dumps.
struct Header<'a> {
    shape: Shape,
    seed: u64,
    records: &'a [[u8; LAYER_RECORD_BYTES]],
}

impl<'a> Header<'a> {
    fn parse(header: &'a [u8]) -> Result<Self, FilterError> {
        let mut fields = unseal(header, 0)?.strip_prefix(&MAGIC).ok_or(FilterError::Corrupt)?;
        match u32::from_le_bytes(take(&mut fields)?) {
            VERSION => {}
            0 => return Err(FilterError::Corrupt),
            later => return Err(FilterError::Version(later)),
        }
        let seed = u64::from_le_bytes(take(&mut fields)?);
        let error_rate = f64::from_le_bytes(take(&mut fields)?);
        let expansion = NonZeroU32::new(u32::from_le_bytes(take(&mut fields)?));
        let count = u32::from_le_bytes(take(&mut fields)?) as usize;
        let (records @ [first, ..], []) = fields.as_chunks() else {
            return Err(FilterError::Corrupt);
        };
        let shape = Shape { error_rate, capacity: parse_layer(first)?.0.capacity, expansion };
        let most_layers = if expansion.is_some() { MAX_LAYERS } else { 1 };
        if records.len() != count || count > most_layers || shape.validate().is_err() {
            return Err(FilterError::Corrupt);
        }
        records.iter().try_for_each(|record| parse_layer(record).map(drop))?;
        Ok(Self { shape, seed, records })
    }

    fn layers(&self) -> impl Iterator<Item = (Geometry, u64)> {
        self.records.iter().flat_map(parse_layer)
    }

    fn memory(&self) -> Result<usize, FilterError> {
        memory_of(self.layers().map(|(geometry, _)| geometry))
    }
}

/// A layer's geometry and its count of items.
fn parse_layer(record: &[u8; LAYER_RECORD_BYTES]) -> Result<(Geometry, u64), FilterError> {
    let mut fields = record.as_slice();
    let capacity = u64::from_le_bytes(take(&mut fields)?);
    let len = u64::from_le_bytes(take(&mut fields)?);
    let blocks = u32::from_le_bytes(take(&mut fields)?);
    let visits = u16::from_le_bytes(take(&mut fields)?);
    let bits = u16::from_le_bytes(take(&mut fields)?);
    let sound = (1..=MAX_CAPACITY).contains(&capacity)
        && len <= capacity
        && blocks > 0
        && [visits, bits].iter().all(|probes| (1..=MOST_PROBES).contains(probes));
    sound.then_some((Geometry { capacity, blocks, visits, bits }, len)).ok_or(FilterError::Corrupt)
}

fn seal(mut body: Vec<u8>, seed: u64) -> Vec<u8> {
    body.extend(xxh3_64_with_seed(&body, seed).to_le_bytes());
    body
}

fn unseal(piece: &[u8], seed: u64) -> Result<&[u8], FilterError> {
    match piece.split_last_chunk::<CHECKSUM_BYTES>() {
        Some((body, sum)) if xxh3_64_with_seed(body, seed).to_le_bytes() == *sum => Ok(body),
        _ => Err(FilterError::Corrupt),
    }
}
