//! What one script leaves for the next.

use tidewall_testclient::scripts::{check, eval};
use tidewall_testclient::{MB, Reply, Talk};

use crate::rig::start;

#[test]
fn nothing_passes_from_one_run_to_the_next() {
    let node = start("");
    let client = &mut node.client();
    for name in ["io", "debug", "require", "dofile", "loadfile", "print", "getfenv", "setfenv", "newproxy"] {
        check(client, "0", &format!("return {name} => -ERR user_script:1: Script attempted to access ..."));
    }
    for change in
        ["rawset(_G, 'a', 1)", "setmetatable(_G, {})", "table.insert(math, 1)", "KEYS = {}", "bit.a = 1"]
    {
        let reply = eval(client, change, "0");
        assert!(
            matches!(&reply, Reply::Error(why) if why.contains("Attempt to modify a readonly table")),
            "{reply:?}"
        );
    }
    check(
        client,
        "0",
        "KEYS[1] = 'left' cjson.encode_number_precision(2) return cjson.encode(1/3) => '0.33'
        return {#KEYS, cjson.encode(1/3)} => [0, '0.33333333333333']",
    );
    for script in ["return {KEYS[1], ARGV[1]}", "return (function() return {KEYS[1], ARGV[1]} end)()"] {
        check(client, "1 a b", &format!("{script} => ['a', 'b']"));
        check(client, "1 c d", &format!("{script} => ['c', 'd']"));
    }
    let mut after_seeding = || {
        eval(client, "math.randomseed(1)", "0");
        eval(client, "return {math.random(1e9), math.random(1e9)}", "0")
    };
    assert_ne!(after_seeding(), after_seeding());
}

#[test]
fn the_cache_is_bounded_and_keeps_the_scripts_in_use() {
    let node = start("--maxmemory 16mb");
    let client = &mut node.client();
    let [used, unused] =
        ["return 1", "return 2"].map(|text| client.call(["SCRIPT", "LOAD", text]).text().to_owned());
    for number in 0..300 {
        assert_eq!(
            eval(client, &format!("return ('{}'):len() + {number}", "x".repeat(30_000)), "0").int(),
            30_000 + number
        );
        client.check(&format!("EVALSHA {used} 0 => 1"));
    }
    client.check(&format!("SCRIPT EXISTS {used} {unused} => [1, 0]"));
    assert!((MB..6 * MB).contains(&client.figure("used_memory")));
}
