//! What Tidewall keeps in a snapshot's AUX fields, which Redis and Valkey ignore. `docs/formats.md` gives their layout.

use std::io::{self, Write};

use tidewall_rdb::{Error, Writer};
use tidewall_store::bloom::Filter;
use tidewall_store::packed::Items;

use crate::filter;

const FILTER: &str = "tidewall-filter";
const FILTER_PIECE: &str = "tidewall-filter-piece";
const SOURCE_KEYS: &str = "tidewall-source-keys";
const VERSION: u8 = 1;
/// Of the fields of a filter whose pieces are in RedisBloom's layout.
const IMPORTED_VERSION: u8 = 2;
/// What messages call [`AuxField::NewerVersion`].
pub(crate) const NEWER_FIELD: &str = "a field from a later release";

pub(crate) enum AuxField<'a> {
    /// The start of a filter, whose other pieces follow at once.
    Filter {
        db: u64,
        name: &'a [u8],
        deadline: Option<i64>,
        piece: &'a [u8],
    },
    FilterPiece(&'a [u8]),
    SourceKeys {
        db: u64,
        names: Items<'a>,
    },
    /// One of these, in a version that a later release wrote.
    NewerVersion,
}

impl<'a> AuxField<'a> {
    /// Gives `None` for a field that is not Tidewall's.
    pub(crate) fn parse(field: &[u8], mut value: &'a [u8]) -> Result<Option<Self>, Error> {
        let Some(field) =
            [FILTER, FILTER_PIECE, SOURCE_KEYS].into_iter().find(|ours| ours.as_bytes() == field)
        else {
            return Ok(None);
        };
        let [version] = take(&mut value)?;
        if version != VERSION && (version != IMPORTED_VERSION || field == SOURCE_KEYS) {
            return Ok(Some(Self::NewerVersion));
        }
        if field == FILTER_PIECE {
            return Ok(Some(Self::FilterPiece(value)));
        }
        let db = u32::from_le_bytes(take(&mut value)?).into();
        if field == SOURCE_KEYS {
            return Ok(Some(Self::SourceKeys { db, names: Items::new(value) }));
        }
        let deadline = Some(i64::from_le_bytes(take(&mut value)?)).filter(|&deadline| deadline != 0);
        let len = u32::from_le_bytes(take(&mut value)?) as usize;
        let (name, piece) = value.split_at_checked(len).ok_or(MALFORMED)?;
        Ok(Some(Self::Filter { db, name, deadline, piece }))
    }
}

pub(crate) fn write_filter(
    out: &mut Writer<impl Write>,
    db: usize,
    name: &[u8],
    deadline: Option<u64>,
    filter: &Filter,
) -> io::Result<()> {
    let version = begin_filter(out, db, name, deadline, filter)?;
    filter::pieces(filter).skip(1).try_for_each(|piece| write_filter_piece(out, version, &piece))
}

/// Writes its first piece, and gives the version of the fields of the others.
pub(crate) fn begin_filter(
    out: &mut Writer<impl Write>,
    db: usize,
    name: &[u8],
    deadline: Option<u64>,
    filter: &Filter,
) -> io::Result<u8> {
    let header = filter::pieces(filter).next().expect("a filter has a header");
    let db = (db as u32).to_le_bytes();
    let len = (name.len() as u32).to_le_bytes();
    let deadline = deadline.unwrap_or(0).min(i64::MAX as u64).to_le_bytes();
    let version = if filter.export().is_some() { IMPORTED_VERSION } else { VERSION };
    out.aux(FILTER, &[&[version], &db, &deadline, &len, name, &header])?;
    Ok(version)
}

pub(crate) fn write_filter_piece(out: &mut Writer<impl Write>, version: u8, piece: &[u8]) -> io::Result<()> {
    out.aux(FILTER_PIECE, &[&[version], piece])
}

/// `names` is a [packed](tidewall_store::packed) run.
pub(crate) fn write_source_keys(out: &mut Writer<impl Write>, db: usize, names: &[u8]) -> io::Result<()> {
    out.aux(SOURCE_KEYS, &[&[VERSION], &(db as u32).to_le_bytes(), names])
}

const MALFORMED: Error = Error::Damaged("one of Tidewall's own fields is malformed");

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Error> {
    let (field, rest) = bytes.split_first_chunk().ok_or(MALFORMED)?;
    *bytes = rest;
    Ok(*field)
}
