//! Loads while a slow script holds the store. A thread holds it, so these run in real time.

use std::sync::{Arc, mpsc};
use std::thread;

use tidewall_shield::internal::{Clock, Loads, Waiter};
use tokio::time::Instant;

use crate::rig::{Answer, Plan, Rig, item, ms, pass, value};
use crate::script::Fault;

fn start(configure: impl FnOnce(&mut Plan)) -> Rig {
    Rig::start(|plan| {
        plan.clock = Clock::default();
        plan.limits.timeout = ms(1000);
        plan.script.batch = 1;
        plan.script.fill(40);
        configure(plan);
    })
}

/// The runtime has one thread, so no query begins before the caller next waits.
fn begin(rig: &Rig, keys: usize) -> Vec<Waiter> {
    let mut loads = Loads::default();
    let begin =
        |id| loads.begin(&rig.source, &rig.shield.store().key(rig.source.space(), &item(id))).unwrap();
    (0..keys).map(begin).collect()
}

/// Holds the store until the result is dropped, or for long enough to fail a test that waits for it.
fn hold_store(rig: &Rig) -> mpsc::Sender<()> {
    let shield = Arc::clone(&rig.shield);
    let (release, released) = mpsc::channel();
    let (taken, is_taken) = mpsc::channel();
    thread::spawn(move || {
        let _exclusive = shield.store().exclusively();
        taken.send(()).unwrap();
        let _ = released.recv_timeout(ms(20_000));
    });
    is_taken.recv().unwrap();
    release
}

async fn answers(waiters: Vec<Waiter>) -> Vec<Answer> {
    let mut answers = Vec::new();
    for waiter in waiters {
        waiter.wait().await;
        answers.push(waiter.answer().into());
    }
    answers
}

#[tokio::test]
async fn queries_go_on_and_their_callers_get_the_values_afterwards() {
    let rig = start(|plan| plan.limits.max_concurrency = 2);
    let waiters = begin(&rig, 40);
    let hold = hold_store(&rig);
    let gives_up_at = Instant::now() + ms(15_000);
    while rig.queries() < 40 || rig.origin().running > 0 {
        assert!(Instant::now() < gives_up_at, "the queries waited for the store");
        pass(10).await;
    }
    // Longer than the callers' timeout.
    pass(1100).await;
    assert_eq!(rig.queries(), 40);
    assert!(!waiters.iter().any(Waiter::is_ready), "they neither timed out nor completed");
    drop(hold);
    assert_eq!(answers(waiters).await, vec![value("v"); 40]);
    assert_eq!((rig.origin().failures, rig.origin().breaker_open), (0, false));
    rig.assert_nothing_left().await;
}

#[tokio::test]
async fn the_dispatcher_goes_on_past_abandoned_and_refused_loads() {
    let rig = start(|plan| {
        plan.limits.max_concurrency = 1;
        plan.script.delay = ms(30);
        plan.script.fault = Some(Fault::Error);
    });
    let mut waiters = begin(&rig, 40);
    waiters.drain(1..10);
    let hold = hold_store(&rig);
    while !rig.origin().breaker_open {
        pass(10).await;
    }
    pass(50).await;
    assert!(!waiters.iter().any(Waiter::is_ready), "the store is still held");
    drop(hold);
    assert_eq!(answers(waiters).await, vec![Answer::Down; 31]);
    rig.assert_nothing_left().await;
}
