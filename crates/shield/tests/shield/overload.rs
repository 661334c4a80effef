//! Who is served when there is more to load than the origin may be asked.

use tidewall_store::Purpose;
use tokio::task::JoinHandle;

use crate::rig::{Answer, Plan, Rig, answers, count, ms, pass, timed, value};

/// An origin that can answer 20 queries a second, and 10 for one source of two.
fn narrow(plan: &mut Plan) {
    plan.limits.max_concurrency = 2;
    plan.limits.timeout = ms(1000);
    plan.script.delay = ms(100);
}

/// Asks for 200 new keys a second.
fn flood(rig: &Rig, seconds: usize) -> JoinHandle<Vec<Answer>> {
    let rig = rig.clone();
    tokio::spawn(async move {
        let mut callers = Vec::new();
        for id in 0..seconds * 200 {
            callers.push(rig.ask(format!("flood{id}")));
            pass(5).await;
        }
        answers(callers).await
    })
}

#[tokio::test(start_paused = true)]
async fn a_healthy_origin_goes_on_serving_at_its_capacity() {
    let rig = Rig::start(|plan| {
        narrow(plan);
        plan.has_other_source = false;
    });
    let replies = flood(&rig, 20).await.unwrap();
    for second in replies.chunks(200).skip(1) {
        assert!(count(second, &Answer::Absent) >= 19, "{}", count(second, &Answer::Absent));
    }
    assert!(count(&replies, &Answer::Down) <= 4, "{}", count(&replies, &Answer::Down));
    assert_eq!((rig.origin().failures, rig.origin().breaker_open), (0, false));
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_not_starved_by_a_flood_of_cold_ones() {
    let rig = Rig::start(narrow);
    rig.script().put("hot", "v");
    let flooding = flood(&rig, 10);
    pass(3012).await;
    let mut readers = Vec::new();
    for _ in 0..100 {
        readers.push(rig.ask("hot"));
        pass(50).await;
    }
    assert_eq!(answers(readers).await, vec![value("v"); 100]);
    flooding.await.unwrap();
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn hits_do_not_wait_for_the_origin() {
    let rig = Rig::start(narrow);
    rig.script().fill(1);
    rig.get(0).await;
    flood(&rig, 3);
    pass(2000).await;
    assert_eq!(timed(rig.get(0)).await, (value("v"), ms(0)));
}

#[tokio::test(start_paused = true)]
async fn sources_take_turns() {
    let rig = Rig::start(narrow);
    flood(&rig, 3);
    pass(1502).await;
    let (answer, took) = timed(rig.ask_for("other:1")).await;
    assert_eq!(answer.unwrap(), Answer::Absent);
    assert!(took <= ms(200), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_at_once_and_keeps_room_for_other_sources() {
    let rig = Rig::start(|plan| {
        narrow(plan);
        plan.memory = Some(16 << 20);
    });
    let long = "x".repeat(1000);
    let mut callers: Vec<_> = (0..3000).map(|id| rig.ask(format!("{long}{id:04}"))).collect();
    pass(1).await;
    callers.extend((3000..3010).map(|id| rig.ask(format!("{long}{id}"))));
    pass(1).await;
    assert!(rig.shield.store().budget().held(Purpose::Pending) <= 2 << 20);
    assert_eq!(timed(rig.get(format!("{long}last"))).await, (Answer::Busy, ms(0)));
    assert_eq!(rig.ask_for(format!("other:{long}last")).await.unwrap(), Answer::Absent);
    assert!(count(&answers(callers).await, &Answer::Busy) > 2900);
    assert_eq!(rig.origin().failures, 0);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn callers_go_before_background_work() {
    let rig = Rig::start(|plan| {
        plan.limits.max_concurrency = 1;
        plan.script.delay = ms(100);
        plan.options.warm = true;
        plan.script.fill(8);
    });
    pass(50).await;
    // The warm-up has queued key 7 last.
    assert_eq!(answers([rig.ask("new"), rig.ask(7)]).await, [Answer::Absent, value("v")]);
    rig.until_ready().await;
    let order: Vec<_> = rig.script().queries.iter().map(|query| query.keys.concat()).collect();
    assert_eq!(order[..4], ["item:0", "item:new", "item:7", "item:1"]);
    assert_eq!(order.len(), 9);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn background_work_leaves_half_of_the_permits_free() {
    let rig = Rig::ready(|plan| {
        plan.limits.max_concurrency = 6;
        plan.script.delay = ms(100);
        plan.options.warm = true;
        plan.script.fill(50);
    })
    .await;
    assert_eq!(rig.script().most_running, 3);
}
