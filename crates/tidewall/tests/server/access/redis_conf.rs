//! Serving from Redis's own configuration.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use tidewall_testkit::Redis;

use crate::rig::{Talk, builder, start};

#[test]
fn a_redis_conf_is_read_as_redis_reads_it() {
    let file = "\u{feff}# It's a comment\r\n\
        daemonize yes\r\n\
        \tMaxMemory  64MB\r\n\
        bind 127.0.0.2\r\n\
        bind 127.0.0.1 -::1\r\n\
        save 1 1\r\nsave \"\"\r\nsave 900 1\r\nsave 300 10 60 10000\r\n\
        requirepass \"a\\x2db\\\"\"\r\n\
        user app on '>two words' ~app:* +@all -debug\r\n\
        user other off\r\n\
        loadmodule /opt/redis-stack/lib/redisbloom.so\r\n\
        hash-max-ziplist-entries 64\r\n\
        client-output-buffer-limit replica 1mb 1kb 5\r\n\
        timeout 1\r\n\
        include conf.d/*.conf\r\n\
        include none/*.conf\r\n";
    let node = builder().config_named("redis.conf", file);
    fs::create_dir(node.folder().join("conf.d")).unwrap();
    fs::write(node.folder().join("conf.d/a.conf"), "timeout 200").unwrap();
    fs::write(node.folder().join("conf.d/b.conf"), "timeout 300").unwrap();
    let node = node.start();
    node.client().check(
        "AUTH a-b\" => +OK
        ACL USERS => ['app', 'default', 'other']
        CONFIG GET maxmemory => ['maxmemory', '67108864']
        CONFIG GET bind => ['bind', '127.0.0.1 -::1']
        CONFIG GET save => ['save', '900 1 300 10 60 10000']
        CONFIG GET timeout => ['timeout', '300']
        CONFIG GET hash-max-listpack-entries => ['hash-max-listpack-entries', '64']
        CONFIG GET client-output-buffer-limit => [... 'normal 0 0 0 slave 1048576 1024 5 pubsub 33554432 8388608 60']",
    );
    assert_eq!(node.client().call(["AUTH", "app", "two words"]).text(), "OK");
    assert!(node.stderr().contains("warning: redis.conf:2: daemonize: has no effect"));
}

#[test]
fn flags_take_several_words_and_win_over_the_file() {
    let flags = "--save 60 1 --save 30 2 --bind 127.0.0.1 -::1 --user app on nopass -@all +ping --hz 50";
    let node = builder().config_named("redis.conf", "save 900 1\nhz 20").flags(flags.split(' ')).start();
    node.client().check(
        "CONFIG GET bind save hz => ['bind', '127.0.0.1 -::1', 'save', '900 1 60 1 30 2', 'hz', '50']
        AUTH app any => +OK
        GET k => -NOPERM ...",
    );
}

#[test]
fn every_directive_of_redis_is_taken_with_its_default() {
    let redis = Redis::start();
    let directives = redis.client().ask("CONFIG GET *");
    let pairs = directives.items().chunks(2).map(|pair| [pair[0].text(), pair[1].text()]);
    let pairs = pairs.filter(|[name, _]| !["dir", "bind", "logfile", "pidfile", "unixsocket"].contains(name));
    let file: String = pairs.clone().map(|[name, value]| format!("{name} \"{value}\"\n")).collect();
    let node = builder().config_named("redis.conf", file).start();
    let ours = node.client().ask("CONFIG GET *");
    for [name, value] in pairs.filter(|[name, _]| !["port", "tls-protocols"].contains(name)) {
        assert_eq!(ours.field(name).map(|shown| shown.text()), Some(value), "{name}");
    }
}

#[test]
fn config_set_takes_tuning_and_refuses_what_cannot_be_kept() {
    let node = start("");
    node.client().check(&format!(
        "CONFIG SET list-max-ziplist-size -1 lazyfree-lazy-expire YES => +OK
        CONFIG GET list-max-listpack-size => ['list-max-listpack-size', '-1']
        CONFIG SET hz often => -ERR ... argument couldn't be parsed into an integer
        CONFIG SET lua-time-limit 1 busy-reply-threshold 2 => -ERR ... duplicate parameter
        CONFIG SET min-slaves-to-write 1 => -ERR ... replication is not offered, so min-replicas-to-write must be 0
        CONFIG SET daemonize yes => -ERR ... can't set immutable config
        CONFIG SET dir . => -ERR ... can't set protected config
        CONFIG SET dbfilename other.rdb => -ERR ... can't set protected config
        CONFIG GET dir => ['dir', '{}']",
        node.folder().canonicalize().unwrap().display()
    ));
}

#[test]
fn a_supervisor_is_told_when_the_server_is_ready() {
    let node = builder().flags(["--supervised", "systemd"]);
    let path = node.folder().join("notify");
    let supervisor = UnixDatagram::bind(&path).unwrap();
    supervisor.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let _node = node.env("NOTIFY_SOCKET", path.to_str().unwrap()).start();
    let mut message = [0; 64];
    let len = supervisor.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
}

#[test]
fn renamed_commands_answer_only_to_their_new_names() {
    let file = "rename-command FLUSHALL \"\"\nrename-command config first\nrename-command FIRST c9\n\
        rename-command BGREWRITEAOF ''\nrename-command GET fetch\nrename-command STRLEN get\n";
    let node = builder().config_named("redis.conf", file).flags(["--rename-command", "keys", ""]).start();
    let mut client = node.client();
    client.check_pipelined(
        "SET k value => +OK
        FLUSHALL => -ERR unknown command 'FLUSHALL'...
        KEYS * => -ERR unknown command 'KEYS'...
        CONFIG GET hz => -ERR unknown command 'CONFIG'...
        FIRST GET hz => -ERR unknown command 'FIRST'...
        C9 GET hz => ['hz', '10']
        COMMAND INFO flushall => [nil]
        FETCH k => 'value'
        GET k => 5
        EVAL return(redis.call('flushall')) 0 => -ERR ...
        EVAL return(redis.call('fetch','k')) 0 => 'value'
        ACL SETUSER default -get => +OK
        FETCH k => -NOPERM ...",
    );
}

#[test]
fn a_refused_directive_is_judged_by_its_final_value() {
    let file = "appendonly yes\nreplicaof 127.0.0.1 1\nslaveof no one\n\"hz\" 20\ncluster-enabled yes";
    let flags = ["--appendonly", "no", "--timeout 30", "--save '' ", "--INCLUDE", "more.conf"];
    let node = builder().config_named("redis.conf", file).flags(flags);
    fs::write(node.folder().join("more.conf"), "cluster-enabled no").unwrap();
    let node = node.start();
    node.client().check("CONFIG GET hz timeout save => ['timeout', '30', 'save', '', 'hz', '20']");
}

#[test]
fn a_redis_conf_of_comments_alone_has_the_defaults_of_one() {
    let node = builder().config_named("redis.conf", "# save \"\"\n").start();
    node.client().check("CONFIG GET save => ['save', '3600 1 300 100 60 10000']");
}

/// The system's resolver reads `127.1` itself, and refuses a label of 64 letters, so no name server is asked.
#[test]
fn host_names_in_bind_are_looked_up_by_their_final_value() {
    let absent = "x".repeat(64);
    let node = builder().config_named("redis.conf", format!("bind {absent}\nbind 127.1 -{absent}")).start();
    node.client().check(&format!("CONFIG GET bind => ['bind', '127.1 -{absent}']"));
}
