//! URLs with several hosts, and with an IPv6 address.

use std::net::TcpListener;

use tidewall_connect::OriginOptions;
use tidewall_testkit::{Database, free_port};

use crate::reach::Reached::Plain;
use crate::reach::*;
use crate::rig::*;

fn with_hosts(db: &Database, hosts: &str) -> String {
    db.url().replace(&format!("127.0.0.1:{}", db.port()), hosts)
}

#[test]
fn hosts_that_are_closed_or_silent_are_passed_over() {
    let ipv6 = ["listen_addresses=127.0.0.1,::1"];
    for db in [mariadb(&["--bind-address=::1"], None), postgres(&ipv6, None, "host all app ::1/128 trust")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = listener.local_addr().unwrap();
        let closed = format!("127.0.0.1:{}", free_port());
        let live = format!("[::1]:{}", db.port());
        assert_eq!(reach(&db, &with_hosts(&db, &live)), Ok(Plain));
        assert_eq!(reach(&db, &with_hosts(&db, &format!("{closed},{silent},{live}"))), Ok(Plain));
        assert_refused(
            reach(&db, &with_hosts(&db, &format!("{closed},[::1]:{}", free_port()))),
            "; ::1 port",
        );

        let mut options = OriginOptions::new(with_hosts(&db, &silent.to_string()) + "?connect_timeout=1");
        options.timeout = PATIENCE;
        assert_refused(reach_with(&db, options), "no answer within 1s");
    }
}

#[test]
fn postgres_picks_a_server_by_its_role() {
    let primary = postgres(&[], None, "");
    let standby = primary.start_replica();
    let [on_primary, on_standby] = [&primary, &standby].map(|db| db.port());
    let port_of = |ports: [u16; 2], options: &str| {
        let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
        let url = format!("{}?{options}", with_hosts(&primary, &hosts));
        Source::new(&url, query("k", "SELECT inet_server_port() AS port")).json("k")["port"].clone()
    };
    for options in
        ["target_session_attrs=primary", "target_session_attrs=read-write", "targetServerType=master"]
    {
        assert_eq!(port_of([on_standby, on_primary], options), on_primary, "{options}");
    }
    for role in ["standby", "read-only", "prefer-standby"] {
        assert_eq!(
            port_of([on_primary, on_standby], &format!("target_session_attrs={role}")),
            on_standby,
            "{role}"
        );
    }
    assert_eq!(port_of([free_port(), on_primary], "target_session_attrs=prefer-standby"), on_primary);
}
