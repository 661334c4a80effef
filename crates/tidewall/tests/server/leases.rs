//! Leases, as an unchanged GET, compute, SET application meets them on pooled and on shared connections.

use std::sync::atomic::{AtomicUsize, Ordering};

use tidewall_testkit::{Node, Reply, eventually};

use crate::rig::{Talk, builder};

fn guarded(settings: &str) -> Node {
    builder().config(format!("[sources.pages]\nkey = 'page:{{name}}'\n{settings}")).start()
}

/// So long that a test would time out rather than see a lapse.
const ENDLESS: &str = "lease = '1h'\njitter = 0";

fn until_waiting(node: &Node, clients: usize) {
    let mut client = node.client();
    eventually("the readers wait", || client.figure("blocked_clients") == clients);
}

#[test]
fn a_crowd_on_its_own_connections_computes_once() {
    let node = guarded(ENDLESS);
    let computed = AtomicUsize::new(0);
    let view = || match node.client().ask("GET page:home") {
        Reply::Nil => {
            computed.fetch_add(1, Ordering::Relaxed);
            until_waiting(&node, 49);
            node.client().check("SET page:home html EX 60 => +OK");
        }
        page => assert_eq!(page, Reply::bulk("html")),
    };
    std::thread::scope(|scope| (0..50).for_each(|_| _ = scope.spawn(view)));
    assert_eq!(computed.into_inner(), 1);
}

#[test]
fn a_long_queue_of_reads_is_answered_in_order() {
    let node = guarded(ENDLESS);
    let mut commands = vec![vec!["GET", "page:a"]; 20_000];
    commands.push(vec!["SET", "page:a", "html"]);
    let replies = node.client().pipeline(commands);
    assert_eq!((&replies[0], &replies[20_000]), (&Reply::Nil, &Reply::ok()));
    assert!(replies[1..20_000].iter().all(|reply| *reply == Reply::bulk("html")));
}
