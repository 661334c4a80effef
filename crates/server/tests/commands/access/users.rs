//! Making, listing and becoming users.

use tidewall_testclient::{Reply, Talk};

use super::with_user;
use crate::rig::start;

/// The SHA-256 of `secret`.
const HASH: &str = "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b";

#[test]
fn users_are_described_by_the_rules_that_make_them() {
    let node = start("");
    let (mut admin, _) =
        with_user(&node, "%R~a %W~a %W~b &c +@read +get -GET +config|get -config +xadd (+set ~d)");
    admin.check(&format!(
        "ACL USERS => ['app', 'default']
        ACL LIST => ['user app on sanitize-payload #{HASH} ~a %W~b resetchannels &c -@all +@read -get -config +xadd \
            (~d resetchannels -@all +set)', 'user default on nopass sanitize-payload ~* &* +@all']
        ACL GETUSER app => ['flags', ...'selectors', [['commands', '-@all +set', 'keys', '~d', 'channels', '']]]
        ACL GETUSER who => nil
        CONFIG SET acl-pubsub-default allchannels => +OK
        ACL SETUSER app reset => +OK
        ACL LIST => ['user app off sanitize-payload &* -@all', ..."
    ));
}

#[test]
fn a_bad_rule_changes_nothing() {
    start("").client().check(
        "ACL SETUSER app on what => -ERR Error in ACL SETUSER modifier 'what': Syntax error
        ACL SETUSER app +what => -ERR ... Unknown command or category name in ACL
        ACL SETUSER app +@what => -ERR ... Unknown command or category name in ACL
        ACL SETUSER app +config|what => -ERR ... Unknown command or category name in ACL
        ACL SETUSER app +config|get|a => -ERR ... Allowing first-arg of a subcommand is not supported
        ACL SETUSER app %X~a => -ERR ... Syntax error
        ACL SETUSER app %~a => -ERR ... Syntax error
        ACL SETUSER app é => -ERR ... Syntax error
        ACL SETUSER app ~* ~a => -ERR ... Try 'resetkeys' to start with an empty list of patterns
        ACL SETUSER app &* &a => -ERR ... Try 'resetchannels' to start with an empty list of channels
        ACL SETUSER app #12 => -ERR ... lowercase hexadecimal characters
        ACL SETUSER app <absent => -ERR ... does not exist
        ACL SETUSER app (on) => -ERR Error in ACL SETUSER modifier '(on)': Syntax error
        ACL SETUSER app (+get ~a => -ERR Unmatched parenthesis in acl selector starting at '(+get'.
        ACL SETUSER default off what => -ERR ...
        ACL DELUSER default => -ERR The 'default' user cannot be removed
        ACL LIST => ['user default on nopass sanitize-payload ~* &* +@all']",
    );
}

#[test]
fn a_user_is_entered_by_any_of_its_passwords_while_it_is_on() {
    let node = start("");
    let mut admin = node.client();
    admin.check(&format!("ACL SETUSER app on >one #{HASH} +@all => +OK"));
    let mut app = node.client();
    app.check(
        "AUTH app one => +OK
        HELLO 2 AUTH app secret => ['server', ...
        AUTH app wrong => -WRONGPASS ...
        ACL WHOAMI => 'app'
        AUTH secret => -ERR AUTH <password> called without any password ...",
    );
    assert!(admin.ask("CLIENT LIST").text().contains(" user=app "));
    admin.check("ACL SETUSER app <one => +OK");
    app.check("AUTH app one => -WRONGPASS ...");
    admin.check("ACL SETUSER app off => +OK");
    app.check(
        "AUTH app secret => -WRONGPASS ...\n PING => +PONG\n RESET => +RESET\n ACL WHOAMI => 'default'",
    );
}

#[test]
fn requirepass_is_the_default_users_password() {
    let node = start("--requirepass secret");
    let mut admin = node.client();
    admin.check(&format!(
        "AUTH default secret => +OK
        ACL LIST => ['user default on sanitize-payload #{HASH} ~* &* +@all']
        ACL SETUSER default >other => +OK
        CONFIG SET timeout 100 => +OK"
    ));
    node.client().check("AUTH other => +OK");
    admin.check("ACL SETUSER default nopass off => +OK");
    node.client().check("PING => -NOAUTH ...\n AUTH default any => -WRONGPASS ...");
}

#[test]
fn changes_reach_connected_clients() {
    let node = start("");
    let (mut admin, mut app) = with_user(&node, "+@all ~* &*");
    app.check("GET k => nil");
    admin.check("ACL SETUSER app -get => +OK");
    app.check("GET k => -NOPERM ...");
    admin.check("ACL DELUSER app who => 1");
    assert!(app.is_closed());

    let (_, mut app) = with_user(&node, "+@all");
    app.check("ACL DELUSER app => 1");
    assert!(app.is_closed());
}

#[test]
fn refusals_are_logged_with_repeats_together() {
    let node = start("--acllog-max-len 2");
    let (mut admin, mut app) = with_user(&node, "+get");
    app.check(
        "PING => -NOPERM ...\n GET k => -NOPERM ...\n AUTH who pw => -WRONGPASS ...\n GET k => -NOPERM ...",
    );
    let log = admin.ask("ACL LOG");
    let [key, password] = log.items() else { panic!("{log:?}") };
    let fields = |entry: &Reply| {
        ["reason", "context", "object", "username"].map(|name| entry.field(name).unwrap().text().to_owned())
    };
    assert_eq!(fields(key), ["key", "toplevel", "k", "app"]);
    assert_eq!(fields(password), ["auth", "toplevel", "AUTH", "who"]);
    assert_eq!(["count", "entry-id"].map(|name| key.field(name).unwrap().int()), [2, 1]);
    assert!(key.field("client-info").unwrap().text().contains("cmd=get"));
    admin.check("ACL LOG -1 => []\n ACL LOG RESET => +OK\n ACL LOG => []");
}

#[test]
fn passwords_are_generated_to_length() {
    let node = start("");
    let mut client = node.client();
    let lengths = ["", "5", "4096"].map(|bits| client.ask(&format!("ACL GENPASS {bits}")).text().len());
    assert_eq!(lengths, [64, 2, 1024]);
    assert_ne!(client.ask("ACL GENPASS"), client.ask("ACL GENPASS"));
    client.check("ACL GENPASS 0 => -ERR ...\n ACL GENPASS 4097 => -ERR ...\n ACL SAVE => -ERR ... restart.");
}
