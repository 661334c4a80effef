//! What a reload removes is freed.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::internal::{Clock, Loads};
use tidewall_shield::{
    Builder, ChangeFeed, Changes, Continuity, GateOptions, LeaseOptions, Limits, LoadError, SharedOptions,
    Shield, SourceOptions,
};
use tidewall_store::{Purpose, Store};
use tokio::runtime::Handle;

use crate::fleet::tier::Link;
use crate::rig::{item, ms, pass, store};
use crate::script::Scripted;

const TIMEOUT_MS: u64 = 100;

struct QuietFeed;

#[async_trait]
impl ChangeFeed for QuietFeed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        changes.source_followed(0, Continuity::Gap);
        loop {
            changes.heard(Some(Duration::ZERO));
            pass(500).await;
        }
    }
}

fn builder() -> Builder {
    Shield::builder(store(None)).clock(Clock::following_tokio())
}

fn origin_with_rows(rows: usize) -> Scripted {
    let origin = Scripted::default();
    origin.0.lock().fill(rows);
    origin
}

/// One source with every kind of task, and a lease source. Both differ from one round to the next, and every
/// tenth round has a new origin.
fn plan(round: u64, origin: &Scripted) -> Builder {
    let mut options = SourceOptions::default();
    options.gate = Some(GateOptions::default());
    options.warm = true;
    options.refresh_every = Some(ms(60_000));
    let origin_name = format!("shop{}", round / 10);
    builder()
        .origin(&origin_name, Limits::default().timeout(ms(TIMEOUT_MS)).settle(ms(1)))
        .source("item", "item:{id}".parse().unwrap(), origin_name, Arc::new(origin.clone()), options)
        .lease_source("page", "page:{name}".parse().unwrap(), LeaseOptions::new(ms(1000 + round)))
        .follow(Arc::new(QuietFeed))
}

fn reload(shield: &Shield, plan: Builder) {
    shield.reconfigure(plan, |_| false, || ()).unwrap();
}

async fn assert_reloads_leave_nothing(shield: Shield, reloads: u64) {
    pass(1000).await;
    let budget = shield.store().budget();
    let held = || [Purpose::Gates, Purpose::Pending, Purpose::Loaded].map(|purpose| budget.held(purpose));
    let held_before = held();
    let tasks_before = Handle::current().metrics().num_alive_tasks();
    let origin = origin_with_rows(3);
    let mut sources = Vec::new();
    let mut lease_sources = Vec::new();
    let mut origins = Vec::new();
    let mut spaces = Vec::new();
    for round in 0..reloads {
        reload(&shield, plan(round, &origin));
        let source = shield.source("item").unwrap();
        sources.push(Arc::downgrade(&source));
        lease_sources.push(Arc::downgrade(&shield.lease_sources()[0]));
        origins.push(Arc::downgrade(&shield.origins()[0]));
        if !spaces.contains(&source.space()) {
            spaces.push(source.space());
        }
        assert_eq!(shield.get(0, &item(1)).await, Ok(Some("v".into())));
        pass(TIMEOUT_MS / 2).await;
    }
    assert!(spaces.len() < 32, "the ids of spaces are used again, but there were {}", spaces.len());

    reload(&shield, builder());
    pass(10_000).await;
    assert_eq!(sources.iter().filter(|source| source.strong_count() > 0).count(), 0);
    assert_eq!(lease_sources.iter().filter(|source| source.strong_count() > 0).count(), 0);
    // A lane holds its origin, its loader and its space.
    assert_eq!(origins.iter().filter(|origin| origin.strong_count() > 0).count(), 0);
    assert_eq!(Arc::strong_count(&origin.0), 1, "loaders");
    assert_eq!(Handle::current().metrics().num_alive_tasks(), tasks_before);
    assert_eq!(held(), held_before);
    let first_free = |store: &Store| store.add_source(0, Duration::ZERO);
    assert_eq!(first_free(shield.store()), first_free(&store(None)));
}

#[tokio::test(start_paused = true)]
async fn thousands_of_reloads_leave_no_source_lane_task_or_space() {
    assert_reloads_leave_nothing(builder().start().unwrap(), 3000).await;
}

#[tokio::test(start_paused = true)]
async fn reloads_in_a_fleet_leave_nothing_either() {
    let tier = Link { tier: Arc::default(), faults: Arc::default() };
    let shield = builder().shared(Arc::new(tier), SharedOptions::default()).start().unwrap();
    assert_reloads_leave_nothing(shield, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_source_and_the_space_until_it_is_answered() {
    let origin = origin_with_rows(2);
    origin.0.lock().delay = ms(50);
    let shield = plan(0, &origin).start().unwrap();
    let source = shield.source("item").unwrap();
    let space = source.space();
    let waiter = Loads::default().begin(&source, &shield.store().key(space, &item(1))).unwrap();
    let weak = Arc::downgrade(&source);
    drop(source);

    for round in 1..10 {
        reload(&shield, plan(round, &origin));
        assert_ne!(shield.source("item").unwrap().space(), space);
        pass(1000).await;
    }
    assert_eq!(waiter.answer(), Ok(Some("v".into())));
    assert_eq!(weak.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn loads_that_are_queued_when_their_source_is_freed_give_up_their_places() {
    let origin = origin_with_rows(50);
    let limits = Limits::default().timeout(ms(TIMEOUT_MS)).max_rate(0.01);
    let mut options = SourceOptions::default();
    options.warm = true;
    let without_source = || builder().origin("shop", limits.clone());
    let loader = Arc::new(origin.clone());
    let shield = without_source().source("item", "item:{id}".parse().unwrap(), "shop", loader, options);
    let shield = shield.start().unwrap();
    pass(1000).await;
    assert!(shield.origins()[0].status().queued > 0, "the listing took the only query of this minute");

    reload(&shield, without_source());
    pass(1000).await;
    assert_eq!(shield.origins()[0].status().queued, 0);
    assert_eq!(shield.store().budget().held(Purpose::Pending), 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_reload_frees_the_sources_that_it_made() {
    let shield = builder().start().unwrap();
    let key = shield.store().key(shield.store().database(0).unwrap(), b"item:1");
    shield.store().lock(&[key], shield.now()).put(&key, b"a client's", None).unwrap();
    let origin = origin_with_rows(1);
    assert!(shield.reconfigure(plan(0, &origin), |_| false, || ()).is_err());

    pass(10).await;
    assert_eq!(Arc::strong_count(&origin.0), 1);
    assert_eq!(shield.store().add_source(0, Duration::ZERO), store(None).add_source(0, Duration::ZERO));
}
