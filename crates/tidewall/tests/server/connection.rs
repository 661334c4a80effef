//! Commands that close a socket.

use tidewall_testkit::{Reply, eventually};

use crate::rig::{Talk, start};

#[test]
fn clients_are_listed_and_killed() {
    let node = start("");
    let mut admin = node.client();
    let mut other = node.client();
    other.check("CLIENT SETNAME other => +OK\n CLIENT SETINFO LIB-VER 1.2 => +OK\n SELECT 2 => +OK");
    let id = other.ask("CLIENT ID").int();
    let listed = admin.ask(&format!("CLIENT LIST ID {id}"));
    for field in ["name=other", "db=2", "lib-ver=1.2", "cmd=client|id"] {
        assert!(listed.text().split_whitespace().any(|at| at == field), "{listed:?} lacks {field}");
    }
    admin.check(&format!("CLIENT KILL ID {id} => 1"));
    assert!(other.is_closed());
    eventually("one client is left", || admin.figure("connected_clients") == 1);
    admin.check("CLIENT KILL TYPE normal => 0\n CLIENT KILL TYPE normal SKIPME no => 1");
    assert!(admin.is_closed());
}

#[test]
fn quit_ends_a_pipeline() {
    let node = start("");
    let mut client = node.client();
    client.send_raw("QUIT\r\nSET k v\r\n");
    assert_eq!(client.read(), Reply::ok());
    assert!(client.is_closed());
    node.client().check("GET k => nil");
}
