//! A lone Redis's commands about itself, and its descriptions of all commands, compared with Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::{Command, Stdio};

use tidewall_testkit::{Client, Redis, Reply};

use crate::oracle::{Choices, Oracle};
use crate::rig::{Talk, show, start};

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("number", &["0", "1", "2", "-1", "x", "1.5", "70000"]),
    ("none", &["0", "-1", "x"]),
    ("millis", &["1", "2", "-1", "x", "9223372036854775807"]),
    ("failover", &["ABORT", "FORCE", "TIMEOUT number", "TO h number", "TO", "x"]),
    ("conf", &["listening-port number", "capa eof", "ip-address h", "rdb-only number", "rdb-filter-only filter", "x y", "x"]),
    ("filter", &["functions", "FUNCTIONS", "''", "x"]),
    ("sub", &["INFO", "SLOTS", "NODES", "KEYSLOT k", "KEYSLOT", "MYID x", "HELP", "x"]),
    ("key", &["a", "b", "nope"]),
    ("item", &["1", "2", "3", "4", "5", "6", "7", "8", "9"]),
    ("look", &["ENCODING", "DECODE", "DECODE", "TODENSE", "x"]),
    ("getkeys", &["GETKEYS", "GETKEYSANDFLAGS"]),
    ("request", &[
        "GET", "GET key", "PING", "NOSUCH", "CONFIG x", "SET key v", "SET key v GET", "MSET a 1 b 2", "DEL a b", "LMOVE a b LEFT LEFT",
        "EVAL s 0", "EVAL s 1 a b", "ZUNION 2 a b", "ZUNION 5 a", "ZINTERSTORE a 1 b", "SORT a STORE b", "BITFIELD a GET u1 0",
        "BITFIELD a SET u1 0 1", "OBJECT FREQ a", "SPUBLISH a b", "BLPOP a b 0", "RENAMENX a b", "LCS a b",
    ]),
];

#[test]
fn random_commands_about_the_server_agree() {
    let templates = [
        "WAIT none number",
        "WAIT number millis",
        "WAITAOF number none number",
        "WAITAOF 0 number millis",
        "MULTI; WAIT 1 0; WAITAOF 0 1 0; EXEC",
        "MULTI; CLUSTER sub; READONLY; EXEC",
        "CLUSTER sub?",
        "READWRITE",
        "ASKING",
        "REPLICAOF NO ONE",
        "SLAVEOF h x",
        "FAILOVER failover? failover?",
        "REPLCONF conf? conf?",
        "MEMORY PURGE number?",
        "OBJECT HELP x",
        "LOLWUT VERSION x",
        "LATENCY GRAPH x",
        "PFADD key item item",
        "PFDEBUG look key",
        "DEL key",
        "COMMAND getkeys request",
    ];
    Oracle::start_recent().agrees_at_random(&templates, CHOICES, 4);
}

/// Every command and subcommand, with its entries of COMMAND INFO and COMMAND DOCS.
fn descriptions(client: &mut Client) -> BTreeMap<String, (Reply, Reply)> {
    let names = client.ask("COMMAND LIST");
    let describe = |name: &Reply| {
        let name = name.text();
        let info = client.call(["COMMAND", "INFO", name]).items()[0].clone();
        (name.to_owned(), (info, client.call(["COMMAND", "DOCS", name]).field(name).unwrap().clone()))
    };
    names.items().iter().map(describe).collect()
}

fn words(set: &Reply) -> BTreeSet<&str> {
    set.items().iter().map(Reply::text).collect()
}

/// Key specifications, without Redis's notes.
fn key_specs(specs: &Reply) -> Vec<[String; 3]> {
    let fields =
        |spec: &Reply| ["flags", "begin_search", "find_keys"].map(|name| show(spec.field(name).unwrap()));
    specs.items().iter().map(fields).collect()
}

/// Where Tidewall is as Redis 7.4, and Redis 8.8 has changed.
#[rustfmt::skip]
const AS_IN_7_4: &[&str] = &[
    "cluster|count-failure-reports: loading", "cluster|info: loading", "cluster|keyslot: loading", "cluster|links: loading",
    "cluster|myid: loading", "cluster|myshardid: loading", "cluster|nodes: loading", "cluster|replicas: loading",
    "cluster|slaves: loading", "hpttl: tips", "httl: tips", "psubscribe: denyoom", "ssubscribe: denyoom", "subscribe: denyoom",
];

const OUR_OWN: &[&str] = &[
    // They wait, or change what is replied, which nothing in a transaction may.
    "client|reply: no_multi",
    "config|rewrite: no_multi",
    "debug: no_multi",
    "monitor: no_multi",
    // The same keys are found another way.
    "lcs: key specifications",
    "migrate: key specifications",
    // The member may need more memory where it goes.
    "smove: denyoom",
];

#[test]
fn every_command_of_redis_7_4_is_there_and_described_as_in_redis() {
    let node = start("");
    let redis = Redis::start_recent(&[]);
    let ours = descriptions(&mut node.client());
    let mut differences = BTreeSet::new();
    for (name, (their_info, their_docs)) in descriptions(&mut redis.client()) {
        let Some((our_info, our_docs)) = ours.get(&name) else {
            let is_later = their_docs.field("since").is_none_or(|since| since.text() > "7.4.9");
            differences.extend((!is_later).then(|| format!("{name}: missing")));
            continue;
        };
        let [our, their] = [our_info.items(), their_info.items()];
        let mut note =
            |what: &str, is_same: bool| differences.extend((!is_same).then(|| format!("{name}: {what}")));
        note("arity", our[1] == their[1]);
        for flag in &words(&our[2]) ^ &words(&their[2]) {
            note(flag, false);
        }
        note("key positions", our[3..6] == their[3..6]);
        note("categories", words(&our[6]) == words(&their[6]));
        note("tips", words(&our[7]) == words(&their[7]));
        note("key specifications", key_specs(&our[8]) == key_specs(&their[8]));
        note("group", our_docs.field("group") == their_docs.field("group"));
    }
    let expected: BTreeSet<_> = AS_IN_7_4.iter().chain(OUR_OWN).map(ToString::to_string).collect();
    assert_eq!(&differences ^ &expected, BTreeSet::new());
}

#[test]
fn redis_cli_builds_its_help_from_the_docs() {
    let node = start("");
    let mut cli = Command::new("redis-cli")
        .args(["-h", "127.0.0.1", "-p", &node.port().to_string()])
        .envs([("FAKETTY_WITH_PROMPT", "1"), ("TERM", "dumb"), ("REDISCLI_HISTFILE", "/dev/null")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    cli.stdin.take().unwrap().write_all(b"help zadd\nhelp tw.sync\n").unwrap();
    let help = String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap();
    for expected in
        ["key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]", "[origin]", "sorted-set"]
    {
        assert!(help.contains(expected), "{help}");
    }
}

#[test]
fn info_has_redis_sections_and_true_figures_in_them() {
    let node = start("");
    let redis = Redis::start();
    let mut client = node.client();
    for section in ["default", "all"] {
        let titles = |client: &mut Client| -> Vec<String> {
            let text = client.call(["INFO", section]);
            text.text()
                .lines()
                .filter(|line| line.starts_with('#') && *line != "# Shield")
                .map(Into::into)
                .collect()
        };
        assert_eq!(titles(&mut client), titles(&mut redis.client()));
    }
    let mut seconds = || client.info("cpu", "used_cpu_user").unwrap().parse::<f64>().unwrap();
    let before = seconds();
    node.client().check("PFSELFTEST => +OK");
    assert!(seconds() > before);
    client.check("WATCH a b => +OK");
    assert_eq!((client.figure("watching_clients"), client.figure("total_watched_keys")), (1, 2));
    assert_eq!(client.info("replication", "master_replid").unwrap().len(), 40);
    assert!(client.info("modules", "module").unwrap().starts_with("name=bf,"));
    assert!(client.figure("total_system_memory") > client.figure("used_memory_rss"));
}
