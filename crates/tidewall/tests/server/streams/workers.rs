//! Readers on several threads.

use std::thread;

use tidewall_testkit::Reply;

use crate::rig::{Talk, start};

const JOBS: usize = 1500;

/// The ID and the one value of each entry that a read of one stream gave.
fn entries(reply: &Reply) -> Vec<(String, String)> {
    let entries = reply.items()[0].items()[1].items().iter().map(Reply::items);
    entries.map(|entry| (entry[0].text().into(), entry[1].items()[1].text().into())).collect()
}

#[test]
fn each_entry_goes_to_one_consumer_of_a_group_and_to_every_other_reader() {
    let node = start("");
    let mut producer = node.client();
    producer.check("XGROUP CREATE jobs g $ MKSTREAM => +OK");
    let work = |name: &str| {
        let mut client = node.client();
        let mut done = Vec::new();
        loop {
            let read = client.ask(&format!("XREADGROUP GROUP g {name} COUNT 1 BLOCK 0 STREAMS jobs >"));
            let (id, job) = entries(&read).remove(0);
            assert_eq!(client.call(["XACK", "jobs", "g", &id]), Reply::Int(1));
            let Ok(job) = job.parse::<usize>() else { return done };
            done.push(job);
        }
    };
    let follow = || {
        let mut client = node.client();
        let mut seen = Vec::<(String, String)>::new();
        while seen.len() < JOBS {
            let last = seen.last().map_or("0", |(id, _)| id);
            seen.extend(entries(&client.ask(&format!("XREAD BLOCK 0 STREAMS jobs {last}"))));
        }
        assert!(seen.into_iter().take(JOBS).map(|(_, job)| job).eq((0..JOBS).map(|job| job.to_string())));
    };
    let mut done: Vec<usize> = thread::scope(|scope| {
        let workers = ["a", "b", "c"].map(|name| scope.spawn(move || work(name)));
        scope.spawn(follow);
        scope.spawn(follow);
        for job in (0..JOBS).map(|job| job.to_string()).chain(["stop"; 3].map(String::from)) {
            assert_eq!(producer.call(["XADD", "jobs", "*", "job", &job]).error_code(), None);
        }
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    done.sort();
    assert!(done.into_iter().eq(0..JOBS));
    producer.check("XPENDING jobs g => [0, nil, nil, nil]");
}

#[test]
fn a_consumer_hears_that_its_stream_expired_though_no_other_client_is_active() {
    let node = start("");
    node.client().check_pipelined(
        "XGROUP CREATE jobs g $ MKSTREAM => +OK
        PEXPIRE jobs 200 => 1
        XREADGROUP GROUP g me BLOCK 0 STREAMS jobs > => -NOGROUP ...
        PING => +PONG",
    );
}
