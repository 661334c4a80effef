//! The commands that run and manage scripts.

use crate::oracle::Oracle;
use crate::rig::{Talk, start};

#[test]
fn the_commands_agree_with_redis() {
    let templates = [
        "evaluation script count word? word?",
        "by_name sha count word? word?",
        "SCRIPT LOAD script",
        "SCRIPT EXISTS sha sha?",
        "SCRIPT FLUSH mode?",
        "SCRIPT KILL",
        "FUNCTION FLUSH mode?",
        "FUNCTION LIST listing?",
        "MULTI; evaluation script count word word; by_name sha 0; GET a; EXEC",
    ];
    let choices: &[(&str, &[&str])] = &[
        ("evaluation", &["EVAL", "EVAL_RO"]),
        ("by_name", &["EVALSHA", "EVALSHA_RO"]),
        ("script", &["return", "return{KEYS,ARGV}", "return(redis.call('incr','a'))", "''"]),
        (
            "sha",
            &["63143b6f8007b98c53ca2149822777b3566f9241", "DA39A3EE5E6B4B0D3255BFEF95601890AFD80709", "63"],
        ),
        ("count", &["0", "0", "1", "2", "3", "-1", "x", "9223372036854775807"]),
        ("word", &["a", "b", "''"]),
        ("mode", &["SYNC", "async", "WHAT"]),
        ("listing", &["WITHCODE", "LIBRARYNAME x", "LIBRARYNAME", "WHAT"]),
    ];
    Oracle::start().agrees_at_random(&templates, choices, 2);
}

#[test]
fn a_script_that_one_connection_loads_runs_on_every_thread_until_it_is_flushed() {
    let node = start("");
    let mut clients: Vec<_> = (0..4).map(|_| node.client()).collect();
    let sha = clients[0].call(["SCRIPT", "LOAD", "return 5"]).text().to_owned();
    clients.iter_mut().for_each(|client| client.check(&format!("EVALSHA {sha} 0 => 5")));
    clients[0].check("SCRIPT FLUSH => +OK");
    clients.iter_mut().for_each(|client| client.check(&format!("EVALSHA {sha} 0 => -NOSCRIPT ...")));
}

#[test]
fn errors_are_counted_as_in_redis() {
    let mut oracle = Oracle::start_recent();
    for (command, script) in [
        ("EVAL", "return redis.call('select', 99)"),
        ("EVAL", "return redis.pcall('select', 99)"),
        ("EVAL", "redis.pcall('select', 99) return 1"),
        ("EVAL", "redis.pcall('select', 99) return redis.error_reply('MINE why')"),
        ("EVAL", "redis.call('set', 'a', 1) redis.call('lpush', 'a', 1)"),
        ("EVAL", "redis.call('nosuch')"),
        ("EVAL", "redis.pcall('set') redis.pcall('multi')"),
        ("EVAL", "error('mine')"),
        ("EVAL_RO", "return redis.call('set', 'a', 1)"),
        ("EVAL_RO", "redis.pcall('set', 'a', 1)"),
    ] {
        let [ours, theirs] = oracle.clients.each_mut().map(|client| {
            client.pipeline([vec!["CONFIG", "RESETSTAT"], vec![command, script, "0"]]);
            let errors = ["errorstat_ERR", "errorstat_MINE", "errorstat_WRONGTYPE", "total_error_replies"];
            let mut counts: Vec<_> = errors.iter().filter_map(|name| client.info("all", name)).collect();
            for name in ["eval", "eval_ro", "select", "set", "lpush", "multi"] {
                let line = client.info("commandstats", &format!("cmdstat_{name}")).unwrap_or_default();
                let calls = line.split(',').filter(|figure| figure.contains("calls="));
                counts.extend(calls.map(|figure| format!("{name} {figure}")));
            }
            counts
        });
        assert_eq!(ours, theirs, "{command} {script}");
    }
}
