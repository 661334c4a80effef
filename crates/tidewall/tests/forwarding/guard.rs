//! Scripts that name source keys without declaring them.

use fastrand::Rng;
use tidewall_testclient::scripts::{check, eval};
use tidewall_testkit::{Client, Cluster, Redis, Reply};

use crate::fleet::{Fleet, standalone, without_sources};
use crate::rig::{Talk, show};

pub const REFUSED: &str = "-ERR 'page:1' is a key of source 'page'...";
/// Nothing in it or in its arguments shows a pattern.
const FOLLOW: &str = "return(redis.call('get',redis.call('get',KEYS[1])))";

fn load(client: &mut Client, script: &str) -> String {
    client.call(["SCRIPT", "LOAD", script]).text().into()
}

/// How many calls of this command Redis has had.
fn calls(redis: &Redis, command: &str) -> u32 {
    let stats = redis.run("INFO commandstats");
    let rest = stats.text().split_once(&format!("cmdstat_{command}:calls=")).map_or("0", |(_, rest)| rest);
    rest.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn a_script_in_the_shared_redis_is_refused_the_source_keys_that_it_did_not_declare() {
    for redis in [Redis::start(), Redis::start_recent(&[])] {
        let fleet = Fleet::over(&redis.url(), 1);
        let [mut client] = fleet.clients();
        client.check("SET pointer page:1 => +OK");
        check(
            &mut client,
            "1 k 1",
            &format!(
                "return redis.call('get', 'page:1') => {REFUSED}
                return redis.call('mget', KEYS[1], 'page:' .. ARGV[1]) => {REFUSED}
                return redis.call('get', redis.call('get', 'pointer')) => {REFUSED}
                local call = redis.call return call('DEL', 'pa' .. 'ge' .. ':' .. 1) => {REFUSED}
                return _G.redis.call('get', 'page:1') => {REFUSED}
                return loadstring('return redis.call(...)')('get', 'page:1') => {REFUSED}
                local text = 'return redis.call(...)' return load(function() local t = text text = nil return t end)('get', 'page:1') => {REFUSED}
                #!lua⏎redis.setresp(3) return redis.call('set', ('page:%d'):format(1), 'stray') => {REFUSED}
                return {{redis.pcall('del', 'page:1')}} => [{REFUSED}
                redis.call('select', 1) return redis.call('set', 'page:1', 'plain') => +OK
                redis.call('select', 1) return redis.call('move', 'page:1', 0) => {REFUSED}
                redis.call('select', 1) return redis.call('copy', 'page:1', 'page:1', 'replace', 'db', 0) => {REFUSED}
                redis.call('select', 1) return redis.call('flushdb') => +OK
                return redis.call('flushdb') => -ERR FLUSHDB covers keys of source 'page'...
                redis.call('select', 1) return redis.call('flushall') => -ERR FLUSHALL covers keys of source 'page'...
                redis.call('rpush', KEYS[1], 'page:1') return redis.call('lrange', KEYS[1], 0, -1) => ['page:1']
                return redis.call('sort', KEYS[1], 'by', 'nosort', 'get', 'page:*->name') => -ERR 'page:*->name' names keys of ...
                return redis.call('scan', 0, 'match', 'page:*') => -ERR 'page:*' names keys of source 'page'...
                return redis.call('keys', 'point*') => ['pointer']
                return {{redis.call('publish', 'page:1', 'x'), redis.call('incr', 'page:1:views')}} => [0, 1]
                return redis.call('exists', 'view:1') => 0"
            ),
        );
        check(&mut client, "0 page:1", &format!("return redis.call('exists', ARGV[1]) => {REFUSED}"));
        client.check(&format!(
            "EVAL_RO {FOLLOW} 1 pointer => {REFUSED}
            MULTI => +OK
            EVAL {FOLLOW} 1 pointer => +QUEUED
            EXEC => [{REFUSED}"
        ));
        redis.client().check("EXISTS page:1 => 0");
    }
}

#[test]
fn a_guarded_script_is_answered_as_redis_answers_it() {
    const SCRIPTS: &[&str] = &[
        "return {KEYS, ARGV, #ARGV}",
        "",
        "-- only a comment",
        "(function() end)() return 1",
        "local x = 1\n\nerror('mine')",
        "local x = 1\n\nreturn x.y",
        "local x = 1\n\nreturn x +",
        "\nredis.call('ping')\nredis.call('incr', KEYS[1])\nreturn 1",
        "\nif ARGV[3] then return redis.call('ping') end\nreturn redis.call('incr', KEYS[1])",
        "local call = redis.call\n\nlocal function f()\n call('incr', KEYS[1])\nend\nf()",
        "\nreturn redis.call('nosuch')",
        "\nreturn redis.call()",
        "\nreturn redis.call('get', {})",
        "return {pcall(redis.call, 'incr', KEYS[1])}",
        "return redis.pcall('incr', KEYS[1])",
        "return redis.error_reply('MINE ' .. redis.sha1hex(''))",
        "redis.setresp(3) return {redis.call('get', 'none'), redis.call('hgetall', 'none'), redis.LOG_NOTICE}",
        "\nreturn nosuch",
        "\nglobal = 1",
        "return {_G.ARGV[1], loadstring('return ...')(7), (loadstring('return +'))}",
        "#!lua flags=no-writes\n\nreturn redis.call('del', KEYS[1])",
        "#!lua\nreturn redis.call('set', KEYS[1], 'text')",
        "#!lua flags=nosuch\nreturn 1",
        "#!lua",
        "#!lua\n",
    ];
    for redis in [Redis::start(), Redis::start_recent(&[])] {
        let fleet = Fleet::over(&redis.url(), 1);
        redis.run("SET k text");
        let replies = |mut client: Client| {
            let mut replies = Vec::new();
            for &script in SCRIPTS {
                let loaded = client.call(["SCRIPT", "LOAD", script]);
                let sha =
                    if let Reply::Bulk(_) = loaded { loaded.text().to_uppercase() } else { "f".repeat(40) };
                for (command, script) in
                    [("EVAL", script), ("EVAL_RO", script), ("EVALSHA", &sha), ("EVALSHA_RO", &sha)]
                {
                    for count in ["1", "0", "3", "-1", "x"] {
                        replies.push((
                            command,
                            script.to_owned(),
                            client.call([command, script, count, "k", "a"]),
                        ));
                    }
                }
                replies.push(("LOAD", script.into(), loaded));
                replies.push(("EXISTS", script.into(), client.call(["SCRIPT", "EXISTS", &sha, "none"])));
            }
            replies
        };
        let ours = replies(fleet.nodes[0].client());
        redis.run("SCRIPT FLUSH");
        for (ours, theirs) in ours.into_iter().zip(replies(redis.client())) {
            assert_eq!(ours, theirs);
        }
    }
}

#[test]
fn a_cached_script_is_guarded_through_every_node_or_else_is_asked_for() {
    let (redis, mut fleet) = standalone(2);
    let [mut first, mut second] = fleet.clients();
    first.check("SET pointer page:1 => +OK\nSET k none => +OK");
    let loaded = load(&mut first, FOLLOW);
    let script = "return(redis.call('get',ARGV[1]))";
    let direct = load(&mut redis.client(), script);
    second.check(&format!(
        "SCRIPT EXISTS {loaded} {direct} => [1, 0]
        EVALSHA {direct} 0 k => -NOSCRIPT...
        MULTI => +OK
        EVALSHA {direct} 0 k => +QUEUED
        EXEC => [-NOSCRIPT...
        EVAL {script} 0 k => 'none'"
    ));
    for mut client in [fleet.grow(), first, second] {
        client.check(&format!(
            "SCRIPT EXISTS {loaded} {direct} => [1, 1]
            EVALSHA {loaded} 1 pointer => {REFUSED}script: {loaded}, on @user_script:1.
            EVALSHA_RO {loaded} 1 k => nil
            EVALSHA {direct} 0 k => 'none'
            EVALSHA {direct} 0 page:1 => {REFUSED}"
        ));
    }
    let [mut client] = fleet.clients();
    redis.run("SCRIPT FLUSH");
    client.check(&format!(
        "SCRIPT EXISTS {loaded} => [0]
        EVALSHA {loaded} 1 k => -NOSCRIPT...
        MULTI => +OK
        SCRIPT LOAD {FOLLOW} => +QUEUED
        EVALSHA {loaded} 1 pointer => +QUEUED
        EXEC => ['{loaded}', {REFUSED}"
    ));
}

#[test]
fn a_lone_eval_goes_by_hash_and_keeps_its_place_when_redis_has_lost_it() {
    let (redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    let push = "EVAL return(redis.call('rpush',KEYS[1],ARGV[1])) 1 list";
    client.check(&format!("{push} first => 1"));
    let before = calls(&redis, "evalsha");
    (0..20).for_each(|_| _ = client.ask(&format!("{push} x")));
    assert!(calls(&redis, "evalsha") >= before + 20);
    for _ in 0..50 {
        redis.run("DEL list");
        redis.run("SCRIPT FLUSH");
        // Each is written by itself, so the first is often alone when it is sent on.
        for command in [&format!("{push} a"), "RPUSH list b", &format!("{push} c")] {
            client.send(command.split(' '));
        }
        assert_eq!([client.read(), client.read(), client.read()], [1, 2, 3].map(Reply::Int));
    }
}

#[test]
fn scripts_outlast_reloads_and_are_guarded_by_the_new_patterns() {
    let (_redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    fleet.reload(without_sources);
    let loaded = load(&mut a, FOLLOW);
    let script = format!("{FOLLOW}--");
    let evaluated = a.call(["EVAL", "return redis.sha1hex(ARGV[1])", "0", &script]).text().to_owned();
    a.check(&format!("MSET old page:1 new item:1 => +OK\nEVAL {script} 1 old => nil"));
    let mut expect = |old: &str, new: &str| {
        for client in [&mut a, &mut b] {
            for sha in [&loaded, &evaluated] {
                client.check(&format!("EVALSHA {sha} 1 old => {old}\nEVALSHA {sha} 1 new => {new}"));
            }
        }
    };
    expect("nil", "nil");
    fleet.reload(str::to_owned);
    expect(REFUSED, "nil");
    fleet.reload(|config| config.replace("page:", "item:"));
    expect("nil", "-ERR 'item:1' is a key of source 'page'...");
    fleet.reload(without_sources);
    expect("nil", "nil");
}

#[test]
fn on_a_cluster_every_primary_guards_a_script() {
    let cluster = Cluster::start();
    let mut fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    client.check("MSET a page:1 b page:1 c page:1 => +OK");
    let sha = load(&mut client, FOLLOW);
    for mut client in [fleet.grow(), client] {
        client.check(&format!("SCRIPT EXISTS {sha} => [1]"));
        for key in ["a", "b", "c"] {
            client
                .check(&format!("EVALSHA {sha} 1 {key} => {REFUSED}\nEVAL {FOLLOW}-- 1 {key} => {REFUSED}"));
        }
    }
}

#[test]
fn the_guard_matches_keys_as_the_node_does() {
    let redis = Redis::start();
    let source = |name: &str, key: &str| {
        format!("[sources.{name}]\nkey = '{key}'\norigin = 'site'\npath = '/{{a}}'\n")
    };
    let sources = [
        ("int", "n:{a:int}"),
        ("two", "t:{a}-{b:int}%"),
        ("id", "u:{a:uuid}-x"),
        ("rest", "r:{a:rest}"),
        ("odd", "]^-{a}"),
        ("high", "é{a}"),
    ];
    let settings: String = sources.iter().map(|(name, key)| source(name, key)).collect();
    let leased = "[sources.leased]\nkey = 'r:0:{a}'\nlease = '1s'";
    let fleet = Fleet::with(&redis.url(), 1, &format!("lease = '1s'\n{settings}{leased}"));
    let [mut client] = fleet.clients();
    let starts = [
        "n:",
        "t:",
        "t:a-",
        "u:",
        "u:01234567-89ab-cdef-0123-456789abcdef",
        "r:",
        "r:0:",
        "page:",
        "]^-",
        "]^",
        "é",
    ];
    let pieces = ["0", "7", "-", "-x", "%", ":", "a"];
    let rng = &mut Rng::with_seed(1);
    let mut refusals = 0;
    for _ in 0..1000 {
        let tail: String = (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let key = format!("{}{tail}", starts[rng.usize(..starts.len())]);
        let is_local = show(&client.call(["RENAME", "none", &key])).contains("key of source");
        let reply = eval(&mut client, "return redis.call('exists', ARGV[1])", &format!("0 {key}"));
        assert_eq!(show(&reply).contains("is a key of source"), is_local, "{key}: {reply:?}");
        refusals += usize::from(is_local);
    }
    assert!((100..900).contains(&refusals), "{refusals}");
}

#[test]
fn a_script_that_gives_noscript_as_its_own_error_runs_once() {
    let (_redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    let script = "redis.call('incr',KEYS[1]) return redis.error_reply('NOSCRIPT of my own')";
    for runs in 1..=3 {
        let replies = client.pipeline([["EVAL", script, "1", "runs"]]);
        assert_eq!(replies[0].error_code(), Some("NOSCRIPT"));
        client.check(&format!("GET runs => '{runs}'"));
    }
}
