//! A Bloom filter that can grow and be dumped. A scaling filter adds layers as it fills.
//!
//! A new filter is blocked by cache line. One that came from RedisBloom keeps RedisBloom's layout, since the
//! items that set its bits are not known.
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

mod blocked;
mod capture;
mod imported;

use std::fmt;
use std::num::NonZeroU32;

use self::blocked::Blocked;
pub(crate) use self::capture::Places;
use self::imported::Imported;
#[doc(hidden)]
pub use self::imported::{ChainRecord, LayerRecord};
use crate::pieces::Unrecorded;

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
    #[error("the filter would have too many layers")]
    TooManyLayers,
    #[error("a non-scaling filter cannot grow")]
    NonScaling,
    #[error("the system has no memory for the filter")]
    OutOfMemory,
    #[error("the data is damaged or is not from a filter")]
    Corrupt,
    #[error("the dump has version {0}, which needs a later release")]
    Version(u32),
    #[error("the cursor is outside the filter")]
    Cursor,
    #[error("the chunk is longer than the rest of its layer")]
    LongChunk,
}

#[derive(Clone, PartialEq)]
pub struct Filter {
    layout: Layout,
    unrecorded: Unrecorded,
}

#[derive(Clone, PartialEq)]
enum Layout {
    Blocked(Blocked),
    Imported(Imported),
}

/// Evaluates the expression on the filter inside, whichever its layout.
macro_rules! inside {
    ($layout:expr, $filter:ident => $expression:expr) => {
        match $layout {
            Layout::Blocked($filter) => $expression,
            Layout::Imported($filter) => $expression,
        }
    };
}

impl Filter {
    fn of(layout: Layout) -> Self {
        Self { layout, unrecorded: Unrecorded::NONE }
    }

    pub fn new(shape: Shape) -> Result<Self, FilterError> {
        Self::with_seed(shape, DEFAULT_SEED)
    }

    /// Filters with different seeds have unrelated false positives.
    pub fn with_seed(shape: Shape, seed: u64) -> Result<Self, FilterError> {
        Ok(Self::of(Layout::Blocked(Blocked::new(shape, seed)?)))
    }

    /// Whether the item may have been added. `false` is certain.
    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        inside!(&self.layout, filter => filter.contains(item))
    }

    /// Starts loading what a lookup of the item would read.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch(&self, item: &[u8]) {
        if let Layout::Blocked(filter) = &self.layout {
            filter.prefetch(item);
        }
    }

    /// Records the item if there is room. Never allocates.
    pub fn add(&mut self, item: &[u8]) -> Added {
        if self.is_being_captured() {
            self.preserve_item(item);
        }
        inside!(&mut self.layout, filter => filter.add(item))
    }

    /// The bytes that [`grow`](Self::grow) would add to [`memory`](Self::memory).
    pub fn growth(&self) -> Result<usize, FilterError> {
        inside!(&self.layout, filter => filter.growth())
    }

    /// Adds a layer. On an error the filter is as it was.
    pub fn grow(&mut self) -> Result<(), FilterError> {
        inside!(&mut self.layout, filter => filter.grow())
    }

    /// The bytes that the filter takes, itself included.
    pub fn memory(&self) -> usize {
        inside!(&self.layout, filter => filter.memory())
    }

    /// The items that the present layers hold when full.
    pub fn capacity(&self) -> u64 {
        inside!(&self.layout, filter => filter.capacity())
    }

    /// How many additions were [`Added::New`].
    pub fn len(&self) -> u64 {
        inside!(&self.layout, filter => filter.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn layers(&self) -> usize {
        inside!(&self.layout, filter => filter.layers())
    }

    pub fn expansion(&self) -> Option<NonZeroU32> {
        inside!(&self.layout, filter => filter.expansion())
    }

    /// The piece after `cursor` and the cursor that goes with it, or `None` at the end.
    ///
    /// Cursor 0 gives the header, with cursor 1. No piece is larger than 1 MiB.
    pub fn dump(&self, cursor: u64) -> Result<Option<(u64, Vec<u8>)>, FilterError> {
        inside!(&self.layout, filter => filter.dump(cursor))
    }

    /// The bytes that [`from_header`](Self::from_header) would take. Validates it and allocates no bits.
    pub fn memory_of_header(header: &[u8]) -> Result<usize, FilterError> {
        if is_ours(header) { Blocked::memory_of_header(header) } else { Imported::memory_of_header(header) }
    }

    /// A filter with the dumped one's shape and counts, whose bits [`load_chunk`](Self::load_chunk) fills in.
    /// The header may be RedisBloom's.
    pub fn from_header(header: &[u8]) -> Result<Self, FilterError> {
        Ok(Self::of(if is_ours(header) {
            Layout::Blocked(Blocked::from_header(header)?)
        } else {
            Layout::Imported(Imported::from_header(header)?)
        }))
    }

    /// Takes a chunk with the cursor that [`dump`](Self::dump) gave beside it, in any order.
    /// On an error the filter is as it was.
    pub fn load_chunk(&mut self, cursor: u64, chunk: &[u8]) -> Result<(), FilterError> {
        self.preserve_chunk(cursor, chunk);
        inside!(&mut self.layout, filter => filter.load_chunk(cursor, chunk))
    }

    /// How far a chunk's cursor is past the one before it.
    #[doc(hidden)]
    pub fn cursor_step(&self, chunk: &[u8]) -> u64 {
        match self.layout {
            Layout::Blocked(_) => Blocked::cursor_step(chunk),
            Layout::Imported(_) => chunk.len() as u64,
        }
    }

    /// RedisBloom's filter with these layers, oldest first, and their bits.
    #[doc(hidden)]
    pub fn import(chain: ChainRecord, layers: Vec<(LayerRecord, Vec<u8>)>) -> Result<Self, FilterError> {
        Ok(Self::of(Layout::Imported(Imported::new(chain, layers)?)))
    }

    /// What [`import`](Self::import) takes, if the filter came from RedisBloom.
    #[doc(hidden)]
    pub fn export(&self) -> Option<(ChainRecord, impl Iterator<Item = (LayerRecord, &[u8])>)> {
        if let Layout::Imported(filter) = &self.layout { Some(filter.records()) } else { None }
    }
}

/// RedisBloom's header has no mark. It begins with its count of items, which could spell ours only at 1.2 billion, and
/// then would not have a version after it.
fn is_ours(header: &[u8]) -> bool {
    header.strip_prefix(&blocked::MAGIC).is_some_and(|rest| !rest.starts_with(&[0; 4]))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], FilterError> {
    let (field, rest) = bytes.split_first_chunk().ok_or(FilterError::Corrupt)?;
    *bytes = rest;
    Ok(*field)
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("capacity", &self.capacity())
            .field("layers", &self.layers())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
