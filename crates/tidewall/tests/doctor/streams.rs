use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use tidewall_testkit::{Database, Engine, Node};

use crate::rig::{assert_healthy, server, until_found};

fn items(engine: Engine) -> Database {
    let database = engine.start_with_change_log();
    database.sql("CREATE TABLE items (id INT PRIMARY KEY, name TEXT); INSERT INTO items VALUES (1, 'one')");
    database
}

fn following(database: &Database, changes_port: u16) -> Node {
    let config = format!(
        "[origins.shop]\nurl = '{}'\nchanges-url = '{}'\nfollow-changes = true\ntimeout = '20s'
         [sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['name']",
        database.url(),
        database.url_through(changes_port)
    );
    server().config(config).start()
}

/// A way to `port` on which each connection's answers come at no more than 100 KB a second.
fn slow_link(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near_port = listener.local_addr().unwrap().port();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let mut near = listener.accept()?.0;
            let mut far = TcpStream::connect(("127.0.0.1", port))?;
            let mut from = near.try_clone()?;
            let mut to = far.try_clone()?;
            thread::spawn(move || io::copy(&mut from, &mut to));
            thread::spawn(move || {
                let mut bytes = [0; 1000];
                while let Ok(len @ 1..) = far.read(&mut bytes)
                    && near.write_all(&bytes[..len]).is_ok()
                {
                    thread::sleep(Duration::from_millis(10));
                }
            });
        }
    });
    near_port
}

#[test]
fn a_stream_is_healthy_until_it_is_lost() {
    let database = items(Engine::Postgres);
    let node = following(&database, database.port());
    assert_healthy(&node, 4, || _ = database.sql("UPDATE items SET name = 'new'"));
    database.stop();
    let finding = until_found(&node, "stream-lost", &[], || ());
    assert!(finding["origin"] == "shop" && finding["cause"].as_str().is_some_and(|cause| !cause.is_empty()));
}

#[test]
fn a_stream_that_falls_behind_is_reported() {
    let database = items(Engine::MariaDb);
    let node = following(&database, slow_link(database.port()));
    database.sql("INSERT INTO items SELECT seq, REPEAT('n', 1000) FROM seq_2_to_3000");
    assert_eq!(until_found(&node, "stream-lag", &["behind"], || ())["origin"], "shop");
}
