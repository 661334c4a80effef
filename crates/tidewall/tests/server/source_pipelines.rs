//! Clients that close their sockets during a load.

use std::net::Shutdown;

use tidewall_testkit::{Reply, eventually};

use crate::rig::Site;

#[test]
fn a_half_closed_client_gets_its_load() {
    let site = Site::start("", "");
    let held = site.hold.write();
    let mut client = site.node.client();
    client.send_raw("GET page:held\r\nPING\r\n");
    eventually("the load begins", || site.origin.running() == 1);
    client.stream().shutdown(Shutdown::Write).unwrap();
    drop(held);
    assert_eq!((client.read(), client.read()), (Reply::bulk("/held"), Reply::simple("PONG")));
    assert!(client.is_closed());
}

#[test]
fn a_load_outlives_the_caller_that_began_it() {
    let site = Site::start("", "");
    let held = site.hold.write();
    let mut first = site.node.client();
    let mut second = site.node.client();
    first.send(["GET", "page:held"]);
    eventually("the load begins", || site.origin.running() == 1);
    drop(first);
    second.send(["GET", "page:held"]);
    drop(held);
    assert_eq!((second.read(), site.origin.request_count()), (Reply::bulk("/held"), 1));
}
