//! MULTI and WATCH over both kinds of key.

use tidewall_testkit::{Reply, Response, eventually};

use crate::fleet::standalone;
use crate::rig::Talk;

#[test]
fn a_transaction_may_have_both_kinds_of_key() {
    let (_redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    b.check("GET page:1 => '/1'");
    fleet.origin.respond(|_| Response::ok("new"));
    a.check_pipelined(
        "MULTI => +OK
        DEL page:1 => +QUEUED
        INCR n => +QUEUED
        MGET n page:2 => +QUEUED
        LPOP n => +QUEUED
        SELECT 1 => +QUEUED
        INCR n => +QUEUED
        PING => +QUEUED
        EXEC => [0, 1, ['1', 'new'], -WRONGTYPE..., +OK, 1, +PONG]
        INCR n => 2
        SELECT 0 => +OK
        GET n => '1'",
    );
    eventually("the other node loads again", || b.ask("GET page:1") == Reply::bulk("new"));
}

#[test]
fn a_watched_shared_key_decides_for_both_halves() {
    let (_redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    let attempt =
        "MULTI => +OK\nSET page:1 mine => +QUEUED\nGET page:2 => +QUEUED\nINCR n => +QUEUED\nEXEC => ";
    a.check("WATCH stock page:3 => +OK");
    b.check("SET stock 1 => +OK");
    a.check_pipelined(&format!("{attempt}nil\nGET page:1 => '/1'\nEXISTS n => 0"));
    a.check_pipelined(&format!("WATCH stock => +OK\n{attempt}[+OK, '/2', 1]\nGET page:1 => 'mine'"));
    a.check("WATCH stock => +OK\nUNWATCH => +OK");
    b.check("SET stock 2 => +OK");
    a.check_pipelined("MULTI => +OK\nINCR n => +QUEUED\nEXEC => [2]");
}

#[test]
fn a_watched_source_key_decides_too() {
    let (_redis, fleet) = standalone(1);
    let [mut a, mut b] = fleet.clients();
    a.check("GET page:1 => '/1'\nWATCH page:1 other => +OK");
    b.check("DEL page:1 => 1");
    a.check("MULTI => +OK\nINCR n => +QUEUED\nEXEC => nil\nEXISTS n => 0");
    b.check("SET other 1 => +OK");
    a.check("MULTI => +OK\nINCR n => +QUEUED\nEXEC => [1]");
}

#[test]
fn a_command_that_cannot_be_forwarded_spoils_its_transaction() {
    let (_redis, fleet) = standalone(1);
    for refused in ["GET tw:x", "RENAME a page:1", "SUBSCRIBE news"] {
        fleet.nodes[0].client().check(&format!(
            "MULTI => +OK\nINCR n => +QUEUED\n{refused} => -ERR...\nEXEC => -EXECABORT...\nEXISTS n => 0"
        ));
    }
}

#[test]
fn a_transaction_whose_source_reads_do_not_fit_runs_neither_half() {
    let (_redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    fleet.origin.respond(|_| Response::ok("x".repeat(100_000)));
    client.check("CONFIG SET maxmemory 16mb => +OK");
    let keys: Vec<_> = (0..300).map(|id| format!("page:{id}")).collect();
    for first in ["UNWATCH", "WATCH n"] {
        client.check_pipelined(&format!(
            "{first} => +OK
            MULTI => +OK
            INCR n => +QUEUED
            MGET {} => +QUEUED
            EXEC => -EXECABORT...
            EXISTS n => 0",
            keys.join(" ")
        ));
    }
}
