//! Who gets in, by which socket, and what they may do.

mod listeners;
mod permissions;
mod redis_conf;
mod rewrite;
mod users;

use tidewall_testkit::{Client, Node};

use crate::rig::Talk;

/// Makes the user `app` with these rules, and gives an administrator's connection and one of that user.
fn with_user(node: &Node, rules: &str) -> (Client, Client) {
    let mut admin = node.client();
    let mut app = node.client();
    admin.check(&format!("ACL SETUSER app reset on >secret {rules} => +OK"));
    app.check("AUTH app secret => +OK");
    (admin, app)
}
