//! RedisBloom's filter as a module's value.

use std::io::{self, Read, Write};

use tidewall_rdb::{Error, ModuleId, ModuleReader, ValueWriter};
use tidewall_store::bloom::{ChainRecord, Filter, LayerRecord};

use crate::filter::to_rdb_error;

/// The type `MBbloom--`, in its version 4.
const NEWEST: ModuleId = ModuleId(0x3016_e5a2_89be_f804);
/// The first versions with a layer's count of bits, with options, and with an expansion.
const FIRST_WITH_BITS: u64 = 1;
const FIRST_WITH_OPTIONS: u64 = 2;
const FIRST_WITH_EXPANSION: u64 = 4;
const EARLY_EXPANSION: u32 = 2;

const MALFORMED: Error = Error::Damaged("a Bloom filter is malformed");

pub(crate) fn is_filter(id: ModuleId) -> bool {
    id.has_type_of(NEWEST) && (FIRST_WITH_BITS..=NEWEST.version()).contains(&id.version())
}

/// Gives up as soon as the layers take more than `room`.
pub(crate) fn read(
    id: ModuleId,
    mut fields: ModuleReader<impl Read>,
    mut room: usize,
) -> Result<Filter, Error> {
    let len = fields.unsigned()?;
    let count: u16 = narrow(fields.unsigned()?)?;
    let options = if id.version() >= FIRST_WITH_OPTIONS { narrow(fields.unsigned()?)? } else { 0 };
    let expansion =
        if id.version() >= FIRST_WITH_EXPANSION { narrow(fields.unsigned()?)? } else { EARLY_EXPANSION };
    let mut layers = Vec::new();
    for _ in 0..count {
        let capacity = fields.unsigned()?;
        let error_rate = fields.double()?;
        let hashes = narrow(fields.unsigned()?)?;
        let bits_per_item = fields.double()?;
        let bits = fields.unsigned()?;
        let power = narrow(fields.unsigned()?)?;
        let content = fields.text()?;
        let len = fields.unsigned()?;
        room = room.checked_sub(content.len()).ok_or(Error::TooLarge)?;
        let bytes = content.len() as u64;
        layers.push((
            LayerRecord { capacity, len, error_rate, bits_per_item, hashes, bytes, bits, power },
            content,
        ));
    }
    fields.end()?;
    let filter = Filter::import(ChainRecord { options, expansion }, layers).map_err(to_rdb_error)?;
    if filter.len() == len { Ok(filter) } else { Err(MALFORMED) }
}

fn narrow<T: TryFrom<u64>>(number: u64) -> Result<T, Error> {
    T::try_from(number).or(Err(MALFORMED))
}

/// Takes what [`Filter::export`] gave.
pub(crate) fn write<'f>(
    out: ValueWriter<impl Write>,
    chain: ChainRecord,
    layers: impl Iterator<Item = (LayerRecord, &'f [u8])>,
) -> io::Result<()> {
    let layers: Vec<_> = layers.collect();
    let mut fields = out.module_fields(NEWEST)?;
    fields.unsigned(layers.iter().map(|(record, _)| record.len).sum())?;
    fields.unsigned(layers.len() as u64)?;
    fields.unsigned(chain.options.into())?;
    fields.unsigned(chain.expansion.into())?;
    for (record, content) in layers {
        fields.unsigned(record.capacity)?;
        fields.double(record.error_rate)?;
        fields.unsigned(record.hashes.into())?;
        fields.double(record.bits_per_item)?;
        fields.unsigned(record.bits)?;
        fields.unsigned(record.power.into())?;
        fields.text(content)?;
        fields.unsigned(record.len)?;
    }
    fields.end()
}
