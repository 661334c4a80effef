//! The values that keep the lone node at its limit. Their sizes drift, so memory must move between size classes.

use std::time::Instant;

use tidewall_testkit::Reply;

use super::Step;
use super::stage::{LONE, Stage};

const KEYS: usize = 50_000;
const WRITES_AT_ONCE: usize = 8;
/// Enough to reach the limit at once.
const FIRST_WRITES: usize = 3000;
/// The longest value is each of these in turn, for a few seconds.
const LONGEST: [usize; 4] = [40_000, 500, 16_000, 3000];
const SECONDS_A_SIZE: usize = 6;

/// Its key, its version and the times that they are repeated.
#[derive(Clone, Copy, Debug)]
struct Value(usize, u32, usize);

impl Value {
    const PIECE: usize = 16;

    fn text(self) -> String {
        format!("{:05}:{:010}", self.0, self.1).repeat(self.2)
    }
}

pub fn keeper(stage: &Stage) -> Step<'_> {
    let mut client = stage.nodes[LONE].client();
    let start = Instant::now();
    let mut values: Vec<Option<Value>> = vec![None; KEYS];
    let mut writes = FIRST_WRITES;
    Box::new(move |rng| {
        let longest = LONGEST[start.elapsed().as_secs() as usize / SECONDS_A_SIZE % LONGEST.len()];
        let any_value = |_| Value(rng.usize(..KEYS), rng.u32(..), rng.usize(1..longest / Value::PIECE));
        let written: Vec<_> = (0..std::mem::replace(&mut writes, WRITES_AT_ONCE)).map(any_value).collect();
        let set = |value: &Value| {
            ["SET", &format!("ballast:{}", value.0), &value.text(), "EX", "3600", "GET"].map(String::from)
        };
        for (value, reply) in written.iter().zip(client.pipeline(written.iter().map(set))) {
            let before = values[value.0].replace(*value);
            let is_right = reply == Reply::Nil || before.is_some_and(|at| reply == Reply::bulk(at.text()));
            stage.tally.check(is_right, || format!("ballast, in place of {before:?}: {reply:?}"));
        }
    })
}
