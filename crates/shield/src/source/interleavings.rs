//! A load's states while callers, the dispatcher and clients race, under shuttle's schedules.
//!
//! No task runs. Threads take the dispatcher's and the query's steps themselves.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidewall_store::sync::{explore, thread};
use tidewall_store::{Store, StoreOptions};

use super::wait::flight_of;
use super::{Declaration, Loads, RemovedLoader, Resources, Source, Waiter};
use crate::api::{KeyState, Limits, SourceOptions};
use crate::fleet::LocalCache;
use crate::intake::Intake;
use crate::origin::{Flight, LoadSink, OriginHandle, Outcome, Phase, Reason, Retention};
use crate::runtime::{Clock, Health, Spaces, Upkeep};
use crate::stream::Stream;

const KEY: &[u8] = b"item:1";
const ROW: Bytes = Bytes::from_static(b"row");

fn source() -> Arc<Source> {
    let mut options = StoreOptions::default();
    options.threads = 1;
    options.seed = Some(1);
    options.tuning.limit = Some(64 << 20);
    let store = Arc::new(Store::new(&options));
    // Under this clock there is no upkeep thread.
    let clock = Clock::following_tokio();
    let health = Health::default();
    let upkeep = Upkeep::start(Arc::clone(&store), clock, &health);
    let (spaces, _) = Spaces::new(&store, clock, upkeep.clone());
    let space = spaces.adopt(store.add_source(0, Duration::ZERO).unwrap());
    let (origin, _) = OriginHandle::new("shop".into(), Limits::default(), &Intake::new(store.budget()));
    let declared = Declaration {
        name: "item".into(),
        pattern: "item:{id}".parse().unwrap(),
        origin: "shop".into(),
        options: SourceOptions::default(),
        loader: Arc::new(RemovedLoader),
        outranked_by: Vec::new(),
    };
    let stream = Stream::new(space.clone(), None, &[], upkeep);
    Source::new(declared, Resources { origin, space, stream, barrier: None, fleet: None, health })
}

fn begin(source: &Arc<Source>) -> Option<Waiter> {
    Loads::default().begin(source, &source.key(KEY))
}

fn live_flight(source: &Source) -> Option<Arc<Flight>> {
    let key = source.key(KEY);
    flight_of(&mut source.lock_key(&key), &key)
}

/// What a query does with a flight that it has claimed.
fn answer(source: &Source, flight: &Flight) {
    source.lane.release_places([flight]);
    flight.mark_answered();
    source.complete(flight, Outcome::Found(ROW), Retention::Until { deadline: None, is_provisional: false });
}

#[test]
fn a_caller_who_joins_an_abandoned_load_is_not_shed_with_it() {
    explore(|| {
        let source = source();
        drop(begin(&source));
        let abandoned = live_flight(&source).unwrap();
        let waiter = thread::scope(|scope| {
            scope.spawn(|| {
                assert!(abandoned.claim());
                if !source.withdraw(&abandoned) {
                    abandoned.unclaim();
                }
            });
            scope.spawn(|| begin(&source)).join().unwrap()
        });

        // It has joined the old load in time, or begun a new one.
        let flight = live_flight(&source).unwrap();
        assert!(flight.claim());
        answer(&source, &flight);
        assert_eq!(waiter.unwrap().answer(), Ok(Some(ROW)));
        assert_eq!(source.origin().status().queued, 0);
    });
}

#[test]
fn a_background_load_that_a_caller_joins_runs_once_and_keeps_its_value() {
    explore(|| {
        let source = source();
        let key = source.key(KEY);
        let flight = source.issue(&mut source.lock_key(&key), &key, Reason::Refresh).unwrap();
        // It may be in both queues.
        let query = || flight.claim().then(|| answer(&source, &flight)).is_some();
        let waiter = thread::scope(|scope| {
            let queries = [scope.spawn(query), scope.spawn(query)];
            let caller = scope.spawn(|| begin(&source));
            assert_eq!(queries.map(|query| usize::from(query.join().unwrap())).iter().sum::<usize>(), 1);
            caller.join().unwrap()
        });

        assert!(matches!(flight.phase(), Phase::Done(Outcome::Found(_))));
        assert_eq!(source.explain(KEY).state, KeyState::Fresh);
        if let Some(waiter) = waiter {
            assert_eq!(waiter.answer(), Ok(Some(ROW)));
        }
    });
}

#[test]
fn a_load_that_races_with_an_invalidation_answers_its_caller_and_leaves_nothing() {
    explore(|| {
        let source = source();
        let key = source.key(KEY);
        let waiter = begin(&source).unwrap();
        let flight = live_flight(&source).unwrap();
        assert!(flight.claim());
        thread::scope(|scope| {
            scope.spawn(|| answer(&source, &flight));
            scope.spawn(|| source.invalidate(&mut source.lock_key(&key), &key));
        });

        assert_eq!(waiter.answer(), Ok(Some(ROW)));
        assert_eq!(source.explain(KEY).state, KeyState::Absent);
    });
}
