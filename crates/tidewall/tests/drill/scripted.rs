//! Against an HTTP origin whose capacity and failures are known.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tidewall_testkit::{HttpOrigin, Response, eventually};

use crate::rig::{Ended, Folder, figures};

fn folder_for(origin: &HttpOrigin, timeout: &str) -> Folder {
    let source = |name: &str, key: &str| {
        format!("[sources.{name}]\nkey = '{key}'\norigin = 'api'\npath = '/{name}/{{id}}'\n")
    };
    let url = origin.url();
    let item = source("item", "item:{id:rest}");
    let part = source("part", "item:part:{id}");
    Folder::with_config(&format!("[origins.api]\nurl = '{url}'\ntimeout = '{timeout}'\n{item}{part}"))
}

/// Works on `capacity` requests at once, and queues the rest. Each takes far longer than a busy machine's
/// delays. Only the key `a` is slow, so that the floods end soon.
fn with_capacity(capacity: usize) -> HttpOrigin {
    let free_at = Mutex::new(vec![Instant::now(); capacity]);
    HttpOrigin::start(move |request| {
        if request.path != "/item/a" {
            return Response::status(404);
        }
        let mut free_at = free_at.lock().unwrap();
        let now = Instant::now();
        let first = free_at.iter_mut().min().unwrap();
        *first = now.max(*first) + Duration::from_millis(200);
        Response::ok("row").after(*first - now)
    })
}

fn ramp_against(capacity: usize, up_to: usize) -> serde_json::Value {
    let origin = with_capacity(capacity);
    let folder = folder_for(&origin, "30s");
    folder.write("keys", "item:a");
    let results = folder.results(&format!("--source item --keys keys --up-to {up_to}"));
    assert_eq!(origin.peak_concurrency(), up_to);
    results
}

#[test]
fn the_recommendation_is_the_origins_capacity() {
    let results = ramp_against(3, 16);
    assert_eq!(results["recommended_max_concurrency"], 3, "{results:#}");
    assert_eq!(results["levelled_off"], true);
    assert_eq!(results["ramp"].as_array().unwrap().last().unwrap()["concurrency"], 12);
}

#[test]
fn an_origin_that_keeps_scaling_is_said_to() {
    let results = ramp_against(100, 3);
    assert_eq!(results["recommended_max_concurrency"], 3, "{results:#}");
    assert_eq!(results["levelled_off"], false);
}

#[test]
fn given_keys_go_to_their_sources_and_the_queries_reported_are_those_sent() {
    let origin = HttpOrigin::start(|request| match &*request.path {
        "/part/x" | "/part/y" => Response::ok("row"),
        _ => Response::status(404),
    });
    let folder = folder_for(&origin, "30s");
    folder.write("keys", "\u{feff}item:part:gone\r\n\r\nitem:part:x \r\nitem:part:y\r\nitem:part:x\r\n");
    let results = folder.results("--source part --keys keys --up-to 2");
    let source = &results["sources"][0];
    assert_eq!((&source["keys"], &source["has_values"]), (&3.into(), &true.into()));
    assert_eq!(figures(source, "avalanche", "queries"), [3, 3]);
    assert_eq!(figures(source, "breakdown", "queries")[1], 1);
    assert_eq!(source["floods"][0]["protected"]["limit"], 2);
    assert!(source["floods"][0]["unprotected"]["limit"].is_null());
    let requests = origin.requests();
    assert!(requests.iter().all(|request| request.method == "GET" && request.path.starts_with("/part/")));
    let made_up = requests.iter().filter(|request| request.path.starts_with("/part/21")).count() as u64;
    assert_eq!(figures(source, "penetration", "queries").iter().sum::<u64>(), made_up);
}

#[test]
fn nothing_is_sent_without_consent_or_after_a_mistake() {
    let origin = HttpOrigin::start(|_| Response::ok("row"));
    let folder = folder_for(&origin, "30s");
    let unasked = folder.drill("");
    for part in ["--yes", "up to 64 connections", "keys numbered 1 to 1000"] {
        unasked.assert_failed_saying(part);
    }
    folder.write("keys", "item:1\n2\n");
    folder.drill("--yes --keys keys").assert_failed_saying("keys:2: no source has such a key");
    folder.drill("--yes --source itme").assert_failed_saying("did you mean `item`?");
    folder.write("empty.toml", "");
    folder.drill("--yes empty.toml").assert_failed_saying("nothing to drill");
    assert_eq!(folder.drill("--yes --up-to 0").status, Some(2));
    assert_eq!(origin.request_count(), 0);
}

#[test]
fn the_first_failure_ends_the_drill_and_what_was_measured_is_kept() {
    // It bears two requests at once, and never recovers from a third.
    let ends = Mutex::new(Vec::new());
    let refused = std::sync::Arc::new(AtomicUsize::new(0));
    let count = refused.clone();
    let origin = HttpOrigin::start(move |_| {
        let mut ends = ends.lock().unwrap();
        let now = Instant::now();
        let work = Duration::from_millis(200);
        ends.retain(|&end| end > now);
        ends.push(now + work);
        if ends.len() <= 2 && count.load(Ordering::Relaxed) == 0 {
            return Response::ok("row").after(work);
        }
        count.fetch_add(1, Ordering::Relaxed);
        Response::status(503)
    });
    let ended = folder_for(&origin, "30s").drill("--yes --json");
    ended.assert_failed_saying("503");
    assert_eq!(ended.json()["origins"][0]["recommended_max_concurrency"], 2, "{ended:#?}");
    assert!(refused.load(Ordering::Relaxed) <= 3);
}

#[test]
fn an_origin_that_is_too_slow_or_refuses_every_key_is_not_flooded() {
    let origin = HttpOrigin::start(|_| Response::status(401));
    folder_for(&origin, "30s").drill("--yes").assert_failed_saying("no key could be read: HTTP 401");
    origin.respond(|_| Response::ok("row").after(Duration::from_secs(5)));
    folder_for(&origin, "100ms").drill("--yes").assert_failed_saying("stopped early");
    assert!(origin.request_count() <= 11);
}

#[test]
fn an_interrupt_ends_the_drill() {
    let origin = HttpOrigin::start(|_| Response::ok("row").after(Duration::from_millis(50)));
    let folder = folder_for(&origin, "30s");
    let drill = folder.start("--yes --json");
    eventually("the drill begins", || origin.request_count() > 0);
    kill_process(Pid::from_child(&drill), Signal::INT).unwrap();
    let ended = Ended::of(drill);
    ended.assert_failed_saying("interrupted");
    assert_eq!(ended.json()["stopped"], "it was interrupted");
}
