//! Bytes on the wire: split, malformed, half-closed, long and unread.

use std::net::Shutdown;

use tidewall_testkit::{Reply, eventually};

use crate::rig::{MB, Talk, resident, show, start};

#[test]
fn requests_may_come_a_byte_at_a_time() {
    let node = start("");
    let mut client = node.client();
    for byte in b"*0\r\n\r\nSET k \"a b\"\n*-1\r\n*2\r\n$3\r\nget\r\n$1\r\nk\r\n" {
        client.send_raw([*byte]);
    }
    assert_eq!((client.read(), client.read()), (Reply::ok(), Reply::bulk("a b")));
}

#[test]
fn a_protocol_error_closes_only_its_connection_after_earlier_replies() {
    let node = start("");
    let mut bystander = node.client();
    for (garbage, reason) in [
        ("*1\r\n$600000000\r\n", "invalid bulk length"),
        ("*x\r\n", "invalid multibulk length"),
        ("*5000\r\n+PING\r\n", "expected '$', got '+'"),
        ("ECHO 'open\r\n", "unbalanced quotes in request"),
        (&"x".repeat(MB), "too big inline request"),
    ] {
        let mut client = node.client();
        client.send_raw(format!("PING\r\n{garbage}SET after 1\r\n"));
        assert_eq!(show(&client.read()), "+PONG");
        assert_eq!(show(&client.read()), format!("-ERR Protocol error: {reason}"));
        assert!(client.is_closed());
        bystander.check("GET after => nil");
    }
}

#[test]
fn a_half_closed_client_gets_every_reply() {
    let node = start("");
    let mut client = node.client();
    client.fill("k", 1, MB, "");
    client.send_raw("GET k:0\r\n".repeat(30) + "*2\r\n$3\r\nGET");
    client.stream().shutdown(Shutdown::Write).unwrap();
    (0..30).for_each(|_| assert_eq!(client.read().text().len(), MB));
    assert!(client.is_closed());
}

#[test]
fn a_million_commands_can_be_sent_before_any_reply_is_read() {
    let node = start("");
    let mut client = node.client();
    let reply = "$16\r\nsixteen-letters.\r\n";
    client.send_raw("*2\r\n$4\r\nECHO\r\n$16\r\nsixteen-letters.\r\n".repeat(1_000_000));
    assert!(client.read_raw(reply.len() * 1_000_000) == reply.repeat(1_000_000).as_bytes());
    eventually("the buffers are given back", || client.figure("mem_clients_normal") < MB);
}

#[test]
fn a_client_that_never_reads_holds_little_and_delays_nobody() {
    let node = start("");
    let mut client = node.client();
    let mut deaf = node.client();
    client.fill("k", 1, MB, "");
    deaf.send_raw("GET k:0\r\n".repeat(3000));
    eventually("its replies back up", || client.ask("CLIENT LIST").text().matches("omem=0 ").count() == 1);
    client.check("STRLEN k:0 => 1048576");
    assert!(resident(&node, "VmHWM") < 64 * MB);
}

#[test]
fn a_large_value_comes_back_as_it_was_when_read() {
    let node = start("");
    let mut reader = node.client();
    let mut writer = node.client();
    let value = Vec::from_iter(0..251).repeat(100_000);
    assert_eq!(writer.call([&b"SET"[..], b"k", &value]), Reply::ok());
    reader.send(["GET", "k"]);
    let header = format!("${}\r\n", value.len());
    assert_eq!(reader.read_raw(header.len()), header.as_bytes());
    writer.check("SETRANGE k 25000000 changed => 25100000\n DEL k => 1");
    assert!(reader.read_raw(value.len()) == value);
}

#[test]
fn wide_requests_keep_their_place_in_a_pipeline() {
    let pairs: String = (0..5000).map(|at| format!("k{at} v{at} ")).collect();
    start("").client().check_pipelined(&format!(
        "GET k7 => nil
        MSET {pairs} => +OK
        EXISTS {pairs} => 5000
        GET {pairs} => -ERR wrong number ...
        NOSUCH {pairs} => -ERR unknown command ...
        GET k7 => 'v7'"
    ));
}
