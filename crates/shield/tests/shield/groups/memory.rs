//! What the index of groups costs, and what becomes of keys that leave it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tidewall_shield::{FlushCause, KeyState};
use tidewall_store::{Change, Interest, Observer, Purpose, SpaceId};

use super::Followed;
use crate::rig::{Answer, item, ms, pass, value};

const KB: usize = 1 << 10;

/// Hears of changes as a tracking client does, and watches `item:50:0`.
#[derive(Default)]
struct Client {
    told: Mutex<HashSet<Vec<u8>>>,
}

impl Observer for Client {
    fn key_changed(&self, _: SpaceId, key: &[u8], _: Change) {
        self.told.lock().insert(key.into());
    }

    fn space_changed(&self, _: SpaceId) {
        panic!("the source was flushed");
    }

    fn is_watched(&self, _: SpaceId, key: &[u8]) -> bool {
        key == item("50:0")
    }
}

impl Client {
    fn of(rig: &Followed) -> (Arc<Self>, Interest) {
        let client = Arc::new(Self::default());
        rig.shield.store().set_observer(client.clone());
        (client, rig.shield.store().interest())
    }

    fn was_told(&self, id: impl std::fmt::Display) -> bool {
        self.told.lock().contains(&item(id))
    }
}

fn held(rig: &Followed) -> usize {
    rig.shield.store().budget().held(Purpose::Loaded)
}

fn pages(id: usize, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |page| format!("{id}:{page}"))
}

#[tokio::test(start_paused = true)]
async fn the_index_is_charged_and_is_freed_by_expiry_a_change_or_a_flush() {
    let rig = Followed::pages(|plan| {
        plan.script.batch = 500;
        plan.options.ttl = Some(ms(10_000));
    })
    .await;
    rig.get_all(pages(1, 5000)).await;
    assert_eq!(rig.source.status().memory, held(&rig));
    let tables = rig.shield.store().lock_all(rig.shield.now()).census(&[rig.source.space()]).memory;
    assert!((50..150).contains(&((held(&rig) - tables) / 5000)));

    pass(11_000).await;
    rig.shield.store().maintain(|| rig.shield.now());
    pass(1000).await;
    assert!(held(&rig) < 100 * KB, "after expiry: {}", held(&rig));
    rig.get_all(pages(1, 5000)).await;
    rig.report(1).await;
    pass(1000).await;
    assert!(held(&rig) < 100 * KB, "after a change: {}", held(&rig));
    rig.get_all(pages(1, 5000)).await;
    rig.flush();
    pass(1000).await;
    assert_eq!(held(&rig), 0);
}

#[tokio::test(start_paused = true)]
async fn under_eviction_the_index_keeps_in_proportion_and_loses_no_resident_key() {
    let limit = 4 << 20;
    let rig = Followed::pages(|plan| {
        plan.memory = Some(limit);
        plan.script.batch = 500;
        plan.script.put(1, "v".repeat(400));
    })
    .await;
    for first in (0..60_000).step_by(500) {
        rig.get_all((first..first + 500).map(|page| format!("1:{page}"))).await;
        assert!(rig.shield.store().budget().used() <= limit);
    }
    let keys = rig.source.status().keys;
    assert!(rig.evicted() > 0 && keys > 3500, "{keys} keys");
    rig.commit(1, "new").await;
    assert_eq!(rig.source.status().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn a_group_too_large_for_the_inbox_ends_as_a_flush() {
    let rig = Followed::pages(|plan| {
        plan.memory = Some(16 << 20);
        plan.script.batch = 500;
    })
    .await;
    for first in (0..30_000).step_by(1000) {
        rig.get_all((first..first + 1000).map(|page| format!("1:{page}"))).await;
    }
    rig.commit(1, "new").await;
    assert_eq!(rig.source.status().keys, 0);
    assert_eq!(rig.stream().flushes_by_cause.of(FlushCause::TooMany), 1);
    assert_eq!(rig.get("1:29999").await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn whoever_kept_an_absence_is_told_of_its_group_however_little_is_left_of_the_key() {
    for has_gate in [false, true] {
        let rig = Followed::pages(|plan| {
            plan.options.gate = has_gate.then(Default::default);
            plan.options.null_ttl = ms(0);
            plan.script.batch = 500;
        })
        .await;
        let (client, _interest) = Client::of(&rig);
        for key in pages(50, 20_000) {
            assert_eq!(rig.get(key).await, Answer::Absent);
        }
        pass(1000).await;
        assert!(held(&rig) < 200 * KB, "{}", held(&rig));
        assert!(!client.was_told("50:0"), "it is watched");
        rig.commit(50, "new").await;
        assert!(pages(50, 20_000).all(|key| client.was_told(key)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_outruns_the_sweep_is_not_answered_by_the_gate_and_takes_bounded_memory() {
    let rig = Followed::pages(|plan| plan.options.gate = Some(Default::default())).await;
    let _client = Client::of(&rig);
    // Nothing else runs meanwhile.
    let gated = pages(50, 30_000).filter(|key| rig.state(key) == KeyState::Gated).count();
    assert!((5000..20_000).contains(&gated), "{gated}");
    assert!(held(&rig) < 1200 * KB);
    pass(1000).await;
    assert_eq!(rig.state("50:29999"), KeyState::Gated);
}
