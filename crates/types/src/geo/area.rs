//! Finding the members of a sorted set that lie in a circle or a box.
//!
//! A search reads the cell around the centre and those of its eight neighbours that the area reaches, in a grid that
//! is coarse enough for that. Clients see the order of an unsorted search, so the grid and the order of its cells are
//! those that Redis would choose.

use std::ops::Range;

use smallvec::SmallVec;

use super::grid::{Cell, FINEST};
use super::{EARTH_RADIUS, Point, along_meridian, haversine};
use crate::sorted_set::{Scored, SortedSetView};

/// Half of the equator on the Web Mercator map, in metres.
const HALF_MAP: f64 = 20_037_726.37;
/// Steps east and north from the centre's cell.
const CELL_ORDER: [(i64, i64); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// In metres.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle {
        radius: f64,
    },
    /// Its width is measured at each point's own latitude.
    Box {
        width: f64,
        height: f64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
}

impl Area {
    /// The members inside, each with its distance from the centre.
    pub fn search(self, set: SortedSetView<'_>) -> impl Iterator<Item = (Scored<'_>, f64)> {
        let cosine = self.centre.latitude.to_radians().cos();
        let members_of = move |cell: Cell| {
            let scores = cell.scores();
            let rank = |bound: f64| set.count_scores(|score| score < bound);
            set.range(rank(scores.start)..rank(scores.end))
        };
        let candidates = self.cells().into_iter().flat_map(members_of);
        candidates.filter_map(move |scored| {
            Some((scored, self.distance_inside(Point::of_score(scored.1), cosine)?))
        })
    }

    /// `cosine` is that of the centre's latitude.
    #[inline]
    fn distance_inside(self, point: Point, cosine: f64) -> Option<f64> {
        let northing = along_meridian(self.centre, point);
        match self.shape {
            // This spares most outsiders the trigonometry. The margin is for rounding.
            Shape::Circle { radius } if northing > radius + 1.0 => None,
            Shape::Circle { radius } => {
                Some(haversine(self.centre, cosine, point)).filter(|&distance| distance <= radius)
            }
            Shape::Box { width, height } => {
                let abreast = Point { longitude: self.centre.longitude, ..point };
                let is_inside = northing <= height / 2.0 && point.distance_to(abreast) <= width / 2.0;
                is_inside.then(|| haversine(self.centre, cosine, point))
            }
        }
    }

    fn cells(self) -> SmallVec<[Cell; 9]> {
        let (longitudes, latitudes) = self.bounds();
        let mut middle = Cell::around(self.centre, self.first_level());
        let falls_short = middle.moved(0, 1).latitudes().end < latitudes.end
            || middle.moved(0, -1).latitudes().start > latitudes.start
            || middle.moved(1, 0).longitudes().end < longitudes.end
            || middle.moved(-1, 0).longitudes().start > longitudes.start;
        if falls_short && middle.level > 1 {
            middle = Cell::around(self.centre, middle.level - 1);
        }
        let stops_within = |own: Range<f64>, wanted: &Range<f64>, step: i64| {
            step < 0 && own.start < wanted.start || step > 0 && own.end > wanted.end
        };
        let mut cells = SmallVec::new();
        for (east, north) in CELL_ORDER {
            let is_out_of_reach = middle.level > 1
                && (stops_within(middle.longitudes(), &longitudes, east)
                    || stops_within(middle.latitudes(), &latitudes, north));
            let cell = middle.moved(east, north);
            if !is_out_of_reach && !cells.contains(&cell) {
                cells.push(cell);
            }
        }
        cells
    }

    /// The finest grid that is likely to do. Cells narrow toward the poles.
    fn first_level(self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => width.hypot(height) / 2.0,
        };
        if reach == 0.0 {
            return FINEST;
        }
        let doublings =
            (0..2 * FINEST).take_while(|&count| reach * ((1_u64 << count) as f64) < HALF_MAP).count();
        let polar =
            [66.0, 80.0].into_iter().filter(|&latitude| self.centre.latitude.abs() > latitude).count();
        (doublings.saturating_sub(1 + polar) as u32).clamp(1, FINEST)
    }

    /// The longitudes and latitudes that it spans, which may run off the map.
    fn bounds(self) -> (Range<f64>, Range<f64>) {
        let (east, north) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let Point { longitude, latitude } = self.centre;
        let north = (north / EARTH_RADIUS).to_degrees();
        // A metre is the most degrees on the side that is nearer to a pole.
        let east = (east / EARTH_RADIUS / (latitude.abs() + north).to_radians().cos()).to_degrees();
        (longitude - east..longitude + east, latitude - north..latitude + north)
    }
}
