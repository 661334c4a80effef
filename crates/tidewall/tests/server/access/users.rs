//! The ACL file.

use std::fs;

use super::with_user;
use crate::rig::{Talk, builder};

#[test]
fn the_acl_file_is_saved_and_loaded_whole() {
    let node = builder().flags(["--aclfile", "users.acl"]);
    let file = node.folder().join("users.acl");
    fs::write(&file, "\u{feff}# Who may enter\r\nuser old on >pw +ping\r\n").unwrap();
    let node = node.start();
    let (mut admin, mut app) = with_user(&node, "~a %R~* %W~* &c +@all -@admin +select|1 (+get %R~b)");
    let listed = admin.ask("ACL LIST");
    admin.check("ACL SAVE => +OK\n ACL SETUSER extra => +OK\n ACL LOAD => +OK");
    assert_eq!(admin.ask("ACL LIST"), listed);
    app.check("ACL WHOAMI => 'app'");

    let saved = fs::read_to_string(&file).unwrap();
    fs::write(&file, "user new on\n\nuser bad hunter2\n").unwrap();
    let refusal = format!("{:?}", admin.ask("ACL LOAD"));
    assert!(refusal.contains("users.acl:3: Error in rule 1") && !refusal.contains("hunter2"), "{refusal}");
    assert_eq!(admin.ask("ACL LIST"), listed);

    fs::write(&file, "user new on\n").unwrap();
    admin.check("ACL LOAD => +OK\n ACL USERS => ['default', 'new']");
    assert!(app.is_closed());

    fs::write(&file, saved).unwrap();
    node.stop();
    node.start_again();
    assert_eq!(node.client().ask("ACL LIST"), listed);
}
