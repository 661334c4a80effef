//! Users, and what they may do.

mod permissions;
mod users;
mod waits;

use tidewall_testclient::Talk;

use crate::rig::{Client, Node};

/// Makes the user `app` with these rules, and gives an administrator's connection and one of that user.
fn with_user(node: &Node, rules: &str) -> (Client, Client) {
    let mut admin = node.client();
    let mut app = node.client();
    admin.check(&format!("ACL SETUSER app reset on >secret {rules} => +OK"));
    app.check("AUTH app secret => +OK");
    (admin, app)
}
