//! The values that keep the lone node at its limit. Their sizes drift, so memory must move between size classes.

use std::time::Instant;

use tidewall_testkit::Reply;

use super::Step;
use super::testbed::{LONE, Testbed};

const KEYS: usize = 50_000;
const WRITES_AT_ONCE: usize = 8;
/// Enough to reach the limit at once.
const FIRST_WRITES: usize = 3000;
/// The longest value is each of these in turn, for a few seconds.
const MAX_VALUE_LENS: [usize; 4] = [40_000, 500, 16_000, 3000];
const SECONDS_A_SIZE: usize = 6;

/// Its text is the key and the version, repeated.
#[derive(Clone, Copy, Debug)]
struct Value {
    key: usize,
    version: u32,
    repeats: usize,
}

impl Value {
    const PIECE: usize = 16;

    fn text(self) -> String {
        format!("{:05}:{:010}", self.key, self.version).repeat(self.repeats)
    }
}

pub fn filler_client(testbed: &Testbed) -> Step<'_> {
    let mut client = testbed.nodes[LONE].client();
    let start = Instant::now();
    let mut values: Vec<Option<Value>> = vec![None; KEYS];
    let mut writes = FIRST_WRITES;
    Box::new(move |rng| {
        let max_len =
            MAX_VALUE_LENS[start.elapsed().as_secs() as usize / SECONDS_A_SIZE % MAX_VALUE_LENS.len()];
        let any_value = |_| Value {
            key: rng.usize(..KEYS),
            version: rng.u32(..),
            repeats: rng.usize(1..max_len / Value::PIECE),
        };
        let written: Vec<_> = (0..std::mem::replace(&mut writes, WRITES_AT_ONCE)).map(any_value).collect();
        let set = |value: &Value| {
            ["SET", &format!("ballast:{}", value.key), &value.text(), "EX", "3600", "GET"].map(String::from)
        };
        for (value, reply) in written.iter().zip(client.pipeline(written.iter().map(set))) {
            let before = values[value.key].replace(*value);
            let is_right = reply == Reply::Nil || before.is_some_and(|old| reply == Reply::bulk(old.text()));
            testbed.events.check(is_right, || format!("ballast, in place of {before:?}: {reply:?}"));
        }
    })
}
