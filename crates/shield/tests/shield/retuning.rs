//! A reload that cannot change a value keeps the entries.

use std::sync::Arc;

use tidewall_shield::{GateOptions, GateState, KeyState, Shield, SourceOptions};

use crate::audit::audits;
use crate::logged::following;
use crate::rig::{Answer, Rig, item, ms, pass, value};
use crate::script::Fault;

impl Rig {
    /// Reloads with other options for `item`.
    pub fn retune(&self, change: impl FnOnce(&mut SourceOptions)) {
        let mut options = SourceOptions::clone(&self.source.present_options());
        change(&mut options);
        let loader = Arc::new(self.origin.clone());
        let plan = Shield::builder(Arc::clone(self.shield.store()))
            .origin("shop", self.source.origin().limits())
            .source("item", self.source.pattern().clone(), "shop", loader.clone(), options)
            .source("other", "other:{id}".parse().unwrap(), "shop", loader, SourceOptions::default());
        self.shield.reconfigure(plan, |_| true, || ()).unwrap();
        assert!(Arc::ptr_eq(&self.source, &self.shield.source("item").unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_window_that_is_added_covers_what_was_loaded_before_and_one_that_is_removed_frees_it() {
    let rig = Rig::ready(|plan| plan.script.fill(3)).await;
    rig.get_together([1, 2]).await;
    rig.retune(|options| options.stale_if_error = ms(3_600_000));
    // A flush makes the source's tables anew.
    for _ in 0..2 {
        pass(400_000).await;
        rig.script().fault = Some(Fault::Error);
        assert_eq!(rig.get(1).await, value("v"));
        pass(2000).await;
        rig.script().fault = None;
        rig.flush();
        rig.get_together([1, 2]).await;
    }
    pass(400_000).await;
    rig.retune(|options| options.stale_if_error = ms(0));
    rig.script().fault = Some(Fault::Error);
    assert_eq!((rig.get(1).await, rig.state(2)), (Answer::Down, KeyState::Absent));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_counts_from_each_load_and_binds_a_load_under_way() {
    for old in [Some(ms(300_000)), None] {
        let rig = Rig::ready(|plan| {
            plan.options.ttl = old;
            plan.script.fill(4);
            plan.script.put(2, vec![b'v'; 100_000]);
        })
        .await;
        rig.get(0).await;
        pass(20_000).await;
        rig.get_together([1, 2, 99]).await;
        rig.script().delay = ms(1500);
        let under_way = rig.ask(3);
        pass(1000).await;
        rig.retune(|options| (options.ttl, options.null_ttl) = (Some(ms(10_000)), ms(5000)));
        let left = |id| rig.source.explain(&item(id)).expires_in;
        assert_eq!([0, 1, 2, 99].map(left), [None, Some(ms(9000)), Some(ms(9000)), Some(ms(4000))]);
        assert_eq!((rig.get(1).await, under_way.await.unwrap()), (value("v"), value("v")));
        assert!(left(3) <= Some(ms(10_000)));
        rig.shield.store().validate();
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_comes_and_goes_on_a_followed_source_and_hides_no_row() {
    let (rig, log, _) = following(|plan| plan.script.scan_delay = ms(500)).await;
    rig.retune(|options| options.gate = Some(GateOptions::default()));
    pass(100).await;
    log.commit(&rig, 50, "new");
    rig.until_ready().await;
    log.commit(&rig, 51, "new");
    pass(20).await;
    assert_eq!(
        (rig.gate().state, rig.state(60), rig.state(1)),
        (GateState::Built, KeyState::Gated, KeyState::Fresh)
    );
    assert_eq!(rig.get_all([50, 51]).await, [value("new"), value("new")]);

    rig.retune(|options| options.gate = None);
    pass(1).await;
    assert_eq!((rig.state(60), rig.state(1)), (KeyState::Absent, KeyState::Fresh));
    assert_eq!(rig.shield.store().budget().held(tidewall_store::Purpose::Gates), 0);
}

#[tokio::test(start_paused = true)]
async fn background_work_starts_and_stops() {
    let rig = Rig::ready(|plan| plan.script.fill(5)).await;
    rig.retune(|options| options.warm = true);
    rig.until_ready().await;
    assert_eq!(rig.source.status().keys, 5);

    rig.script().put(1, "refreshed");
    rig.retune(|options| options.refresh_every = Some(ms(1000)));
    pass(2100).await;
    assert_eq!(rig.get(1).await, value("refreshed"));
    rig.retune(|options| options.refresh_every = None);
    pass(100).await;
    let queries = rig.queries();
    pass(5000).await;
    assert_eq!(rig.queries(), queries);

    rig.set(2, "mine");
    pass(10).await;
    rig.del(3);
    rig.get(3).await;
    rig.script().put(3, "unannounced");
    rig.retune(|options| options.audit = Some(10.0));
    pass(10_000).await;
    assert_eq!(
        (audits(&rig).1, rig.get(2).await, rig.get(3).await),
        (1, value("mine"), value("unannounced"))
    );
}

#[tokio::test(start_paused = true)]
async fn under_any_reloads_no_value_outlives_the_ttl_or_an_invalidation() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rig = Rig::ready(|plan| plan.script.fill(20)).await;
        let mut ttl = Some(ms(300_000));
        for step in 0..300 {
            let id = rng.usize(..20);
            match rng.usize(..10) {
                0 => rig.retune(|options| {
                    ttl = rng.choice([None, Some(ms(500)), Some(ms(5000))]).unwrap();
                    options.ttl = ttl;
                    options.jitter = rng.f64();
                    options.stale_if_error = ms(rng.u64(..3) * 2000);
                    options.gate = rng.bool().then(GateOptions::default);
                    options.refresh_ahead = rng.bool();
                }),
                1 => rig.write(id, step.to_string()),
                _ => {
                    let row = Answer::Value(rig.script().rows[&id.to_string()].clone());
                    assert_eq!(rig.get(id).await, row, "seed {seed}");
                }
            }
            pass(rng.u64(..300)).await;
            let known = rig.source.explain(&item(id));
            if known.state == KeyState::Fresh && ttl.is_some() {
                assert!(known.age.zip(known.expires_in).is_some_and(|(age, left)| Some(age + left) <= ttl));
            }
            rig.shield.store().validate();
        }
    }
}
