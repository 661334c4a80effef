//! What a script cannot do: run on, or outgrow its memory or its stack.

use tidewall_testclient::scripts::check;

use crate::rig::{MB, Talk, resident, start};

#[test]
fn a_script_that_has_not_written_is_stopped_at_its_timeout() {
    let node = start("--script-timeout 100ms");
    let client = &mut node.client();
    let runaways = [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "local function f() while true do xpcall(f, f) end end f()",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "while true do redis.pcall('get', 'a') end",
        "string.rep('a', 100):find(string.rep('a*', 20) .. 'b')",
        "local s, t = string.rep('a', 4e6), {} local a, b = s .. 'a', s .. 'b' \
         for i = 1, 1e5 do t[i] = i % 2 == 0 and a or b end table.sort(t)",
        "local t = {1} for i = 1, 60 do t = {t, t} end cjson.encode(t)",
        "local t = {1} for i = 1, 60 do t = {t, t} end return t",
    ];
    for runaway in runaways {
        let stopped = "-ERR Script stopped: it ran past 'script-timeout' (100ms); it wrote nothing. ...";
        check(client, "0", &format!("{runaway} => {stopped}"));
    }
    client.check("CONFIG SET script-timeout 60s => +OK\nEVAL return(1) 0 => 1");
}

#[test]
fn a_script_keeps_within_the_memory_limit() {
    let node = start("--maxmemory 16mb --script-timeout 60s");
    let client = &mut node.client();
    client.check("EVAL return(1) 0 => 1");
    let idle = resident(&node, "VmRSS");
    let greedy = [
        "local t = {} while true do t[#t + 1] = string.rep('x', 100000) .. #t end",
        "return #string.rep('x', 1e9)",
        "return cjson.encode(many)",
        "return cmsgpack.pack(many)",
        "return many",
        "return redis.call('rpush', 'list', unpack(many))",
    ];
    for script in greedy {
        let many = "local many = {string.rep('x', 1e6)} for i = 2, 1000 do many[i] = many[1] end";
        check(client, "0", &format!("{many} {script} => -ERR Script stopped: it needs more than ..."));
    }
    check(
        client,
        "0",
        "for i = 1, 100 do local garbage = string.rep('x', 1e6) .. i end return 1 => 1
        return {loadstring(string.rep('a=1 ', 1e5)) == nil} => [1]",
    );
    assert!(resident(&node, "VmHWM") < idle + 16 * MB * 115 / 100 + 16 * MB);
    assert!(client.figure("used_memory") < 8 * MB);
}

#[test]
fn depth_and_cost_are_bounded_everywhere() {
    let node = start("--script-timeout 60s");
    let client = &mut node.client();
    check(
        client,
        "0",
        "local function f() return 1 + f() end return f() => -ERR user_script:1: stack overflow ...
        local function f() return ('a'):gsub('a', f) end return f() => -ERR ...
        local function f() return coroutine.wrap(f)() end return f() => -ERR ...
        local function f() table.sort({1, 2}, f) end f() => -ERR ...
        return cmsgpack.unpack(string.rep('\\145', 100000)) => -ERR user_script:1: stack overflow ...
        return cmsgpack.unpack(string.rep('a', 100000)) => -ERR user_script:1: stack overflow ...
        cjson.decode_max_depth(1e9) cjson.decode(string.rep('[', 1e5)) => -ERR user_script:1: Found too many ...
        return {loadstring(string.rep('(', 100000)) == nil} => [1]
        return {loadstring('local a return a' .. string.rep('.a', 100000)) == nil} => [1]
        return {loadstring('local a return a' .. string.rep('+a', 100000)) == nil} => [1]
        return {string.rep('a', 4e6):find(string.rep('a', 2e6) .. 'b', 1, true) == nil} => [1]
        return string.rep('a', 1e6):match('[' .. string.rep('b', 1e6) .. 'a]*') => -ERR user_script:1: pattern too ...",
    );
    client.send(["EVAL", "local t = {} t[1] = t return t", "0"]);
    let expected = "*1\r\n".repeat(1000) + "-ERR reached lua stack limit\r\n";
    assert_eq!(client.read_raw(expected.len()), expected.as_bytes());
}
