//! Sequences of commands from three clients, on a server with sources and little memory.
//!
//! An input is a script, so that a finding can be read. Each line is an inline command, or one of:
//!
//! | Line | Meaning |
//! |---|---|
//! | `.client N` | Later commands come from that client |
//! | `.hold` | Commands are kept back, as a pipeline, until the next `.hold` |
//! | `.leave` | The client disconnects |
//! | `.sleep MILLISECONDS` | Time passes, and upkeep runs |
//! | `.limit KILOBYTES` | Sets `maxmemory` |
//!
//! The word `ab*3` is `ababab`, `m#3` is the words `m0 m1 m2`, and `%` is the last string that was in a reply.

#![no_main]

mod mutate;

use std::time::Duration;

use tidewall_fuzz::{Caller, check_copy, start_server, wire, within_runtime};
use tidewall_resp::{Limits, Parsed, Reply, parse, parse_integer};
use tidewall_server::Server;
use tidewall_store::Purpose;

/// They reach files, or the process around the server. Scripts are refused them.
const SKIPPED_COMMANDS: [&str; 6] = ["save", "sync", "bgsave", "debug", "shutdown", "tw.reload"];
/// The settings that bound the time and memory of a run.
const FIXED_SETTINGS: [&str; 2] = ["maxmemory", "script-timeout"];
/// After these, a request no longer has exactly one reply.
const STARTS_PUSHES: [&str; 10] = [
    "subscribe",
    "psubscribe",
    "ssubscribe",
    "unsubscribe",
    "punsubscribe",
    "sunsubscribe",
    "monitor",
    "reply",
    "replconf",
    "tracking",
];
/// After these, a new client may not be able to read every key.
const RESTRICTING: [&str; 3] = ["acl", "config", "pause"];
const MAX_BYTES: usize = 600_000;
const MAX_WORDS: usize = 1500;

libfuzzer_sys::fuzz_target!(|script: &[u8]| within_runtime(run(script)));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    mutate::mutate(data, len, max_len, seed)
});

/// A client, and what its replies must look like.
struct CheckedClient<'s> {
    caller: Caller<'s>,
    unanswered: usize,
    may_get_pushes: bool,
    has_said_hello: bool,
}

impl<'s> CheckedClient<'s> {
    fn connect(server: &'s Server) -> Option<Self> {
        Some(Self {
            caller: Caller::connect(server)?,
            unanswered: 0,
            may_get_pushes: false,
            has_said_hello: false,
        })
    }

    fn send(&mut self, words: &[Vec<u8>]) {
        self.may_get_pushes |= mentions(words, &STARTS_PUSHES);
        self.has_said_hello |= mentions(words, &["hello"]);
        self.unanswered += 1;
        self.caller.send(words);
    }

    async fn run(&mut self, last_text: &mut Vec<u8>) {
        let output = self.caller.run().await;
        let replies = wire::replies(&output, self.has_said_hello);
        if !self.may_get_pushes {
            self.unanswered = self.unanswered.checked_sub(replies.len()).expect("a reply has a request");
            assert!(
                self.unanswered == 0 || self.caller.has_pending_input() || self.caller.is_closed,
                "a reply is missing"
            );
        }
        let strings = replies.iter().flat_map(|reply| Reply(reply).items().chain([Reply(reply)]));
        if let Some(text) = strings.filter(|reply| reply.0[0] == b'$').filter_map(Reply::text).last() {
            text.clone_into(last_text);
        }
    }
}

async fn run(script: &[u8]) {
    let server = &start_server(true);
    let store = server.shield.store();
    let mut clients: [Option<CheckedClient>; 3] = Default::default();
    let mut current = 0;
    let mut is_holding = false;
    let mut is_restricted = false;
    let mut last_text = Vec::new();
    for line in script.split(|&byte| byte == b'\n').chain([&b".sleep 600"[..]]) {
        let words = words_of(line, &last_text);
        let Some(name) = words.first() else { continue };
        let number = words.get(1).and_then(|word| parse_integer(word)).unwrap_or(0).unsigned_abs();
        match &name[..] {
            b".client" => current = number as usize % clients.len(),
            b".hold" => is_holding = !is_holding,
            b".leave" => clients[current] = None,
            b".sleep" => {
                tokio::time::sleep(Duration::from_millis(number.min(20_000))).await;
                store.maintain(|| server.shield.now());
                server.tick();
                is_holding = false;
            }
            b".limit" => {
                _ = server.configure(|settings| {
                    settings.maxmemory = number.clamp(1, 4096) << 10;
                    Ok::<_, ()>(())
                })
            }
            _ if mentions(&words[..1], &SKIPPED_COMMANDS) || mentions(&words, &FIXED_SETTINGS) => {}
            _ => {
                is_restricted |= mentions(&words, &RESTRICTING);
                let client = &mut clients[current];
                *client = client
                    .take()
                    .filter(|client| !client.caller.is_closed)
                    .or_else(|| CheckedClient::connect(server));
                if let Some(client) = client {
                    client.send(&words);
                }
            }
        }
        for client in clients.iter_mut().flatten().filter(|_| !is_holding) {
            client.run(&mut last_text).await;
        }
    }
    store.validate();
    drop((clients, last_text));
    if !is_restricted {
        let inspector = &mut Caller::connect(server).unwrap();
        for key in mutate::KEYS.iter().filter(|key| !key.contains(':')) {
            check_copy(inspector, key.as_bytes()).await;
        }
        // Departed clients leave nothing behind.
        assert_eq!(server.budget().held(Purpose::Clients), 0);
    }
}

fn mentions(words: &[Vec<u8>], names: &[&str]) -> bool {
    words.iter().any(|word| names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(word)))
}

fn words_of(line: &[u8], last_text: &[u8]) -> Vec<Vec<u8>> {
    let limits = Limits { longest_bulk: 0, authenticated: true };
    let Ok(Parsed::Inline(_, written)) = parse(&[line, b"\n"].concat(), limits, |_| ()) else {
        return Vec::new();
    };
    let mut words = Vec::new();
    let mut room = MAX_BYTES;
    for word in written {
        let (stem, digits) =
            word.split_at(word.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |index| index + 1));
        match (stem, parse_integer(digits).map(|count| count as usize)) {
            (b"%", None) => words.push(last_text.to_vec()),
            ([unit @ .., b'*'], Some(count)) if !unit.is_empty() => {
                let count = count.min(room / unit.len());
                room -= count * unit.len();
                words.push(unit.repeat(count));
            }
            ([prefix @ .., b'#'], Some(count)) => {
                let count = count.min(MAX_WORDS.saturating_sub(words.len()));
                words.extend((0..count).map(|nth| [prefix, nth.to_string().as_bytes()].concat()));
            }
            _ => words.push(word),
        }
    }
    words
}
