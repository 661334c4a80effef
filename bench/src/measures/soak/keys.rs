//! A client that has keys of every type to itself, and so knows what each may hold.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tidewall_testkit::{Client, Reply};

use super::Step;
use super::events::Event;
use super::model::Kind::{self, Bitmap, Bloom, Counter, Hash, HyperLogLog, List, Set, SortedSet, Text};
use super::model::{Command, KeyState, any_command};
use super::testbed::{Side, Testbed, words};

const KEYS_OF_A_KIND: u32 = 40;
const COMMANDS_AT_ONCE: usize = 8;
/// Covers the rounding of the servers' clocks.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

/// One thing that a key may hold, and the time by which it must have expired.
#[derive(Clone, Default, PartialEq)]
struct Candidate {
    state: KeyState,
    gone_by: Option<Instant>,
}

/// More than one state is possible after an eviction or an error that the replies have not yet told of.
struct Key {
    possible: Vec<Candidate>,
    last_asked: Instant,
}

impl Key {
    fn new() -> Self {
        Self { possible: vec![Candidate::default()], last_asked: Instant::now() }
    }

    /// Lets the key expire or be lost as it may have by `now`, and tells whether it had to expire.
    fn age(&mut self, now: Instant, may_be_lost: bool) -> bool {
        let before = self.possible.len();
        let may_be_gone = may_be_lost || self.possible.iter().any(|candidate| candidate.state.has_ttl);
        self.possible.retain(|candidate| candidate.gone_by.is_none_or(|gone_by| now < gone_by));
        let has_expired = self.possible.len() < before;
        if may_be_gone {
            self.allow(Candidate::default());
        }
        self.last_asked = now;
        has_expired
    }

    /// Keeps the states that explain the reply, and tells whether any does. Without one, it may or may not have run.
    fn observe(&mut self, command: &Command, reply: Option<&Reply>) -> bool {
        let before = if reply.is_some() { std::mem::take(&mut self.possible) } else { self.possible.clone() };
        let new_deadline = command.ttl.map(|ttl| Instant::now() + ttl + CLOCK_SLACK);
        for possible in before {
            let (state, expected) = command.apply(&possible.state);
            if reply.is_none_or(|reply| *reply == expected) {
                let gone_by = new_deadline.or(possible.gone_by).filter(|_| state.has_ttl);
                self.allow(Candidate { state, gone_by });
            }
        }
        !self.possible.is_empty()
    }

    fn allow(&mut self, candidate: Candidate) {
        if !self.possible.contains(&candidate) {
            self.possible.push(candidate);
        }
    }
}

pub fn owner(testbed: &Testbed, side: Side, owner: usize) -> Step<'_> {
    let mut kinds = vec![Text, Counter, Bitmap, Hash, List, Set, SortedSet, HyperLogLog];
    // A plain Redis has no Bloom filters.
    if side == Side::Lone {
        kinds.push(Bloom);
    }
    let mut clients = testbed.clients();
    let mut keys = HashMap::new();
    Box::new(move |rng| {
        let any_key = |rng: &mut Rng| {
            let kind: Kind = kinds[rng.usize(..kinds.len())];
            let name = format!("owner{owner}:{kind:?}:{}", rng.u32(..KEYS_OF_A_KIND));
            (any_command(rng, kind, &name), name)
        };
        let (commands, names): (Vec<_>, Vec<_>) = (0..COMMANDS_AT_ONCE).map(|_| any_key(rng)).unzip();
        let client = &mut clients[side.any_node(rng)];
        let sent = Instant::now();
        let replies = send(testbed, client, rng, &commands, &names);
        for ((command, name), reply) in commands.iter().zip(names).zip(replies) {
            let key = keys.entry(name).or_insert_with(Key::new);
            // A key that was given up after a wrong answer tells nothing more.
            if key.possible.is_empty() {
                continue;
            }
            if key.age(sent, testbed.lost_redis(side, key.last_asked)) {
                testbed.events.count(Event::Expiry);
            }
            let reply = (!testbed.is_allowed_error(side, sent, &reply)).then(|| command.in_order(reply));
            testbed.events.check(key.observe(command, reply.as_ref()), || {
                format!("{side:?}, {:.80}: {reply:?}", command.line)
            });
        }
    })
}

/// Sends them as a pipeline, a transaction or scripts, and gives the reply to each.
fn send(
    testbed: &Testbed,
    client: &mut Client,
    rng: &mut Rng,
    commands: &[Command],
    keys: &[String],
) -> Vec<Reply> {
    let plain = commands.iter().map(|command| words(&command.line));
    match rng.u8(..4) {
        0 => {
            testbed.events.count(Event::Transaction);
            let all = [words("MULTI")].into_iter().chain(plain).chain([words("EXEC")]);
            match client.pipeline(all).pop().expect("EXEC is answered") {
                Reply::Array(replies) if replies.len() == commands.len() => replies,
                failure => vec![failure; commands.len()],
            }
        }
        1 => {
            // Each text is new, so the cache of scripts fills and evicts too.
            let script = format!("return redis.call(unpack(ARGV)) -- {}", rng.u64(..));
            client.pipeline(plain.zip(keys).map(|(command, key)| {
                testbed.events.count(Event::Script);
                [vec!["EVAL".into(), script.clone(), "1".into(), key.clone()], command].concat()
            }))
        }
        _ => client.pipeline(plain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(name: &str) -> Command {
        let mut rng = Rng::with_seed(1);
        let mut commands = std::iter::repeat_with(|| any_command(&mut rng, Text, "k"));
        commands.find(|command| command.line.starts_with(name)).unwrap()
    }

    fn may_answer(exists: i64, steps: &[(&str, Option<Reply>)], later: Duration, may_be_lost: bool) -> bool {
        let mut key = Key::new();
        assert!(steps.iter().all(|(name, reply)| key.observe(&command(name), reply.as_ref())));
        key.age(Instant::now() + later, may_be_lost);
        key.observe(&command("EXISTS"), Some(&Reply::Int(exists)))
    }

    #[test]
    fn only_a_ttl_a_crash_or_an_error_excuses_a_missing_key() {
        let set = ("SET", Some(Reply::Nil));
        let expire = ("PEXPIRE", Some(Reply::Int(1)));
        assert!(!may_answer(0, std::slice::from_ref(&set), Duration::ZERO, false));
        assert!(may_answer(0, std::slice::from_ref(&set), Duration::ZERO, true));
        assert!(may_answer(0, &[("SET", None)], Duration::ZERO, false));
        assert!(may_answer(0, &[set, expire], Duration::ZERO, false));
    }

    #[test]
    fn a_key_must_be_gone_after_its_ttl() {
        let steps = [("SET", Some(Reply::Nil)), ("PEXPIRE", Some(Reply::Int(1)))];
        assert!(may_answer(1, &steps, Duration::ZERO, false));
        assert!(!may_answer(1, &steps, Duration::from_secs(60), false));
    }
}
