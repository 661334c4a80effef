//! Grids over the map. One of level `n` has 2^n columns and rows.

use std::ops::Range;

use super::Point;

pub(super) const FINEST: u32 = 26;
pub(super) const LONGITUDES: Axis = Axis { end: 180.0 };
/// As far as the Web Mercator map goes.
pub(super) const LATITUDES: Axis = Axis { end: 85.05112878 };

/// Runs of set bits, each half as long as the one before, with equal gaps.
const STRIPES: [u64; 6] = [
    0x0000_0000_ffff_ffff,
    0x0000_ffff_0000_ffff,
    0x00ff_00ff_00ff_00ff,
    0x0f0f_0f0f_0f0f_0f0f,
    0x3333_3333_3333_3333,
    0x5555_5555_5555_5555,
];

/// The degrees from `-end` to `end`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub end: f64,
}

impl Axis {
    pub(super) fn contains(self, degrees: f64) -> bool {
        degrees.abs() <= self.end
    }

    /// The end itself lies just outside the grid.
    pub(super) fn index(self, degrees: f64, level: u32) -> u64 {
        ((degrees + self.end) / (2.0 * self.end) * f64::from(1_u32 << level)) as u64
    }

    /// Where a column or a row begins.
    #[inline]
    pub(super) fn edge(self, index: u64, level: u32) -> f64 {
        index as i64 as f64 / f64::from(1_u32 << level) * (2.0 * self.end) - self.end
    }

    /// Of a column or a row of the finest grid.
    #[inline]
    pub(super) fn middle(self, index: u64) -> f64 {
        ((self.edge(index, FINEST) + self.edge(index + 1, FINEST)) / 2.0).min(self.end)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cell {
    pub column: u64,
    pub row: u64,
    pub level: u32,
}

impl Cell {
    pub(super) fn around(point: Point, level: u32) -> Self {
        Self {
            column: LONGITUDES.index(point.longitude, level),
            row: LATITUDES.index(point.latitude, level),
            level,
        }
    }

    /// In the finest grid.
    #[inline]
    pub(super) fn of_code(code: u64) -> Self {
        Self { column: even_bits(code >> 1), row: even_bits(code), level: FINEST }
    }

    pub(super) fn code(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    /// The grid wraps round, from pole to pole as well.
    pub(super) fn moved(self, east: i64, north: i64) -> Self {
        let step = |index: u64, by: i64| {
            if by == 0 { index } else { index.wrapping_add_signed(by) % (1 << self.level) }
        };
        Self { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    pub(super) fn longitudes(self) -> Range<f64> {
        LONGITUDES.edge(self.column, self.level)..LONGITUDES.edge(self.column + 1, self.level)
    }

    pub(super) fn latitudes(self) -> Range<f64> {
        LATITUDES.edge(self.row, self.level)..LATITUDES.edge(self.row + 1, self.level)
    }

    pub(super) fn scores(self) -> Range<f64> {
        let first_score = |code: u64| (code << (2 * (FINEST - self.level))) as f64;
        first_score(self.code())..first_score(self.code() + 1)
    }
}

/// Moves bit `n` to `2n`.
#[inline]
fn spread(bits: u64) -> u64 {
    (1..STRIPES.len()).fold(bits, |bits, pass| (bits | bits << (32 >> pass)) & STRIPES[pass])
}

/// Moves bit `2n` to `n`.
#[inline]
fn even_bits(bits: u64) -> u64 {
    (1..STRIPES.len())
        .rev()
        .fold(bits & STRIPES[5], |bits, pass| (bits | bits >> (32 >> pass)) & STRIPES[pass - 1])
}
