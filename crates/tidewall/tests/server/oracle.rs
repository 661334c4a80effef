//! Sending the same commands to Tidewall and to a real Redis, and comparing the replies.

use fastrand::Rng;
use tidewall_testkit::{Client, Node, Redis, Reply};

use crate::rig::{show, start, words};
use crate::streams::steady;

/// For each lower-case word of a template, what may stand in its place. Those are templates too.
pub type Choices = &'static [(&'static str, &'static [&'static str])];

/// Commands whose replies come in no set order, and how many items go together in one.
#[rustfmt::skip]
const UNORDERED: &[(&str, usize)] = &[
    ("KEYS", 1), ("HKEYS", 1), ("HVALS", 1), ("HGETALL", 2), ("SMEMBERS", 1), ("SINTER", 1), ("SUNION", 1), ("SDIFF", 1),
];

pub struct Oracle {
    /// Tidewall's, then Redis's.
    pub clients: [Client; 2],
    _servers: (Node, Redis),
}

impl Oracle {
    pub fn start() -> Self {
        Self::beside(Redis::start())
    }

    /// For commands that the system's Redis may lack.
    pub fn start_recent() -> Self {
        Self::beside(Redis::start_recent(&[]))
    }

    fn beside(redis: Redis) -> Self {
        let node = start("");
        Self { clients: [node.client(), redis.client()], _servers: (node, redis) }
    }

    /// Runs 500 commands for each seed, from an empty start and in each protocol by turns. In a template, a word
    /// that ends with `?` is left out half the time, and `;` parts commands that go together.
    #[track_caller]
    pub fn agrees_at_random(&mut self, templates: &[&str], choices: Choices, seeds: u64) {
        for seed in 0..seeds {
            let rng = &mut Rng::with_seed(seed);
            let lines: Vec<_> =
                (0..500).map(|_| expand(templates[rng.usize(..templates.len())], choices, rng)).collect();
            let differences = self.differences(["2", "3"][seed as usize % 2], &lines.join("\n"));
            assert!(differences.is_empty(), "seed {seed}: {:#?}", &differences[..differences.len().min(8)]);
        }
    }

    /// Runs commands that `;` or line ends part, from an empty start and in both protocols.
    #[track_caller]
    pub fn agrees_on(&mut self, script: &str) {
        for protocol in ["2", "3"] {
            let differences = self.differences(protocol, script);
            assert!(differences.is_empty(), "RESP{protocol}: {differences:#?}");
        }
    }

    /// `SLEEP` is no command, but a pause of 20 ms in which keys can expire.
    fn differences(&mut self, protocol: &str, script: &str) -> Vec<String> {
        let commands: Vec<_> =
            script.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
        let [ours, theirs] = self.clients.each_mut().map(|client| {
            client.pipeline([vec!["RESET"], vec!["FLUSHALL"], vec!["HELLO", protocol]]);
            let stretches =
                commands.split(|&command| command == "SLEEP").enumerate().flat_map(|(at, stretch)| {
                    std::thread::sleep(std::time::Duration::from_millis(if at == 0 { 0 } else { 20 }));
                    client.pipeline(stretch.iter().map(|command| words(command)))
                });
            stretches.collect::<Vec<_>>()
        });
        let replies = commands.iter().filter(|&&command| command != "SLEEP").zip(ours.iter().zip(&theirs));
        let differing = replies.filter(|(command, (ours, theirs))| !agree(command, ours, theirs));
        differing
            .map(|(command, (ours, theirs))| {
                format!("{command}: {}, but Redis: {}", show(ours), show(theirs))
            })
            .collect()
    }
}

fn expand(template: &str, choices: Choices, rng: &mut Rng) -> String {
    let expand_word = |word: &str| match choices.iter().find(|(name, _)| *name == word.trim_end_matches('?'))
    {
        Some(_) if word.ends_with('?') && rng.bool() => String::new(),
        Some((_, options)) => expand(options[rng.usize(..options.len())], choices, rng),
        None => word.into(),
    };
    template.replace(';', " ;").split(' ').map(expand_word).collect::<Vec<_>>().join(" ")
}

fn agree(command: &str, ours: &Reply, theirs: &Reply) -> bool {
    let name = words(command)[0];
    // The two servers read the clock at different moments.
    let leeway = match name {
        "TTL" | "EXPIRETIME" => 120,
        "PTTL" | "PEXPIRETIME" => 120_000,
        _ => 0,
    };
    match (ours, theirs, UNORDERED.iter().find(|(unordered, _)| *unordered == name)) {
        (Reply::Int(ours), Reply::Int(theirs), _) if (1..8_000_000_000 * leeway / 120).contains(theirs) => {
            *ours > 0 && (ours - theirs).abs() <= leeway
        }
        (_, _, Some(&(_, group))) => {
            std::mem::discriminant(ours) == std::mem::discriminant(theirs)
                && sorted(ours, group) == sorted(theirs, group)
        }
        _ if ["XINFO", "XPENDING"].contains(&name) => steady(ours) == steady(theirs),
        _ => ours == theirs,
    }
}

fn sorted(reply: &Reply, group: usize) -> Vec<String> {
    let mut items: Vec<_> = match reply {
        Reply::Array(items) | Reply::Set(items) => {
            items.chunks(group).map(|items| format!("{items:?}")).collect()
        }
        Reply::Map(pairs) => pairs.iter().map(|pair| format!("{pair:?}")).collect(),
        other => vec![show(other)],
    };
    items.sort();
    items
}
