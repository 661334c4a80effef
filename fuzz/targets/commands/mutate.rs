//! Changes a script by whole commands and words, so that most of what runs is plausible.

use std::sync::LazyLock;

use fastrand::Rng;
use tidewall_fuzz::{Caller, ask, start_server, within_runtime};
use tidewall_resp::Reply;
use tidewall_settings::Directive;

#[rustfmt::skip]
pub const KEYS: [&str; 22] = [
    "s", "n", "l", "l2", "h", "t", "t2", "z", "z2", "b", "p", "d", "x", "x2",
    "user:1", "user:2", "user:3", "user:4", "user:5", "row:1", "row:2", "page:1",
];
const NUMBERS: &str = "0 1 -1 2 -2 3 7 8 63 64 65 127 128 129 255 256 512 1000 -1000 65535 65536 100000 1000000 \
    2147483647 2147483648 -2147483648 4294967295 4294967296 9007199254740993 4611686018427387904 \
    -4611686018427387904 9223372036854775 9223372036854775806 9223372036854775807 -9223372036854775807 \
    -9223372036854775808 9223372036854775808 18446744073709551615 0.5 -0 0.001 1e17 1e28 1e308 -1e308 5e-324 \
    79228162514264337593543950335 inf -inf nan";
const TEXTS: &str = r#""" a b m1 x*64 x*65 x*300 x*2100 x*9000 x*70000 x*500000 9*30 #2 #130 #600 m#20 m#140 m#1100 x*70#3
    % * - + (1 [a (b "\r\n" "\xff\x00" é*70 i64 u63 i1 #0 $ > 1-1 1-* (1-2 1-18446744073709551615 18446744073709551615-18446744073709551615"#;

/// The seeds show each command in use, and so give every option's word.
const SEEDS: [&str; 6] = [
    include_str!("../../seeds/commands/strings"),
    include_str!("../../seeds/commands/collections"),
    include_str!("../../seeds/commands/streams"),
    include_str!("../../seeds/commands/keys"),
    include_str!("../../seeds/commands/clients"),
    include_str!("../../seeds/commands/server"),
];
static EXAMPLES: LazyLock<Vec<&str>> = LazyLock::new(|| SEEDS.iter().flat_map(|seed| seed.lines()).collect());

/// Each command and subcommand in the server's table, with the least number of its arguments.
static TABLE: LazyLock<Vec<(String, usize)>> = LazyLock::new(|| {
    let mut table = Vec::new();
    within_runtime(async {
        let server = start_server(false);
        let caller = &mut Caller::connect(&server).unwrap();
        for name in Reply(&ask(caller, &[b"COMMAND", b"LIST"]).await).items().filter_map(Reply::text) {
            let info = ask(caller, &[b"COMMAND", b"INFO", name]).await;
            let arity = Reply(&info).items().flat_map(Reply::items).find_map(Reply::integer).unwrap();
            table.push((String::from_utf8_lossy(name).replace('|', " "), arity.unsigned_abs() as usize));
        }
    });
    table
});

pub fn mutate(data: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    let rng = &mut Rng::with_seed(seed.into());
    if rng.u8(..8) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, len, max_len);
    }
    let mut lines: Vec<String> = String::from_utf8_lossy(&data[..len]).lines().map(String::from).collect();
    // A run costs the same however little of it is new.
    for _ in 0..1 << rng.u8(..6) {
        change(&mut lines, rng);
    }
    let script = lines.join("\n");
    let len = script.len().min(max_len);
    data[..len].copy_from_slice(&script.as_bytes()[..len]);
    len
}

fn change(lines: &mut Vec<String>, rng: &mut Rng) {
    let index = rng.usize(..=lines.len());
    match rng.u8(..10) {
        _ if index == lines.len() => lines.push(new_command(rng)),
        0 => _ = lines.drain(index..lines.len().min(index + rng.usize(1..20))),
        1 => _ = lines.remove(index),
        2 => lines.insert(index, lines[rng.usize(..lines.len())].clone()),
        3..=5 => lines.insert(index, new_command(rng)),
        _ => lines[index] = vary(&lines[index], rng),
    }
}

fn new_command(rng: &mut Rng) -> String {
    let example = *rng.choice(&*EXAMPLES).unwrap();
    match rng.u8(..20) {
        0 => {
            let setting = Directive::all().nth(rng.usize(..Directive::all().count())).unwrap();
            format!("config set {} {}", setting.name(), pick(NUMBERS, rng))
        }
        1..=3 => {
            let (name, arity) = rng.choice(&*TABLE).unwrap();
            let mut words: Vec<_> = name.split(' ').collect();
            words.extend(rng.choice(KEYS).filter(|_| words.len() < *arity));
            words.resize_with(words.len().max(arity + rng.usize(..4) / 2), || any_word(rng));
            words.join(" ")
        }
        4 => format!("eval 'return redis.pcall(unpack(ARGV))' 0 {}", vary(example, rng)),
        5..=10 => example.into(),
        _ => vary(example, rng),
    }
}

fn vary(line: &str, rng: &mut Rng) -> String {
    let mut words: Vec<_> = line.split(' ').collect();
    let index = rng.usize(1..=words.len());
    match (words.get(index), rng.u8(..10)) {
        (None, _) | (_, 0) => words.insert(index, any_word(rng)),
        (_, 1) => _ = words.remove(index),
        (_, 2) => words[index] = any_word(rng),
        (Some(word), _) if KEYS.contains(word) => words[index] = rng.choice(KEYS).unwrap(),
        (Some(word), _) if word.parse::<f64>().is_ok() => words[index] = pick(NUMBERS, rng),
        (_, 3..=5) => words[index] = pick(TEXTS, rng),
        _ => {
            let similar: Vec<_> = EXAMPLES.iter().filter(|example| example.starts_with(words[0])).collect();
            words[index] = rng.choice(similar).map_or("a", |example| pick(example, rng));
        }
    }
    words.join(" ")
}

fn any_word(rng: &mut Rng) -> &'static str {
    match rng.u8(..4) {
        0 => rng.choice(KEYS).unwrap(),
        1 => pick(NUMBERS, rng),
        2 => pick(TEXTS, rng),
        _ => pick(rng.choice(&*EXAMPLES).unwrap(), rng),
    }
}

fn pick<'a>(words: &'a str, rng: &mut Rng) -> &'a str {
    rng.choice(words.split_ascii_whitespace().collect::<Vec<_>>()).unwrap_or("a")
}
