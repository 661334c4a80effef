//! For drivers that cannot ask for memory as they read, but can refuse a row that is too long.

use tidewall_shield::{Allowance, NoRoom};

use super::MAX_ROW_LEN;

/// A row up to this long is within every limit.
pub(crate) const SHORT_ROW: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowLimit {
    pub len: usize,
    /// How many times the driver may hold a row at once.
    copies: usize,
}

impl RowLimit {
    pub fn within(allowance: &Allowance, copies: usize) -> Self {
        Self { len: (allowance.buffers() / copies).min(MAX_ROW_LEN), copies }
    }

    /// Whether a row over this limit is too large for a value, whatever the allowance.
    pub fn is_maximum(self) -> bool {
        self.len == MAX_ROW_LEN
    }

    /// Reserves buffer memory for a row. The length is rounded up, so that the next queries ask for one limit,
    /// under which rows of about this length fit.
    pub async fn reserve_for_row(self, allowance: &Allowance, len: usize) -> Result<(), NoRoom> {
        let rounded = match len {
            0..=SHORT_ROW => return Ok(()),
            _ if len <= 1 << 20 => (len + len / 2).next_power_of_two(),
            _ => (len + SHORT_ROW).next_multiple_of(1 << 20),
        };
        allowance.hold_buffers(self.copies * rounded.min(self.len)).await
    }
}
