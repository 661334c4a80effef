//! The adaptive limit, against a model origin. `--nocapture` shows the figures.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::internal::Clock;
use tidewall_shield::{Limits, Shield, SourceOptions};
use tokio::time::timeout;

use crate::model::{Callers, Model, Table};
use crate::rig::{Answer, Rig, ms, pass, store, timed};

const WORK: Duration = ms(50);
const CEILING: usize = 16;

/// Each seed starts at another point of the limit's schedule, and always at the same one.
async fn clock(seed: u64) -> Clock {
    const PERIOD: u64 = 1 << 20;
    let clock = Clock::following_tokio();
    pass(PERIOD - clock.now() % PERIOD + seed * 1777).await;
    clock
}

/// Its sources are `0:{id}`, `1:{id}` and so on.
fn node(clock: Clock, ceiling: usize, tables: &[Table]) -> Arc<Shield> {
    let limits = Limits::default().max_concurrency(ceiling);
    let mut shield = Shield::builder(store(None)).clock(clock).origin("model", limits);
    for (index, table) in tables.iter().enumerate() {
        let pattern = format!("{index}:{{id}}").parse().unwrap();
        let loader = Arc::new(table.clone());
        shield = shield.source(index.to_string(), pattern, "model", loader, SourceOptions::default());
    }
    Arc::new(shield.start().unwrap())
}

fn limit_of(node: &Shield) -> usize {
    node.sources()[0].origin().status().limit
}

/// Each caller wants a new key.
fn add_misses(
    callers: &mut Callers,
    node: &Arc<Shield>,
    source: usize,
    per_second: f64,
    largest_group: usize,
) {
    let node = Arc::clone(node);
    callers.add(per_second, largest_group, move |number| {
        let node = Arc::clone(&node);
        async move { node.get(0, format!("{source}:{number}").as_bytes()).await.is_ok() }
    });
}

/// A node with one source of single keys.
fn loaded_node(clock: Clock, ceiling: usize, model: &Model, per_second: f64) -> (Arc<Shield>, Callers) {
    let node = node(clock, ceiling, &[Table::of_single_keys(model, WORK)]);
    let mut callers = Callers::default();
    add_misses(&mut callers, &node, 0, per_second, 1);
    (node, callers)
}

/// The callers' answers, as a share of what the best fixed limit could give them.
async fn share_of_best(model: &Model, ceiling: usize, callers: Callers, seconds: u64) -> f64 {
    let goodput = callers.goodput(seconds).await;
    drop(callers);
    goodput * WORK.as_secs_f64() / model.best_fixed_throughput(ceiling, WORK).await
}

#[track_caller]
fn assert_at_least(least: f64, share: f64, what: &str) {
    println!("{what}: {share:.3}");
    assert!(share >= least, "{what}: {share:.3}");
}

#[tokio::test(start_paused = true)]
async fn a_healthy_origin_gives_what_the_best_fixed_limit_gets() {
    for (seed, capacity) in [(0, 32), (1, 16), (2, 8)] {
        let model = Model::new(capacity, seed);
        let (_node, callers) =
            loaded_node(clock(seed).await, CEILING, &model, 30.0 * capacity.min(CEILING) as f64);
        pass(if capacity < CEILING { 15_000 } else { 500 }).await;
        let share = share_of_best(&model, CEILING, callers, 16).await;
        assert_at_least(0.95, share, &format!("healthy, capacity {capacity}"));
    }
}

#[tokio::test(start_paused = true)]
async fn large_batches_and_a_slow_source_are_not_taken_for_congestion() {
    let model = Model::new(CEILING, 1);
    let batched =
        Table { model: model.clone(), batch_limit: 64, work_for_a_query: ms(5), work_for_a_key: ms(4) };
    let tables = [batched, Table::of_single_keys(&model, ms(20)), Table::of_single_keys(&model, ms(300))];
    let node = node(clock(1).await, CEILING, &tables);
    let mut callers = Callers::default();
    // At first the queries are all small and quick.
    add_misses(&mut callers, &node, 1, 100.0, 1);
    pass(3000).await;
    add_misses(&mut callers, &node, 0, 600.0, 100);
    add_misses(&mut callers, &node, 2, 70.0, 1);
    pass(1000).await;
    let throughput = model.throughput(16).await;
    drop(callers);
    // No limit can get more than the capacity.
    assert_at_least(0.95, throughput / CEILING as f64, "mixed batches and sources");
}

#[tokio::test(start_paused = true)]
async fn the_limit_follows_a_capacity_that_falls_to_a_quarter() {
    for seed in 0..3 {
        let model = Model::new(CEILING, seed);
        let (node, callers) = loaded_node(clock(seed).await, CEILING, &model, 250.0);
        pass(2000).await;
        model.state().capacity = CEILING / 4;
        pass(4000).await;
        assert_at_least(0.85, share_of_best(&model, CEILING, callers, 12).await, "a quarter of the capacity");
        let status = node.sources()[0].origin().status();
        assert_eq!((status.failures, status.breaker_open), (0, false));
    }
}

#[tokio::test(start_paused = true)]
async fn it_rises_again_with_the_capacity_and_when_the_load_ends() {
    let model = Model::new(4, 0);
    let (node, callers) = loaded_node(clock(0).await, CEILING, &model, 400.0);
    pass(15_000).await;
    assert!(limit_of(&node) <= 6, "{}", limit_of(&node));
    model.state().capacity = CEILING;
    pass(6000).await;
    assert_at_least(0.95, callers.goodput(4).await * WORK.as_secs_f64() / CEILING as f64, "capacity is back");
    model.state().capacity = 4;
    pass(4000).await;
    drop(callers);
    assert!(limit_of(&node) <= 8, "{}", limit_of(&node));
    pass(30_000).await;
    assert_eq!(limit_of(&node), CEILING);
}

#[tokio::test(start_paused = true)]
async fn more_network_delay_is_not_taken_for_congestion() {
    // With a capacity of 4 the limit is low at first, and must rise to fill the longer route.
    for (seed, capacity, delay, settling) in [(0, 16, 10, 0), (1, 16, 100, 2000), (2, 4, 25, 20_000)] {
        let model = Model::new(capacity, seed);
        let (_node, callers) = loaded_node(clock(seed).await, CEILING, &model, 22.0 * capacity as f64);
        pass(if capacity < CEILING { 15_000 } else { 2000 }).await;
        model.state().network_delay = ms(delay);
        pass(settling).await;
        let share = share_of_best(&model, CEILING, callers, 12).await;
        assert_at_least(0.90, share, &format!("{delay} ms more each way, capacity {capacity}"));
    }
}

#[tokio::test(start_paused = true)]
async fn latencies_that_vary_widely_neither_lower_the_limit_nor_hide_congestion() {
    // With a capacity of 4, a limit that stayed at the ceiling would get a half.
    for (capacity, least) in [(32, 0.93), (4, 0.75)] {
        let model = Model::new(capacity, 3);
        model.state().spread = 4.0;
        let (_node, _callers) =
            loaded_node(clock(3).await, CEILING, &model, 20.0 * capacity.min(CEILING) as f64);
        pass(if capacity < CEILING { 30_000 } else { 1000 }).await;
        let share = model.throughput(30).await / capacity.min(CEILING) as f64;
        assert_at_least(
            least,
            share,
            &format!("latencies from a quarter to four times, capacity {capacity}"),
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_starts_under_overload_with_a_high_ceiling_finds_the_capacity() {
    let model = Model::new(4, 4);
    let (_node, callers) = loaded_node(clock(4).await, 64, &model, 160.0);
    pass(30_000).await;
    assert_at_least(0.85, share_of_best(&model, CEILING, callers, 12).await, "started under overload");
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_has_all_of_its_permits_at_once() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (200, ms(900)));
    assert_eq!(timed(rig.get_all(0..150)).await, (vec![Answer::Absent; 150], ms(900)));
}

/// As on a database that shares its processors with other work: each further query gets a little more, and none less.
#[tokio::test(start_paused = true)]
async fn an_origin_that_slows_gradually_is_not_held_below_what_it_can_answer() {
    for (seed, other_queries) in [(0, 0), (1, 1), (2, 3)] {
        let model = Model::new(2, seed);
        model.state().exponent = 1.0;
        model.state().other_queries = other_queries;
        model.state().spread = 1.5;
        let node = node(clock(seed).await, CEILING, &[Table::of_single_keys(&model, ms(25))]);
        let mut callers = Callers::default();
        add_misses(&mut callers, &node, 0, 100.0, 1);
        let best = 2.0 * CEILING as f64 / (CEILING + other_queries) as f64;
        let share = model.throughput(30).await / best;
        assert_at_least(0.92, share, &format!("slows gradually, beside {other_queries} other queries"));
    }
}

/// Together they ask for half as much again as the origin can answer.
async fn check_ten_nodes(capacity: usize, seed: u64) {
    let clock = clock(seed).await;
    let model = Model::new(capacity, seed);
    let mut nodes = Vec::new();
    for _ in 0..10 {
        nodes.push(loaded_node(clock, CEILING, &model, 3.0 * capacity as f64));
        pass(1300).await;
    }
    pass(30_000).await;
    let before: Vec<_> = nodes.iter().map(|(_, callers)| callers.answered()).collect();
    model.state().most_in_flight = 0;
    pass(20_000).await;
    let answers: Vec<_> =
        nodes.iter().zip(before).map(|((_, callers), before)| callers.answered() - before).collect();
    let most = model.state().most_in_flight;
    let figures = format!("capacity {capacity}, seed {seed}: at most {most} in flight, answers {answers:?}");
    println!("{figures}");
    assert!(most <= (2 * capacity).max(2 * nodes.len()), "{figures}");
    let fair_share = answers.iter().sum::<usize>() / answers.len();
    assert!(answers.iter().all(|&count| count >= fair_share / 3 && count > 0), "{figures}");
}

#[tokio::test(start_paused = true)]
async fn ten_nodes_that_join_late_keep_two_queries_each_at_most_and_none_starves() {
    for (capacity, seed) in [(4, 0), (4, 1), (4, 2), (8, 3), (8, 4)] {
        check_ten_nodes(capacity, seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn ten_nodes_that_join_late_keep_twice_the_capacity_at_most_and_none_starves() {
    check_ten_nodes(24, 5).await;
}

/// Reads a second, of keys that are all equally hot. The origin can answer 80.
const READS: f64 = 400.0;
const HOT_KEYS: usize = 1000;

fn hot_key(caller: usize) -> usize {
    fastrand::Rng::with_seed(caller as u64).usize(..HOT_KEYS)
}

/// The share of reads that memory answers, some time after the flush.
async fn hit_rate_after_flush(hits: &AtomicUsize) -> f64 {
    pass(25_000).await;
    let before = hits.load(Relaxed);
    pass(5000).await;
    (hits.load(Relaxed) - before) as f64 / (5.0 * READS)
}

#[tokio::test(start_paused = true)]
async fn hits_recover_after_a_flush_at_five_times_the_capacity() {
    let model = Model::new(4, 5);
    let node = node(clock(5).await, CEILING, &[Table::of_single_keys(&model, WORK)]);
    for key in 0..HOT_KEYS {
        node.get(0, format!("0:{key}").as_bytes()).await.unwrap();
    }
    let hits = Arc::new(AtomicUsize::new(0));
    let mut callers = Callers::default();
    callers.add(READS, 1, {
        let node = Arc::clone(&node);
        let hits = Arc::clone(&hits);
        move |caller| {
            let node = Arc::clone(&node);
            let hits = Arc::clone(&hits);
            async move {
                let key = format!("0:{}", hot_key(caller));
                let (read, took) = timed(node.get(0, key.as_bytes())).await;
                hits.fetch_add(usize::from(read.is_ok() && took.is_zero()), Relaxed);
                read.is_ok()
            }
        }
    });
    pass(1000).await;
    assert!(node.invalidate_source("0"));
    assert_at_least(0.99, hit_rate_after_flush(&hits).await, "hits after a flush");
}

/// Its callers have the same timeout, and their queries are cancelled when it has passed.
#[tokio::test(start_paused = true)]
async fn plain_cache_aside_does_not_recover_from_that_flush() {
    let model = Model::new(4, 5);
    let cache = Arc::new(Mutex::new(HashSet::<usize>::from_iter(0..HOT_KEYS)));
    let hits = Arc::new(AtomicUsize::new(0));
    let mut callers = Callers::default();
    callers.add(READS, 1, {
        let cache = Arc::clone(&cache);
        let hits = Arc::clone(&hits);
        move |caller| {
            let model = model.clone();
            let cache = Arc::clone(&cache);
            let hits = Arc::clone(&hits);
            async move {
                let key = hot_key(caller);
                if cache.lock().contains(&key) {
                    hits.fetch_add(1, Relaxed);
                    return true;
                }
                let is_answered = timeout(Limits::default().timeout, model.query(WORK)).await.is_ok();
                cache.lock().extend(is_answered.then_some(key));
                is_answered
            }
        }
    });
    assert!(callers.goodput(1).await >= READS - 1.0, "it copes until the flush");
    cache.lock().clear();
    let hit_rate = hit_rate_after_flush(&hits).await;
    println!("hits of cache-aside after a flush: {hit_rate:.3}");
    assert!(hit_rate < 0.1, "{hit_rate}");
}
