//! What a user's rules allow.

use tidewall_testclient::{Talk, show};

use super::with_user;
use crate::rig::start;

#[test]
fn later_command_rules_win() {
    let node = start("");
    let (_, mut app) =
        with_user(&node, "~* +@all -@dangerous -set +config|get -client +client|setname -select +select|2");
    app.check_pipelined(
        "GET k => nil
        SET k v => -NOPERM User app has no permissions to run the 'set' command
        FLUSHALL => -NOPERM ...
        CONFIG GET databases => ['databases', '16']
        CONFIG SET timeout 1 => -NOPERM ... 'config|set' command
        CLIENT GETNAME => -NOPERM ...
        CLIENT SETNAME me => +OK
        SELECT 2 => +OK
        SELECT 1 => -NOPERM ...
        ACL WHOAMI => 'app'
        ACL SETUSER app +@all => -NOPERM ...",
    );
}

#[test]
fn keys_are_allowed_for_reading_and_writing_apart() {
    let node = start("");
    with_user(&node, "+@all %R~in:* %W~out:* ~own:*").1.check(
        "GET in:1 => nil
        SET in:1 v => -NOPERM No permissions to access a key
        SET out:1 v => +OK
        SET out:1 v GET => -NOPERM ...
        GET out:1 => -NOPERM ...
        STRLEN out:1 => 1
        MGET in:1 own:1 other => -NOPERM ...
        INCR own:1 => 1
        TW.EXPLAIN other => -NOPERM ...
        BF.ADD in:1 item => -NOPERM ...",
    );
}

#[test]
fn options_change_what_a_command_needs() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all %R~in:* %W~out:*");
    app.check(
        "BITFIELD in:1 GET u8 0 => [0]
        BITFIELD in:1 SET u8 0 1 => -NOPERM ...
        SORT in:1 BY nosort STORE out:1 => 0
        SORT in:1 STORE in:2 => -NOPERM ...
        SORT in:1 BY secret:* => -ERR BY option of SORT denied due to insufficient ACL permissions.
        SORT_RO in:1 GET secret:* => -ERR GET option of SORT denied ...",
    );
    admin.check("ACL SETUSER app %R~* => +OK");
    app.check("SORT in:1 BY secret:* GET secret:* => []");
}

#[test]
fn one_selector_must_allow_the_whole_request() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+mget ~a (+mget ~b ~c) ( +set ~a )");
    app.check("MGET b c => [nil, nil]\n MGET a b => -NOPERM ...\n SET a v => +OK\n SET b v => -NOPERM ...");
    admin.check(
        "ACL DRYRUN app MGET b c d => 'User app has no permissions to access the 'd' key'
        ACL DRYRUN app DEL a => 'User app has no permissions to run the 'del' command'
        ACL DRYRUN app MGET a => +OK
        ACL DRYRUN app MGET => -ERR wrong number of arguments for 'mget' command
        ACL DRYRUN app what => -ERR Command 'what' not found
        ACL DRYRUN who GET a => -ERR User 'who' not found
        ACL SETUSER app clearselectors => +OK",
    );
    app.check("MGET b => -NOPERM ...");
}

#[test]
fn a_subscriber_is_closed_when_it_loses_a_channel() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all &news:* &chat");
    app.check(
        "PUBLISH news:1 m => 0
        SPUBLISH other m => -NOPERM No permissions to access a channel
        SUBSCRIBE chat other => -NOPERM ...
        PSUBSCRIBE news:1* => -NOPERM ...
        PSUBSCRIBE news:* => ['psubscribe', 'news:*', 1]",
    );
    admin.check("ACL SETUSER app resetchannels &news:* => +OK\n PUBLISH news:1 m => 1");
    assert_eq!(show(&app.read()), "['pmessage', 'news:*', 'news:1', 'm']");
    admin.check("ACL SETUSER app resetchannels &chat => +OK");
    assert!(app.is_closed());
}

#[test]
fn transactions_are_checked_when_queued_and_when_run() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all ~a ~b");
    app.check("MULTI => +OK\n SET a 1 => +QUEUED\n SET c 1 => -NOPERM ...\n EXEC => -EXECABORT ...");
    app.check("MULTI => +OK\n INCR a => +QUEUED\n INCR b => +QUEUED");
    admin.check("ACL SETUSER app resetkeys ~a => +OK");
    app.check("EXEC => [1, -NOPERM ACLs rules changed ... no permission to touch the specified keys]");
    admin.check(
        "GET b => nil\n ACL LOG 1 => [['count', 1, 'reason', 'key', 'context', 'multi', 'object', 'b', ...",
    );
}

#[test]
fn scripts_have_their_callers_permissions() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all -del ~a");
    app.check(
        "EVAL return(redis.call('incr','a')) 0 => 1
        EVAL return(1) 1 b => -NOPERM ...
        EVAL return(redis.call('incr','b')) 0 => -ERR ACL failure in script: No permissions to access a key...
        EVAL return(redis.call('del','a')) 0 => -ERR ACL failure in script: User app has no permissions ...",
    );
    admin.check(
        "MGET a b => ['1', nil]\n ACL LOG 1 => [['count', 1, 'reason', 'command', 'context', 'lua', ...",
    );
}
