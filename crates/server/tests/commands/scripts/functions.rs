//! Functions where they meet memory, sources, rules and transactions.

use tidewall_testclient::{MB, Reply, Talk, show};

use crate::rig::{Client, Site, start};

fn load(client: &mut Client, code: &str) -> String {
    show(&client.call(["FUNCTION", "LOAD", "REPLACE", &format!("#!lua name=mine\n{code}")]))
}

/// Loads a library whose functions are these names, flags and bodies. They share a table, `kept`.
fn define(client: &mut Client, functions: &[(&str, &str, &str)]) {
    let register = |(name, flags, body): &(&str, &str, &str)| {
        format!(
            "redis.register_function{{function_name='{name}', flags={{{flags}}}, \
             callback=function(keys, args) {body} end}}\n"
        )
    };
    assert_eq!(
        load(client, &format!("local kept = {{}} {}", functions.iter().map(register).collect::<String>())),
        "'mine'"
    );
}

#[test]
fn memory_is_judged_by_a_function_s_flags() {
    let node = start("");
    let client = &mut node.client();
    let write = "return redis.call('set', 'a', 1)";
    define(
        client,
        &[("plain", "", "return 1"), ("reads", "'no-writes'", "return 2"), ("bold", "'allow-oom'", write)],
    );
    let Reply::Bulk(payload) = client.ask("FUNCTION DUMP") else { panic!("no payload") };
    client.check(
        "CONFIG SET maxmemory 1 => +OK
        FCALL plain 0 => -OOM ...
        FCALL reads 0 => 2
        FCALL_RO reads 0 => 2
        FCALL bold 0 => +OK",
    );
    assert!(load(client, "redis.register_function('f', function() end)").starts_with("-OOM"));
    assert_eq!(client.call([&b"FUNCTION"[..], b"RESTORE", &payload, b"FLUSH"]).error_code(), Some("OOM"));
    client.check("FCALL reads 0 => 2\nFUNCTION DELETE mine => +OK");
}

#[test]
fn what_a_library_keeps_is_counted_bounded_and_freed() {
    let node = start("--maxmemory 16mb");
    let client = &mut node.client();
    let idle = client.figure("used_memory");
    define(client, &[("hoard", "'no-writes'", "kept[#kept + 1] = string.rep('x', 500000) .. #kept")]);
    let refusal = (0..200).map(|_| client.ask("FCALL hoard 0")).find(|reply| *reply != Reply::Nil).unwrap();
    assert!(show(&refusal).starts_with("-ERR Script stopped: it needs more than"), "{refusal:?}");
    assert!((8 * MB..22 * MB).contains(&client.figure("used_memory")));
    assert!(client.figure("used_memory_vm_functions") > 8 * MB);
    client.check("FUNCTION DELETE mine => +OK");
    assert_eq!(client.figure("used_memory_vm_functions"), 0);
    assert!(client.figure("used_memory") < idle + MB);
}

#[test]
fn a_library_that_runs_on_or_outgrows_its_memory_replaces_nothing() {
    let node = start("--maxmemory 16mb");
    let client = &mut node.client();
    define(client, &[("count", "", "kept[1] = (kept[1] or 0) + 1 return kept[1]")]);
    client.check("FCALL count 0 => 1");
    let described = "local text = ('x'):rep(1e6) for i = 1, 100 do \
        redis.register_function{function_name='f' .. i, description=text, callback=function() end} end";
    for (code, error) in [
        ("while true do end", "ERR FUNCTION LOAD timeout"),
        ("local text = ('x'):rep(1e9)", "ERR it needs more than"),
        (described, "ERR it needs more than"),
        ("local function f() return 1 + f() end f()", "ERR user_function:2: stack overflow"),
        (
            "for _, name in ('f F'):gmatch('()(%a)') do redis.register_function(name, function() end) end",
            "ERR Function already",
        ),
    ] {
        let reply = load(client, code);
        assert!(reply.starts_with(&format!("-ERR Error registering functions: {error}")), "{code}: {reply}");
    }
    client.check("FCALL count 0 => 2");
    assert!(client.figure("used_memory") < 4 * MB);
}

#[test]
fn a_function_is_stopped_at_the_timeout_of_scripts() {
    let node = start("--script-timeout 20ms");
    let client = &mut node.client();
    define(client, &[("spin", "", "while true do end")]);
    client.check("FCALL spin 0 => -ERR Script stopped: it ran past 'script-timeout' (20ms); it wrote nothing. script: spin");
}

#[test]
fn declared_source_keys_are_loaded_first_in_a_transaction_too() {
    let site = Site::start();
    let client = &mut site.node.client();
    define(client, &[("read", "'no-writes'", "return redis.call('get', keys[1] or args[1])")]);
    client.check(
        "FCALL read 0 page:1 => -ERR the key is not in memory...
        FCALL_RO read 1 page:1 => '/1'
        MULTI => +OK
        FCALL read 1 page:2 => +QUEUED
        FUNCTION FLUSH => +QUEUED
        FCALL read 1 page:2 => +QUEUED
        EXEC => ['/2', +OK, -ERR Function not found]",
    );
}

#[test]
fn a_function_has_only_its_caller_s_rights() {
    let node = start("");
    let client = &mut node.client();
    define(client, &[("read", "", "return redis.call('get', args[1])")]);
    client.check(
        "ACL SETUSER bob on >secret +@scripting -@write +get ~own:* => +OK
        AUTH bob secret => +OK
        FCALL read 0 own:1 => nil
        FCALL read 0 other => -ERR ACL failure in script: ...
        FCALL read 1 other => -NOPERM ...
        FUNCTION FLUSH => -NOPERM ...
        FUNCTION DELETE mine => -NOPERM ...",
    );
}
