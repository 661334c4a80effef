//! Starting, stopping, and admitting clients.

use std::process::Command;
use std::time::Duration;

use tidewall_testkit::{Reply, eventually};

use crate::rig::{Site, Talk, show, start};

#[test]
fn sigterm_refuses_what_waits_for_a_load_that_does_not_end() {
    let site = Site::start("", "");
    let _held = site.hold.write();
    let mut client = site.node.client();
    client.send_raw("PING\r\nGET page:held\r\nSET behind 1\r\n");
    eventually("the load begins", || site.origin.running() == 1);
    eventually("signals are watched", || site.node.stderr().contains("is listening"));
    assert_eq!(site.node.stop().code(), Some(0));
    assert_eq!(client.read(), Reply::simple("PONG"));
    for _ in 0..2 {
        assert!(show(&client.read()).starts_with("-ERR the server is shutting down"));
    }
    assert!(client.is_closed());
}

#[test]
fn shutdown_lets_loads_finish_unblocks_clients_and_saves_what_they_wrote_meanwhile() {
    let site = Site::start("", "");
    let held = site.hold.write();
    let [mut loading, mut blocked, mut idle, mut admin] = [(); 4].map(|()| site.node.client());
    loading.send_raw("GET page:held\r\nSET behind 1\r\n");
    blocked.send_raw("BLPOP jobs 0\r\nBLPOP jobs 0\r\n");
    eventually("both wait", || site.origin.running() == 1 && idle.figure("blocked_clients") == 2);
    admin.send(["SHUTDOWN", "SAVE"]);
    assert!(idle.is_closed() && admin.is_closed());
    drop(held);
    assert_eq!([loading.read(), loading.read()], [Reply::bulk("/held"), Reply::ok()]);
    for _ in 0..2 {
        assert_eq!(blocked.read().error_code(), Some("UNBLOCKED"));
    }
    assert!(loading.is_closed() && blocked.is_closed());
    assert_eq!(site.node.wait().code(), Some(0));
    site.node.start_again();
    site.node.client().check("GET behind => '1'");
}

#[test]
fn shutdown_ends_it_cleanly_and_frees_the_port() {
    let node = start("");
    let mut client = node.client();
    client.send(["SHUTDOWN"]);
    assert!(client.is_closed());
    assert_eq!(node.wait().code(), Some(0));
    node.start_again();
    node.client().check("PING => +PONG");
}

#[test]
fn a_taken_port_is_named_with_a_remedy() {
    let node = start("");
    let port = node.port().to_string();
    let second =
        Command::new(env!("CARGO_BIN_EXE_tidewall")).args(["serve", "--port", &port]).output().unwrap();
    let complaint = String::from_utf8_lossy(&second.stderr);
    assert_eq!(second.status.code(), Some(1));
    assert!(complaint.contains(&port) && complaint.contains("--port"), "{complaint}");
}

#[test]
fn only_idle_clients_time_out() {
    let site = Site::start("", "");
    let held = site.hold.write();
    let [mut uploading, mut loading, mut idle] = [(); 3].map(|()| site.node.client());
    loading.send(["GET", "page:held"]);
    uploading.send_raw("*2\r\n$6\r\nEXISTS\r\n$5000\r\n");
    eventually("the load begins", || site.origin.running() == 1);
    idle.check("CONFIG SET timeout 8 => +OK");
    idle.stream().set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    let mut sent = 0;
    eventually("the idle client is closed", || {
        uploading.send_raw("k");
        sent += 1;
        idle.is_closed()
    });
    uploading.send_raw("k".repeat(5000 - sent) + "\r\n");
    drop(held);
    assert_eq!((uploading.read(), loading.read()), (Reply::Int(0), Reply::bulk("/held")));
}

#[test]
fn clients_past_maxclients_are_turned_away() {
    let node = start("");
    let mut first = node.client();
    let mut second = node.client();
    second.check("PING => +PONG");
    eventually("two clients are left", || first.figure("connected_clients") == 2);
    first.check("CONFIG SET maxclients 2 => +OK");
    assert_eq!(show(&node.client().read()), "-ERR max number of clients reached");
    assert_eq!(first.figure("rejected_connections"), 1);
    drop(second);
    eventually("a place is free", || first.figure("connected_clients") == 1);
    node.client().check("PING => +PONG");
}
