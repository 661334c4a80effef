//! A Bloom filter as a run of pieces: those of BF.SCANDUMP, each after its cursor.

use tidewall_rdb::Error;
use tidewall_store::bloom::{Filter, FilterError};

/// What a filter may take beyond twice its bits, for its layers' records and rounding.
const MAX_OVERHEAD: u64 = 128 << 10;
pub(crate) const INCOMPLETE: Error = Error::Damaged("a part of a Bloom filter is missing");

/// The header comes first. Only one piece, of at most a megabyte, is held at a time.
pub(crate) fn pieces(filter: &Filter) -> impl Iterator<Item = Vec<u8>> {
    let mut cursor = 0;
    std::iter::from_fn(move || {
        let (next, bytes) = filter.dump(cursor).expect("the filter gave this cursor")?;
        cursor = next;
        Some(piece(next, &bytes))
    })
}

pub(crate) fn piece(cursor: u64, chunk: &[u8]) -> Vec<u8> {
    [&cursor.to_le_bytes(), chunk].concat()
}

/// A filter whose pieces are arriving, in order.
pub(crate) struct FilterBuilder {
    filter: Filter,
    cursor: u64,
}

impl FilterBuilder {
    /// Begins with the first piece. The filter may take `room`, and its bits must be in the `remaining` input.
    pub(crate) fn begin(piece: &[u8], room: usize, remaining: u64) -> Result<Self, Error> {
        let (cursor, header) = split(piece)?;
        match Filter::memory_of_header(header).map_err(to_rdb_error)? {
            bytes if bytes as u64 > 2 * remaining + MAX_OVERHEAD => Err(Error::CutShort),
            bytes if bytes > room => Err(Error::TooLarge),
            _ if cursor != 1 => Err(INCOMPLETE),
            _ => Ok(Self { filter: Filter::from_header(header).map_err(to_rdb_error)?, cursor }),
        }
    }

    pub(crate) fn add(&mut self, piece: &[u8]) -> Result<(), Error> {
        let (cursor, chunk) = split(piece)?;
        if cursor != self.cursor + self.filter.cursor_step(chunk) {
            return Err(INCOMPLETE);
        }
        self.cursor = cursor;
        self.filter.load_chunk(cursor, chunk).map_err(to_rdb_error)
    }

    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.filter.dump(self.cursor), Ok(None))
    }

    pub(crate) fn finish(self) -> Result<Filter, Error> {
        if self.is_whole() { Ok(self.filter) } else { Err(INCOMPLETE) }
    }
}

fn split(piece: &[u8]) -> Result<(u64, &[u8]), Error> {
    piece.split_first_chunk().map(|(cursor, rest)| (u64::from_le_bytes(*cursor), rest)).ok_or(INCOMPLETE)
}

pub(crate) fn to_rdb_error(error: FilterError) -> Error {
    match error {
        FilterError::OutOfMemory | FilterError::TooLarge => Error::TooLarge,
        FilterError::Version(_) => Error::Damaged("a Bloom filter is from a later release"),
        _ => Error::Damaged("a Bloom filter is malformed"),
    }
}
