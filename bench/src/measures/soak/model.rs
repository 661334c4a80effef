//! Commands on ordinary keys, each with what it does to a plain model of its key.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use tidewall_testkit::Reply;

/// Enough for a collection to outgrow its packed form.
const MEMBERS: u32 = 700;
const MAX_LIST_LEN: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Text,
    Counter,
    Bitmap,
    Hash,
    List,
    Set,
    SortedSet,
    HyperLogLog,
    Bloom,
}

/// What a key holds. Its kind decides which field is used, and a key that holds nothing does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyState {
    text: String,
    list: VecDeque<String>,
    members: BTreeMap<u32, i64>,
    pub has_ttl: bool,
}

impl KeyState {
    fn exists(&self) -> bool {
        !(self.text.is_empty() && self.list.is_empty() && self.members.is_empty())
    }

    /// Counts those that are new.
    fn add(&mut self, members: &[u32], number: i64) -> Reply {
        count(members.iter().filter(|&&member| self.members.insert(member, number).is_none()).count())
    }
}

pub struct Command {
    pub line: String,
    /// The TTL that it gives, if its key exists.
    pub ttl: Option<Duration>,
    effect: Box<dyn Fn(&mut KeyState) -> Reply>,
}

impl Command {
    /// Gives the key as the command leaves it, and the reply.
    pub fn apply(&self, state: &KeyState) -> (KeyState, Reply) {
        let mut state = state.clone();
        let reply = (self.effect)(&mut state);
        state.has_ttl &= state.exists();
        (state, reply)
    }

    /// Puts a reply whose order is not defined into the model's.
    pub fn in_order(&self, reply: Reply) -> Reply {
        let width = match self.line.split(' ').next() {
            Some("SMEMBERS") => 1,
            Some("HGETALL") => 2,
            _ => return reply,
        };
        let Reply::Array(items) = reply else { return reply };
        let mut entries: Vec<_> = items.chunks(width).collect();
        entries.sort_by_key(|entry| entry[0].text().parse::<u32>().ok());
        Reply::Array(entries.concat())
    }
}

fn command(line: String, effect: impl Fn(&mut KeyState) -> Reply + 'static) -> Command {
    Command { line, ttl: None, effect: Box::new(effect) }
}

fn count(count: usize) -> Reply {
    Reply::Int(count as i64)
}

fn strings(items: impl IntoIterator<Item: ToString>) -> Reply {
    Reply::Array(items.into_iter().map(|item| Reply::bulk(item.to_string())).collect())
}

fn text_or_nil(text: &str) -> Reply {
    if text.is_empty() { Reply::Nil } else { Reply::bulk(text) }
}

pub fn any_command(rng: &mut Rng, kind: Kind, key: &str) -> Command {
    match rng.u8(..40) {
        0 => command(format!("DEL {key}"), |state| count(std::mem::take(state).exists().into())),
        1 => command(format!("PERSIST {key}"), |state| count(std::mem::take(&mut state.has_ttl).into())),
        2 => command(format!("EXISTS {key}"), |state| count(state.exists().into())),
        3 | 4 => {
            let ms = rng.u64(1..20_000);
            let expire = command(format!("PEXPIRE {key} {ms}"), |state| {
                state.has_ttl = true;
                count(state.exists().into())
            });
            Command { ttl: Some(Duration::from_millis(ms)), ..expire }
        }
        _ => match kind {
            Kind::Text | Kind::Counter => on_string(rng, kind, key),
            Kind::List => on_list(rng, key),
            Kind::Hash | Kind::Set | Kind::SortedSet => on_collection(rng, kind, key),
            Kind::Bitmap | Kind::HyperLogLog | Kind::Bloom => on_sketch(rng, kind, key),
        },
    }
}

fn any_text(rng: &mut Rng, max_len: usize) -> String {
    (0..rng.usize(1..max_len)).map(|_| rng.alphanumeric()).collect()
}

fn on_string(rng: &mut Rng, kind: Kind, key: &str) -> Command {
    let text = any_text(rng, 300);
    let step = rng.i64(-99..99);
    match (kind, rng.u8(..4)) {
        (_, 0) => command(format!("GET {key}"), |state| text_or_nil(&state.text)),
        (Kind::Counter, _) => command(format!("INCRBY {key} {step}"), move |state| {
            let sum = state.text.parse().unwrap_or(0) + step;
            state.text = sum.to_string();
            Reply::Int(sum)
        }),
        (_, 1) => command(format!("SET {key} {text} GET"), move |state| {
            text_or_nil(
                &std::mem::replace(state, KeyState { text: text.clone(), ..KeyState::default() }).text,
            )
        }),
        _ => command(format!("APPEND {key} {text}"), move |state| {
            state.text += &text;
            count(state.text.len())
        }),
    }
}

fn on_list(rng: &mut Rng, key: &str) -> Command {
    let items: Vec<_> = (0..rng.usize(1..30)).map(|_| any_text(rng, 40)).collect();
    match rng.u8(..5) {
        0 => command(format!("LRANGE {key} 0 -1"), |state| strings(&state.list)),
        1 => command(format!("LPOP {key}"), |state| state.list.pop_front().map_or(Reply::Nil, Reply::bulk)),
        2 => command(format!("LTRIM {key} 0 {}", MAX_LIST_LEN - 1), |state| {
            state.list.truncate(MAX_LIST_LEN);
            Reply::ok()
        }),
        _ => command(format!("RPUSH {key} {}", items.join(" ")), move |state| {
            state.list.extend(items.iter().cloned());
            count(state.list.len())
        }),
    }
}

fn on_collection(rng: &mut Rng, kind: Kind, key: &str) -> Command {
    let first = rng.u32(..MEMBERS);
    let number = rng.i64(..).rem_euclid(1000);
    let members: Vec<_> = (first..).take(rng.usize(1..80)).collect();
    let each = |to_text: &dyn Fn(&u32) -> String| members.iter().map(to_text).collect::<Vec<_>>().join(" ");
    let names = each(&u32::to_string);
    let (add, remove) = match kind {
        Kind::Hash => (format!("HSET {key} {}", each(&|member| format!("{member} {number}"))), "HDEL"),
        Kind::Set => (format!("SADD {key} {names}"), "SREM"),
        _ => (format!("ZADD {key} {}", each(&|member| format!("{number} {member}"))), "ZREM"),
    };
    match (kind, rng.u8(..6)) {
        (Kind::Hash, 0) => command(format!("HGETALL {key}"), |state| {
            strings(state.members.iter().flat_map(|(&field, &number)| [field.into(), number]))
        }),
        (Kind::Set, 0) => command(format!("SMEMBERS {key}"), |state| strings(state.members.keys())),
        (_, 0) => command(format!("ZRANGE {key} 0 -1"), |state| {
            let mut ranked: Vec<_> =
                state.members.iter().map(|(name, score)| (score, name.to_string())).collect();
            ranked.sort();
            strings(ranked.into_iter().map(|(_, name)| name))
        }),
        (_, 1) => command(format!("{remove} {key} {names}"), move |state| {
            count(members.iter().filter(|member| state.members.remove(member).is_some()).count())
        }),
        _ => command(add, move |state| state.add(&members, number)),
    }
}

/// With so few members, and so low an error rate, the approximate types are exact.
fn on_sketch(rng: &mut Rng, kind: Kind, key: &str) -> Command {
    let member = rng.u32(..20);
    match (kind, rng.bool()) {
        (Kind::Bitmap, true) => command(format!("SETBIT {key} {} 1", member * 999), move |state| {
            count(state.members.insert(member, 0).is_some().into())
        }),
        (Kind::Bitmap, false) => command(format!("BITCOUNT {key}"), |state| count(state.members.len())),
        (Kind::Bloom, true) => command(format!("BF.INSERT {key} ERROR 1e-15 ITEMS {member}"), move |state| {
            Reply::Array(vec![state.add(&[member], 0)])
        }),
        (Kind::Bloom, false) => command(format!("BF.EXISTS {key} {member}"), move |state| {
            count(state.members.contains_key(&member).into())
        }),
        (_, true) => command(format!("PFADD {key} {member}"), move |state| state.add(&[member], 0)),
        (_, false) => command(format!("PFCOUNT {key}"), |state| count(state.members.len())),
    }
}
