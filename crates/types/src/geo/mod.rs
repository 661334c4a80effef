//! Places on the globe, as the scores of a sorted set.
//!
//! The map is a grid of 2^26 columns and rows. A score interleaves the bits of a column and a row, so each cell of
//! a coarser grid is one range of scores. Sums are done in Redis's order, so that scores and distances are its own to
//! the last digit.

mod area;
mod grid;

pub use self::area::{Area, Shape};
use self::grid::{Axis, Cell, FINEST, LATITUDES, LONGITUDES};

/// In metres. The globe is taken for a sphere.
const EARTH_RADIUS: f64 = 6_372_797.560856;

/// In degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// Gives nothing for a point that is off the map, as those near the poles are.
    pub fn new(longitude: f64, latitude: f64) -> Option<Self> {
        (LONGITUDES.contains(longitude) && LATITUDES.contains(latitude))
            .then_some(Self { longitude, latitude })
    }

    /// The middle of the score's cell.
    #[inline]
    pub fn of_score(score: f64) -> Self {
        let Cell { column, row, .. } = Cell::of_code(score as u64);
        Self { longitude: LONGITUDES.middle(column), latitude: LATITUDES.middle(row) }
    }

    pub fn score(self) -> f64 {
        Cell::around(self, FINEST).code() as f64
    }

    /// The standard geohash, whose map reaches the poles. There are bits for only ten of its eleven letters.
    pub fn geohash(self) -> [u8; 11] {
        const LETTERS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let row = Axis { end: 90.0 }.index(self.latitude, FINEST);
        let code = Cell { row, ..Cell::around(self, FINEST) }.code();
        std::array::from_fn(
            |place| if place < 10 { LETTERS[(code >> (47 - 5 * place)) as usize % 32] } else { b'0' },
        )
    }

    /// Along a great circle, in metres.
    pub fn distance_to(self, other: Self) -> f64 {
        haversine(self, self.latitude.to_radians().cos(), other)
    }
}

/// `cosine` is that of the latitude of `from`.
#[inline]
fn haversine(from: Point, cosine: f64, to: Point) -> f64 {
    let half_sine = |from: f64, to: f64| ((to.to_radians() - from.to_radians()) / 2.0).sin();
    let east = half_sine(from.longitude, to.longitude);
    if east == 0.0 {
        return along_meridian(from, to);
    }
    let north = half_sine(from.latitude, to.latitude);
    let square = north * north + cosine * to.latitude.to_radians().cos() * east * east;
    // Between antipodes, rounding can take it past 1.
    2.0 * EARTH_RADIUS * square.sqrt().min(1.0).asin()
}

/// The distance between two points' latitudes.
#[inline]
fn along_meridian(from: Point, to: Point) -> f64 {
    EARTH_RADIUS * (to.latitude.to_radians() - from.latitude.to_radians()).abs()
}
