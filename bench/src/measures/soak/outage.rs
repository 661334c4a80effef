//! Killing the databases and the shared Redis, one at a time, and the periods in which errors are allowed.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tidewall_testkit::{Client, eventually};

use super::events::Event;
use super::testbed::{Testbed, figure};

const DOWNTIME: Duration = Duration::from_secs(5);
/// The longest that nodes may take to serve again, once the server has: a breaker pauses for up to 5 s.
const RECOVERY_TIME: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Outages(Mutex<Latest>);

#[derive(Default)]
enum Latest {
    #[default]
    None,
    Going,
    Ended(Instant),
}

impl Outages {
    /// Whether the server has been down, or only just back, at some time from `since` on.
    pub fn any_since(&self, since: Instant) -> bool {
        match *self.0.lock().expect("nothing panics under it") {
            Latest::None => false,
            Latest::Going => true,
            Latest::Ended(end) => since < end + RECOVERY_TIME,
        }
    }

    fn cause(&self, kill: impl Fn(), start_again: impl Fn()) {
        *self.0.lock().expect("nothing panics under it") = Latest::Going;
        kill();
        sleep(DOWNTIME);
        start_again();
        *self.0.lock().expect("nothing panics under it") = Latest::Ended(Instant::now());
    }
}

pub fn cause_all(testbed: &Testbed, start: Instant, round_length: Duration, rounds: u32) {
    let mut clients = testbed.clients();
    for round in 0..rounds {
        let wait_for_quarter = |quarter: u32| {
            sleep((round_length * round + round_length * quarter / 4).saturating_sub(start.elapsed()));
        };
        for (quarter, table) in (1..).zip(&testbed.tables) {
            wait_for_quarter(quarter);
            table.outages.cause(|| table.database.kill(), || table.database.start_again());
            testbed.events.count(Event::DatabaseKilled);
            wait_for_recovery(&mut clients, &table.engine.to_string(), &table.unwritten_key(), start);
            testbed.events.count(Event::DatabaseRecovered);
        }
        wait_for_quarter(3);
        testbed.redis_outages.cause(|| testbed.redis.kill(), || testbed.redis.start_again());
        testbed.events.count(Event::RedisKilled);
        wait_for_recovery(&mut clients, "the shared Redis", "forwarded", start);
        testbed.events.count(Event::RedisRecovered);
    }
}

/// `key` is one that cannot be deleted and then read without the server.
fn wait_for_recovery(clients: &mut [Client], server: &str, key: &str, start: Instant) {
    let back = Instant::now();
    for client in clients {
        eventually(&format!("the nodes recover from the kill of {server}"), || {
            figure(client, "shield", "shield_ready") == 1
                && client
                    .pipeline([["DEL", key], ["GET", key]])
                    .iter()
                    .all(|reply| reply.error_code().is_none())
        });
    }
    let second = (back - start).as_secs();
    let took = back.elapsed().as_secs_f64();
    println!("{second:>4} s: {server} is back from a kill, and every node {took:.1} s later");
}
