//! A changed group reaches all that a changed key does, and no other group.

use tidewall_shield::{Continuity, Flush, FlushCause, Fold, GateState, Grouping, KeyState};

use super::{Followed, by_id};
use crate::rig::{Answer, item, ms, pass, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn every_page_goes_and_no_other_key() {
    let rig = Followed::pages(|_| {}).await;
    for key in ["1:1", "1:2", "2:1", "50:1", "51:1"] {
        rig.get(key).await;
    }
    rig.set("1:3", "written");
    rig.commit(1, "new").await;
    rig.commit(50, "inserted").await;
    assert_eq!(rig.source.status().keys, 1);
    assert_eq!([rig.state("2:1"), rig.state("51:1")], [KeyState::Fresh, KeyState::Null]);
    for key in ["1:1", "1:2", "1:3"] {
        assert_eq!(rig.get(key).await, value("new"));
    }
    assert_eq!(rig.get("50:1").await, value("inserted"));
    let stream = rig.stream();
    assert_eq!([stream.groups_changed, stream.keys_changed, stream.flushes], [2, 4, 0]);
}

#[tokio::test(start_paused = true)]
async fn every_spelling_goes() {
    let rig = Followed::start(by_id(Fold::Text), |_| {}).await;
    let spellings = ["Straße", "STRASSE", "strase ", "stráße"];
    for key in spellings.into_iter().chain(["strassen"]) {
        rig.get(key).await;
    }
    rig.report("straße").await;
    assert_eq!(spellings.map(|key| rig.state(key)), [KeyState::Absent; 4]);
    assert_eq!(rig.state("strassen"), KeyState::Null);
}

#[tokio::test(start_paused = true)]
async fn a_key_goes_with_a_group_of_any_of_its_groupings() {
    let rig = Followed::pages(|_| {}).await;
    let by_page = Grouping::new([(1, Fold::Exact)]);
    let by_both = Grouping::new([(1, Fold::Exact), (0, Fold::Exact)]);
    rig.declare(vec![by_page.clone(), by_both.clone(), by_id(Fold::Exact)]).await;
    let keys = ["1:1", "1:2", "2:1", "2:2"];
    let survivors = async |grouping: Grouping, values: &'static [&'static [u8]]| {
        for key in keys {
            rig.get(key).await;
        }
        rig.feed(move |changes| changes.group_changed(0, &grouping, values)).await;
        Vec::from_iter(keys.into_iter().filter(|key| rig.state(key) == KeyState::Fresh))
    };
    assert_eq!(survivors(by_page, &[b"1"]).await, ["1:2", "2:2"]);
    assert_eq!(survivors(by_id(Fold::Exact), &[b"1"]).await, ["2:1", "2:2"]);
    assert_eq!(survivors(by_both, &[b"2", b"1"]).await, ["1:1", "2:1", "2:2"]);
    assert_eq!(survivors(by_id(Fold::Hex), &[b"1"]).await, [""; 0], "it was never declared");
}

#[tokio::test(start_paused = true)]
async fn only_groupings_that_differ_empty_the_source() {
    let rig = Followed::pages(|_| {}).await;
    rig.get("1:1").await;
    let whole_key = Grouping::new([(0, Fold::Exact), (1, Fold::Exact)]);
    rig.declare(vec![whole_key, by_id(Fold::Exact), by_id(Fold::Exact)]).await;
    assert_eq!(rig.state("1:1"), KeyState::Fresh);
    rig.declare(vec![by_id(Fold::Text)]).await;
    assert_eq!(rig.state("1:1"), KeyState::Absent);
}

#[tokio::test(start_paused = true)]
async fn a_load_under_way_is_not_kept_or_joined() {
    let rig = Followed::pages(|plan| plan.script.delay = ms(100)).await;
    let early = rig.ask("1:1");
    pass(10).await;
    rig.commit(1, "new").await;
    rig.script().delay = ms(500);
    let late = rig.ask("1:1");
    assert_eq!(early.await.unwrap(), value("v"));
    assert_eq!(rig.state("1:1"), KeyState::Loading);
    assert_eq!(late.await.unwrap(), value("new"));
}

#[tokio::test(start_paused = true)]
async fn stale_copies_and_remembered_failures_go() {
    let rig = Followed::pages(|plan| {
        plan.options.ttl = Some(ms(1000));
        plan.options.stale_if_error = ms(3_600_000);
    })
    .await;
    rig.get("1:1").await;
    rig.get("2:1").await;
    pass(5000).await;
    rig.script().fault = Some(Fault::Error);
    rig.commit(1, "new").await;
    assert_eq!([rig.get("1:1").await, rig.get("2:1").await], [Answer::Down, value("v")]);
    rig.script().fault = None;
    rig.commit(1, "newer").await;
    assert_eq!(rig.get("1:1").await, value("newer"));
}

#[tokio::test(start_paused = true)]
async fn copies_that_are_set_aside_go_and_the_others_come_back_with_their_groups() {
    let rig = Followed::pages(|plan| plan.script.batch = 100).await;
    // Enough for sweeps to run while they are aside.
    rig.get_all((0..2000).map(|page| format!("{}:{page}", page % 2))).await;
    rig.feed(|changes| changes.source_lost(0, "cut")).await;
    rig.get_all((0..2000).map(|page| format!("2:{page}"))).await;
    pass(3000).await;
    rig.commit(0, "new").await;
    rig.feed(|changes| changes.source_followed(0, Continuity::Resumed)).await;
    assert_eq!(rig.source.status().keys, 1000);
    rig.commit(1, "new").await;
    assert_eq!(rig.source.status().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_answer_is_outdated() {
    let rig = Followed::pages(|plan| plan.options.null_ttl = ms(0)).await;
    let store = rig.shield.store();
    let name = item("50:1");
    let key = store.key(rig.source.space(), &name);
    let before = store.stamp(&key);
    assert_eq!(rig.get("50:1").await, Answer::Absent);
    rig.commit(50, "new").await;
    assert_ne!(store.stamp(&key), before);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_first_read_while_its_group_settles_is_dropped_afterwards() {
    let rig = Followed::pages(|plan| plan.limits.settle = ms(100)).await;
    rig.report(1).await;
    assert_eq!([rig.get("1:7").await, rig.get("2:7").await], [value("v"), value("v")]);
    pass(110).await;
    assert_eq!([rig.state("1:7"), rig.state("2:7")], [KeyState::Absent, KeyState::Fresh]);
}

#[tokio::test(start_paused = true)]
async fn the_gate_lets_a_new_group_through_and_stays_closed() {
    let rig = Followed::pages(|plan| plan.options.gate = Some(Default::default())).await;
    assert_eq!([rig.state("1:1"), rig.state("50:1")], [KeyState::Absent, KeyState::Gated]);
    rig.commit(50, "new").await;
    assert_eq!([rig.get("50:1").await, rig.get("50:9").await], [value("new"), value("new")]);
    assert_eq!([rig.state("51:1")], [KeyState::Gated]);
    assert_eq!(rig.script().scans, 1);
}

#[tokio::test(start_paused = true)]
async fn the_gate_lets_every_spelling_of_a_listed_or_announced_key_through() {
    let rig = Followed::start(by_id(Fold::Text), |plan| {
        plan.options.gate = Some(Default::default());
        plan.script.put("René", "v");
    })
    .await;
    rig.report("Bob").await;
    rig.del("Eve");
    assert_eq!(["RENE", "rené ", "BOB", "eve"].map(|key| rig.state(key)), [KeyState::Absent; 4]);
    assert_eq!(rig.state("Renate"), KeyState::Gated);
}

#[tokio::test(start_paused = true)]
async fn a_flush_opens_the_gate_only_if_it_may_add_keys_and_is_counted_by_its_cause() {
    let rig = Followed::pages(|plan| plan.options.gate = Some(Default::default())).await;
    rig.script().scan_delay = ms(10_000);
    rig.get("1:1").await;
    let harmless = Flush::new(FlushCause::Untraced).of_table("tags").adding_no_keys();
    let reported = harmless.clone();
    rig.feed(|changes| changes.flush(0, reported)).await;
    assert_eq!([rig.state("1:1"), rig.state("50:1")], [KeyState::Absent, KeyState::Gated]);
    assert_eq!(rig.stream().last_flush, Some(harmless));
    rig.feed(|changes| changes.source_changed(0)).await;
    assert_eq!(rig.gate().state, GateState::Building);
    let counts = rig.stream().flushes_by_cause;
    let causes = [FlushCause::Untraced, FlushCause::Other, FlushCause::Schema];
    assert_eq!(causes.map(|cause| counts.of(cause)), [1, 1, 0]);
}
