//! HTTP connections that the service closes just as they are used again.

use std::cell::Cell;
use std::sync::{Arc, Barrier};

use tidewall_testkit::{HttpOrigin, Response};

use crate::rig::*;

const CONNECTIONS: usize = 8;

thread_local!(static HAS_ANSWERED: Cell<bool> = const { Cell::new(false) });

fn load_together(source: &Source) {
    let loads: Vec<_> = (0..CONNECTIONS).map(|id| source.begin(&[format!("k:{id}")], PATIENCE)).collect();
    for load in loads {
        assert_eq!(RUNTIME.block_on(load).unwrap(), Ok(vec![found("v")]));
    }
}

#[test]
fn no_read_fails_however_many_connections_were_closed() {
    for farewell in ["", "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"] {
        let all_open = Arc::new(Barrier::new(CONNECTIONS));
        // The origin has a thread for each connection.
        let origin = HttpOrigin::start(move |_| {
            if HAS_ANSWERED.replace(true) {
                return Response::raw(farewell);
            }
            all_open.wait();
            Response::ok("v")
        });
        let source = Source::on(&connector(&origin.url(), CONNECTIONS), path("k:{id}", "/{id}"));
        for _ in 0..4 {
            load_together(&source);
        }
        assert!(origin.request_count() > 4 * CONNECTIONS, "no connection was reused");
    }
}

#[test]
fn a_service_that_hangs_up_on_everything_is_not_asked_twice_for_long() {
    let origin = HttpOrigin::start(|_| Response::ok("v"));
    let source = Source::on(&connector(&origin.url(), 1), path("k:{id}", "/{id}"));
    source.load(&["k:1"; 20]);
    origin.respond(|_| Response::raw(""));
    for _ in 0..20 {
        source.try_get("k:1", PATIENCE).unwrap_err();
    }
    assert_eq!(origin.request_count(), 42);
}
