//! Commands about the connection and the server's settings.

use tidewall_testclient::Talk;

use crate::rig::start;

#[test]
fn hello_chooses_the_protocol_and_reset_undoes_everything() {
    start("").client().check_pipelined(
        "HELLO => ['server', 'redis', 'version', '7.4.0', 'proto', 2, ...
        HELLO 3 SETNAME me => {'server': 'redis', 'version': '7.4.0', 'proto': 3, ...
        HELLO 4 => -NOPROTO ...
        CONFIG GET databases => {'databases': '16'}
        MODULE LIST => [{'name': 'bf', ...
        CLIENT GETNAME => 'me'
        SELECT 3 => +OK
        SET k v => +OK
        RESET => +RESET
        GET k => nil
        CLIENT GETNAME => nil
        CONFIG GET databases => ['databases', '16']",
    );
}

#[test]
fn nothing_is_served_without_the_password() {
    let node = start("--requirepass secret");
    node.client().check_pipelined(
        "SET k v => -NOAUTH Authentication required.
        TW.SOURCES => -NOAUTH ...
        SHUTDOWN => -NOAUTH ...
        HELLO 3 => -NOAUTH ...
        AUTH wrong => -WRONGPASS ...
        AUTH other secret => -WRONGPASS ...
        HELLO 3 AUTH default wrong => -WRONGPASS ...
        AUTH secret => +OK
        MGET a b c d e f g h i j k => [...nil]
        RESET => +RESET
        GET k => -NOAUTH ...
        HELLO 3 AUTH default secret => {...}
        GET k => nil",
    );
    node.client()
        .check("MGET a b c d e f g h i j k => -ERR Protocol error: unauthenticated multibulk length");
}

#[test]
fn a_new_password_applies_to_new_connections() {
    let node = start("");
    let mut earlier = node.client();
    earlier.check("CONFIG SET requirepass secret => +OK\n PING => +PONG");
    node.client().check("PING => -NOAUTH ...");
    earlier.check("CONFIG SET requirepass '' => +OK");
    node.client().check("PING => +PONG");
}

#[test]
fn config_set_changes_all_of_its_settings_or_none() {
    start("").client().check(
        "CONFIG SET maxmemory 1gb MAXMEMORY-POLICY allkeys-lfu => +OK
        CONFIG SET maxmemory 2gb maxmemory-policy what => -ERR CONFIG SET failed ...
        CONFIG SET timeout 1 timeout 2 => -ERR ... duplicate parameter
        CONFIG GET maxmemory maxmemory-p* => ['maxmemory', '1073741824', 'maxmemory-policy', 'allkeys-lfu']
        CONFIG SET appendonly yes => -ERR ... appendonly must be no",
    );
}

#[test]
fn every_command_is_described_and_documented() {
    let node = start("");
    let mut client = node.client();
    let manual = include_str!("../../../../docs/commands.md");
    let commands = client.ask("COMMAND");
    assert_eq!(client.ask("COMMAND COUNT").int() as usize, commands.items().len());
    for command in commands.items() {
        let name = command.items()[0].text();
        let docs = client.call(["COMMAND", "DOCS", name]);
        assert!(docs.field(name).unwrap().field("summary").is_some(), "{name}");
        let mut manual_words =
            manual.split(|letter: char| !letter.is_alphabetic() && !"._-".contains(letter));
        assert!(manual_words.any(|word| word == name.to_uppercase()), "the manual lacks {name}");
    }
    client
        .check("COMMAND INFO mset => [['mset', -3, [+write, +denyoom], 1, -1, 2, ...\n CLIENT HELP => [+...");
    client.check(&format!("COMMAND INFO {} => -ERR at most ...", "client ".repeat(2000)));
}

#[test]
fn a_browsers_post_runs_nothing() {
    let node = start("");
    let mut browser = node.client();
    browser.send_raw("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n");
    assert!(browser.is_closed());
    node.client().check("GET k => nil");
}
