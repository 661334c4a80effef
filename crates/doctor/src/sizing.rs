//! The miss-ratio curve of the recent history, as what the database would get under each limit.

use std::iter::zip;

use tidewall_store::sizing::{PRESENT, SCALES};

use crate::history::{HIT, LOADED, Point};
use crate::report::{Curve, CurvePoint};

/// The reads whose fate depends on the memory limit, in one point.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub reads: f32,
    /// Those that sent somebody to the database.
    pub misses: f32,
    /// Each miss that an application loads for itself counts as one.
    pub queries: f32,
}

impl Demand {
    pub fn of(point: &Point) -> Self {
        let mut demand = Self::default();
        let mut clients_hits = point.hits;
        let mut clients_misses = point.misses;
        for source in &point.sources {
            let reads: f32 = source.reads.iter().sum();
            demand.reads += reads;
            demand.misses += source.reads[LOADED];
            clients_hits -= source.reads[HIT];
            if source.info.origin.is_some() {
                demand.queries += source.queries.count;
            } else {
                demand.queries += source.reads[LOADED];
                clients_misses -= reads - source.reads[HIT];
            }
        }
        if point.simulated.is_some_and(|simulated| simulated.has_clients_keys) {
            let misses = clients_misses.max(0.0);
            demand.reads += clients_hits.max(0.0) + misses;
            demand.misses += misses;
            demand.queries += misses;
        }
        demand
    }
}

/// The latest of the points, as far back as they are of the present size.
pub(crate) fn at_present_size(points: &[Point]) -> &[Point] {
    let size = |point: &Point| point.simulated.map(|simulated| simulated.size);
    let present = points.last().and_then(size);
    let len = points.iter().rev().take_while(|point| size(point) == present).count();
    &points[points.len() - len..]
}

pub(crate) fn curve(points: &[Point]) -> Option<Curve> {
    let points = at_present_size(points);
    let simulated =
        points.iter().filter_map(|point| point.simulated).reduce(|sum, next| sum.followed_by(next))?;
    let total = |of: fn(&Point) -> f32| points.iter().map(of).sum::<f32>();
    let seconds = total(|point| point.seconds);
    let reads = total(|point| point.demand.reads);
    let misses = total(|point| point.demand.misses);
    let queries = total(|point| point.demand.queries);
    // Misses share queries. Refreshes and warm-ups add others, which are taken to stay as they are.
    let queries_per_miss = if misses > 0.0 { (queries / misses).min(1.0) } else { 1.0 };
    let at_size = |(scale, predicted): (f64, f32)| {
        let predicted = predicted.min(reads.max(misses));
        CurvePoint {
            scale,
            maxmemory: (simulated.size as f64 * scale) as u64,
            misses: predicted.round() as u64,
            queries_a_second: (queries + (predicted - misses) * queries_per_miss).max(0.0) / seconds,
        }
    };
    let sizes = zip(SCALES, simulated.predict(misses, total(|point| point.evictions))).map(at_size);
    let is_possible =
        |point: &CurvePoint| point.scale >= SCALES[PRESENT] || point.maxmemory > simulated.unevictable as u64;
    Some(Curve {
        seconds,
        reads: reads as u64,
        sampled_share: simulated.rate,
        working_set: simulated.working_set.map(|bytes| bytes as u64),
        points: sizes.filter(is_possible).collect(),
    })
}
