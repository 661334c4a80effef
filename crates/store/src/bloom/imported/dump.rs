//! The header and the chunks of RedisBloom's BF.SCANDUMP. A chunk is bare bytes, and its cursor is 1 plus the number of
//! bytes, over all layers, up to its end.

use super::{ChainRecord, Imported, Layer, LayerRecord, memory_of};
use crate::bloom::{FilterError, take};

const LONGEST_CHUNK: usize = 1 << 20;
/// Early releases of RedisBloom 2 gave a layer's capacity four bytes, and not eight.
const NARROW_RECORD_BYTES: usize = 49;

impl Imported {
    pub(in crate::bloom) fn dump(&self, cursor: u64) -> Result<Option<(u64, Vec<u8>)>, FilterError> {
        let Some(start) = cursor.checked_sub(1) else { return Ok(Some((1, self.header()))) };
        (start != self.places()).then(|| self.chunk_at(start, LONGEST_CHUNK)).transpose()
    }

    /// The bytes of all layers.
    pub(in crate::bloom) fn places(&self) -> u64 {
        self.layers.iter().map(|layer| layer.record.bytes).sum()
    }

    /// The bytes that adding the item may change.
    pub(in crate::bloom) fn places_of(&self, item: &[u8]) -> Vec<usize> {
        let newest = self.layers[self.layers.len() - 1].record;
        let before = (self.places() - newest.bytes) as usize;
        newest.places(self.hash(item)).map(|(byte, _)| before + byte).collect()
    }

    /// Up to `most` bytes of one layer, and their cursor.
    pub(in crate::bloom) fn chunk_at(&self, start: u64, most: usize) -> Result<(u64, Vec<u8>), FilterError> {
        let (layer, offset) = self.locate(start)?;
        let rest = &self.layers[layer].bytes[offset..];
        let chunk = &rest[..rest.len().min(most)];
        Ok((start + 1 + chunk.len() as u64, chunk.into()))
    }

    pub(in crate::bloom) fn memory_of_header(header: &[u8]) -> Result<usize, FilterError> {
        let (chain, records) = parse_header(header)?;
        memory_of(chain, &records)
    }

    pub(in crate::bloom) fn from_header(header: &[u8]) -> Result<Self, FilterError> {
        let (chain, records) = parse_header(header)?;
        memory_of(chain, &records)?;
        Ok(Self { chain, layers: records.into_iter().map(Layer::empty).collect::<Result<_, _>>()? })
    }

    pub(in crate::bloom) fn load_chunk(&mut self, cursor: u64, chunk: &[u8]) -> Result<(), FilterError> {
        let start = cursor.checked_sub(1 + chunk.len() as u64).ok_or(FilterError::Corrupt)?;
        let (layer, offset) = self.locate(start)?;
        let target =
            self.layers[layer].bytes[offset..].get_mut(..chunk.len()).ok_or(FilterError::LongChunk)?;
        target.copy_from_slice(chunk);
        Ok(())
    }

    /// The layer, and the offset there, of a byte that is numbered across all layers.
    fn locate(&self, mut byte: u64) -> Result<(usize, usize), FilterError> {
        for (index, layer) in self.layers.iter().enumerate() {
            match byte.checked_sub(layer.record.bytes) {
                Some(rest) => byte = rest,
                None => return Ok((index, byte as usize)),
            }
        }
        Err(FilterError::Cursor)
    }

    fn header(&self) -> Vec<u8> {
        let mut header = self.len().to_le_bytes().to_vec();
        header.extend((self.layers.len() as u32).to_le_bytes());
        header.extend(self.chain.options.to_le_bytes());
        header.extend(self.chain.expansion.to_le_bytes());
        for Layer { record, .. } in &self.layers {
            header.extend(record.bytes.to_le_bytes());
            header.extend(record.bits.to_le_bytes());
            header.extend(record.len.to_le_bytes());
            header.extend(record.error_rate.to_le_bytes());
            header.extend(record.bits_per_item.to_le_bytes());
            header.extend(record.hashes.to_le_bytes());
            header.extend(record.capacity.to_le_bytes());
            header.push(record.power);
        }
        header
    }
}

fn parse_header(mut header: &[u8]) -> Result<(ChainRecord, Vec<LayerRecord>), FilterError> {
    let fields = &mut header;
    let len = u64::from_le_bytes(take(fields)?);
    let count = u32::from_le_bytes(take(fields)?) as usize;
    let chain = ChainRecord {
        options: u32::from_le_bytes(take(fields)?),
        expansion: u32::from_le_bytes(take(fields)?),
    };
    if count > super::MOST_LAYERS {
        return Err(FilterError::Corrupt);
    }
    let is_narrow = fields.len() == count * NARROW_RECORD_BYTES;
    let mut records = Vec::new();
    for _ in 0..count {
        records.push(LayerRecord {
            bytes: u64::from_le_bytes(take(fields)?),
            bits: u64::from_le_bytes(take(fields)?),
            len: u64::from_le_bytes(take(fields)?),
            error_rate: f64::from_le_bytes(take(fields)?),
            bits_per_item: f64::from_le_bytes(take(fields)?),
            hashes: u32::from_le_bytes(take(fields)?),
            capacity: if is_narrow {
                u32::from_le_bytes(take(fields)?).into()
            } else {
                u64::from_le_bytes(take(fields)?)
            },
            power: u8::from_le_bytes(take(fields)?),
        });
    }
    if !fields.is_empty() || len != records.iter().map(|record| record.len).fold(0, u64::saturating_add) {
        return Err(FilterError::Corrupt);
    }
    Ok((chain, records))
}
