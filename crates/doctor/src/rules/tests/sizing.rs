//! When a curve calls for more memory, and for how much.

use tidewall_store::sizing::{MissCause, Simulated};

use super::*;
use crate::history::HIT;
use crate::sizing::Demand;

const LIMIT: usize = 100 << 20;
/// All misses end at four times the limit.
const FALLING: [f32; 7] = [1300.0, 1200.0, 1000.0, 500.0, 0.0, 0.0, 0.0];

/// A second in which the source `item` misses 1,000 times in 2,000 reads.
fn second(size: usize, curve: [f32; 7]) -> Point {
    let mut source = SourcePoint { info: Arc::new(item()), ..SourcePoint::default() };
    source.reads[HIT] = 1000.0;
    source.reads[LOADED] = 1000.0;
    source.misses[MissCause::Evicted as usize] = curve[2] - curve[6];
    let simulated = Simulated { size, rate: 0.1, misses: curve, evictions: 1000.0, ..Simulated::default() };
    let demand = Demand { reads: 2000.0, misses: 1000.0, queries: 100.0 };
    Point {
        seconds: 1.0,
        evictions: 1000.0,
        simulated: Some(simulated),
        demand,
        sources: vec![source],
        ..Point::default()
    }
}

#[test]
fn it_ends_with_a_larger_limit_and_when_the_misses_get_another_cause() {
    let raised = seen(|at| if at < 100 { second(LIMIT, FALLING) } else { second(4 * LIMIT, [1000.0; 7]) });
    assert_eq!(raised, only("too-small", 0..100));
    let scanning = seen(|at| second(LIMIT, if at < 100 { FALLING } else { [1000.0; 7] }));
    assert_eq!(scanning, only("too-small", 0..119));
    assert_eq!(seen(|_| second(LIMIT, [1000.0, 1000.0, 1000.0, 900.0, 800.0, 750.0, 750.0])), []);
}

#[test]
fn other_sources_hits_do_not_hide_it_but_a_source_that_seldom_misses_is_well() {
    let among_hits = |own_hits: f32| {
        seen(|_| {
            let mut point = second(LIMIT, FALLING);
            point.demand.reads = 1e6;
            point.sources[0].reads[HIT] = own_hits;
            point
        })
    };
    assert_eq!(among_hits(1000.0), only("too-small", 0..600));
    assert_eq!(among_hits(99_000.0), []);
}

#[test]
fn the_size_is_the_first_that_ends_most_misses_or_a_little_over_the_working_set() {
    let megabytes = |working_set: Option<usize>| {
        let mut point = second(LIMIT, FALLING);
        point.simulated = point.simulated.map(|simulated| Simulated { working_set, ..simulated });
        apply(&[point], &current_of(item())).remove(0).maxmemory.unwrap() >> 20
    };
    assert_eq!([None, Some(240 << 20), Some(900 << 20)].map(megabytes), [400, 280, 400]);
}
