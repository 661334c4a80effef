//! CLIENT TRACKING on keys that have a source.

use tidewall_testclient::pushes::{exchange, invalidation, resp3};
use tidewall_testkit::{Engine, eventually};

use crate::rig::{Talk, builder, show};

#[test]
fn a_change_in_the_database_reaches_a_near_cache() {
    let database = Engine::MariaDb.start_with_change_log();
    database.sql("CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'Ada')");
    let config = format!(
        "[origins.shop]\nurl = '{}'\nfollow-changes = true\ntimeout = '20s'\n\
         [sources.user]\nkey = 'user:{{id}}'\norigin = 'shop'\ntable = 'users'\ncolumns = ['name']\n\
         format = 'value'\nttl = '1h'\nnull-ttl = '1h'\nbloom = true",
        database.url()
    );
    let node = builder().config(config).start();
    let mut client = resp3(node.client());
    eventually("the stream is up", || client.figure("shield_ready") == 1);
    assert_eq!(exchange(&mut client, "CLIENT TRACKING ON; MGET user:1 user:2"), ["+OK", "['Ada', nil]"]);
    database.sql("UPDATE users SET name = 'Grace'; INSERT INTO users VALUES (2, 'Edsger')");
    assert_eq!([client.read(), client.read()].each_ref().map(show), ["user:1", "user:2"].map(invalidation));
    assert_eq!(exchange(&mut client, "MGET user:1 user:2")[0], "['Grace', 'Edsger']");
}
