//! A feed's lookups, beside the loads of their origin.

use std::future::pending;

use tidewall_shield::{LoadError, TracedTable, Tracing};

use super::Followed;
use crate::rig::{Answer, answers, count, item, ms, pass, timed};
use crate::script::Fault;

impl Followed {
    async fn trace_by_lookup(&self) {
        self.feed(|changes| changes.declare_tables(0, vec![TracedTable::new("tags", Tracing::ByLookup)]))
            .await;
    }

    /// Runs a lookup that takes 10 ms.
    async fn look_up(&self) -> Result<(), LoadError> {
        let statement = async |_| {
            pass(10).await;
            Ok(())
        };
        self.run(move |changes| Box::pin(changes.look_up(0, statement))).await
    }

    async fn holds_nothing(&self) -> bool {
        self.feed(|changes| changes.holds_nothing(0)).await
    }
}

#[tokio::test(start_paused = true)]
async fn loads_leave_a_permit_to_lookups_and_only_if_there_are_any() {
    for (has_lookups, most_loads) in [(false, 4), (true, 3)] {
        let rig = Followed::pages(|plan| {
            plan.has_other_source = false;
            plan.limits.max_concurrency = 4;
            plan.script.delay = ms(1000);
        })
        .await;
        if has_lookups {
            rig.trace_by_lookup().await;
        }
        let _callers: Vec<_> = (0..50).map(|page| rig.ask(format!("1:{page}"))).collect();
        pass(1100).await;
        assert_eq!(rig.script().running, most_loads);
        let (found, took) = timed(rig.look_up()).await;
        assert!(found.is_ok());
        assert_eq!(took <= ms(10), has_lookups, "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_low_limit_lookups_and_loads_take_turns() {
    let rig = Followed::pages(|plan| {
        plan.limits.max_concurrency = 1;
        plan.limits.max_rate = Some(20.0);
        plan.limits.timeout = ms(5000);
    })
    .await;
    rig.trace_by_lookup().await;
    let callers: Vec<_> = (0..40).map(|page| rig.ask(format!("1:{page}"))).collect();
    let (_, took) = timed(async {
        for _ in 0..40 {
            rig.look_up().await.unwrap();
        }
    })
    .await;
    assert!(took >= ms(2900), "lookups count against the rate: {took:?}");
    assert_eq!(count(&answers(callers).await, &Answer::Busy), 0);
    assert_eq!([rig.origin().queries, rig.stream().lookups], [80, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_hangs_fails_and_frees_its_permit_and_an_open_breaker_stops_none() {
    let rig = Followed::pages(|plan| plan.script.fault = Some(Fault::Error)).await;
    let hanging = rig.run(|changes| Box::pin(changes.look_up(0, |_| pending::<Result<(), LoadError>>())));
    assert!(hanging.await.unwrap_err().to_string().contains("timed out"));
    for page in 0..20 {
        rig.get(format!("1:{page}")).await;
    }
    assert!(rig.origin().breaker_open);
    rig.look_up().await.unwrap();
    assert_eq!([rig.stream().lookups, rig.stream().failed_lookups], [2, 1]);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_source_holds_nothing_until_a_key_is_loaded_written_or_watched() {
    let rig = Followed::pages(|plan| plan.script.delay = ms(1000)).await;
    assert!(rig.holds_nothing().await);
    let caller = rig.ask("50:1");
    pass(500).await;
    assert!(!rig.holds_nothing().await, "a load is under way");
    caller.await.unwrap();
    pass(500).await;
    assert!(!rig.holds_nothing().await, "a null is remembered");
    rig.flush();
    assert!(rig.holds_nothing().await);
    rig.set("1:1", "written");
    assert!(!rig.holds_nothing().await);
    rig.del("1:1");
    pass(500).await;
    assert!(rig.holds_nothing().await, "it has emptied");

    let store = rig.shield.store();
    store.set_observer(std::sync::Arc::new(Deaf));
    let _interest = store.interest();
    let name = item("1:1");
    let key = store.key(rig.source.space(), &name);
    rig.source.watch(&store.lock(&[key], rig.shield.now()), &key);
    pass(500).await;
    assert!(!rig.holds_nothing().await, "a key is watched");
}

#[tokio::test(start_paused = true)]
async fn a_source_with_a_gate_or_a_settling_period_always_needs_its_lookups() {
    let gated = Followed::pages(|plan| plan.options.gate = Some(Default::default())).await;
    let settling = Followed::pages(|plan| plan.limits.settle = ms(10)).await;
    assert_eq!([gated.holds_nothing().await, settling.holds_nothing().await], [false, false]);
}

struct Deaf;

impl tidewall_store::Observer for Deaf {
    fn key_changed(&self, _: tidewall_store::SpaceId, _: &[u8], _: tidewall_store::Change) {}

    fn space_changed(&self, _: tidewall_store::SpaceId) {}
}
