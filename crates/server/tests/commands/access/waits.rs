//! Rules hold for work that is done ahead of a command, or long after it came.

use tidewall_testclient::{Talk, show};

use super::with_user;
use crate::rig::{Site, start};

#[test]
fn a_pipeline_loads_no_key_that_it_may_not_read() {
    let site = Site::start();
    let (_admin, mut app) = with_user(&site.node, "+get ~page:public*");
    app.check_pipelined(
        "GET page:public1 => '/public1'
        GET page:secret => -NOPERM ...
        MGET page:public2 => -NOPERM ...
        GET page:public3 => '/public3'",
    );
    assert_eq!(site.origin.requests(), ["public1", "public3"]);
}

#[test]
fn a_transaction_loads_no_key_that_was_forbidden_after_it_was_queued() {
    let site = Site::start();
    let (mut admin, mut app) = with_user(&site.node, "+@all ~*");
    app.check("MULTI => +OK\nGET page:secret => +QUEUED");
    admin.check("ACL SETUSER app resetkeys => +OK");
    app.check("EXEC => [-NOPERM ...]");
    assert_eq!(site.origin.request_count(), 0);
}

#[test]
fn a_blocked_command_is_checked_again_when_its_key_is_filled() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all ~jobs");
    app.send(["BLPOP", "jobs", "0"]);
    assert_eq!(admin.figure("blocked_clients"), 1, "it is blocked");
    admin.check("ACL SETUSER app resetkeys => +OK\nRPUSH jobs a => 1");
    assert_eq!(show(&app.read()), "-NOPERM No permissions to access a key");
    admin.check("LLEN jobs => 1");
}
