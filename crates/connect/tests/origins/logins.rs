//! Passwords, and the ways to prove them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use tidewall_connect::{Connector, OriginOptions, Password};
use tidewall_testkit::MariaDb;

use crate::reach::Reached::Plain;
use crate::reach::*;
use crate::rig::*;

const AWKWARD: &str = " a%4f@/#?&密 ";

fn with_password(url: &str, password: Password) -> OriginOptions {
    let mut options = OriginOptions::new(url);
    options.password = Some(password);
    options.timeout = PATIENCE;
    options
}

/// MySQL has no ed25519. Its `sha256_password` is a plugin that is not offered.
#[test]
fn an_account_with_another_plugin_logs_in_or_is_told_why_not() {
    let db = mariadb(&[], None);
    let url = |password: &str| db.url().replace("root", &format!("signer:{password}"));
    if MariaDb::is_mysql() {
        db.sql("CREATE USER signer@localhost IDENTIFIED WITH sha256_password BY 'hunter2'");
        return assert_refused(reach(&db, &url("hunter2")), "sha256_password, which Tidewall does not offer");
    }
    db.sql(
        "INSTALL SONAME 'auth_ed25519';
         CREATE USER signer@localhost IDENTIFIED VIA unix_socket OR ed25519 USING PASSWORD('hunter2');
         GRANT ALL ON *.* TO signer@localhost",
    );
    assert_eq!(reach(&db, &url("hunter2")), Ok(Plain));
    assert_refused(reach(&db, &url("wrong")), "Access denied");
    assert_refused(reach(&db, &url("")), "Access denied");
}

/// A server that greets each client and then sends the packets that `script` gives for the connection's number, each
/// after one from the client.
fn scripted_server(script: impl Fn(usize) -> Vec<Vec<u8>> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mysql://app:hunter2@{}?ssl-mode=DISABLED", listener.local_addr().unwrap());
    let flags = b"\x00\x82\x2d\x02\x00\x08\x00\x15\0\0\0\0\0\0\0\0\0\0";
    let greeting =
        [&b"\x0a8.0.0\0\x01\0\0\0abcdefgh\0"[..], flags, b"ijklmnopqrst\0caching_sha2_password\0"].concat();
    thread::spawn(move || {
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            for (index, packet) in [greeting.clone()].into_iter().chain(script(number)).enumerate() {
                let header = [packet.len() as u8, 0, 0, 2 * index as u8];
                let _ = client.write_all(&[&header, &packet[..]].concat());
                let _ = client.read(&mut [0; 1024]);
            }
        }
    });
    url
}

fn failure_at(url: &str) -> String {
    Source::new(url, query("k", "SELECT 1")).try_get("k", PATIENCE).unwrap_err().to_string()
}

#[test]
fn a_login_that_the_driver_cannot_finish_is_an_error() {
    let switch = |plugin: &str| [b"\xfe", plugin.as_bytes(), b"\0short"].concat();
    for (script, cause) in [
        (vec![switch("dialog")], "dialog, which Tidewall does not offer"),
        (vec![switch("mysql_clear_password")], "enable-cleartext-plugin"),
        (vec![switch("parsec"), [&b"P\0"[..], &[7; 18]].concat()], "cannot finish this login"),
        (vec![vec![1, 4], b"\x01not a key".to_vec()], "cannot finish this login"),
    ] {
        let error = failure_at(&scripted_server(move |_| script.clone()));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_denied_login_is_repeated_once_until_one_succeeds() {
    let url = scripted_server(|number| {
        vec![[b"\xff\x15\x04#28000", format!("denial {number}").as_bytes()].concat()]
    });
    let source = Source::new(&url, query("k", "SELECT 1"));
    for expected in ["denial 1", "denial 2"] {
        let error = source.try_get("k", PATIENCE).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_password_is_taken_literally_and_a_file_as_people_save_it() {
    let mysql = mariadb(&[], None);
    mysql.sql(&format!(
        "CREATE USER owner@localhost IDENTIFIED BY '{AWKWARD}'; GRANT ALL ON *.* TO owner@localhost"
    ));
    let postgres = postgres(&[], None, "");
    postgres.sql(&format!("CREATE ROLE owner LOGIN SUPERUSER PASSWORD '{AWKWARD}'"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    let utf16: Vec<u8> = format!("\u{feff}{AWKWARD}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for db in [mysql, postgres] {
        let url = format!("{}?user=owner&password=replaced", db.url());
        assert_eq!(reach_with(&db, with_password(&url, Password::Text(AWKWARD.into()))), Ok(Plain));
        let with_file = |contents: &[u8]| {
            fs::write(&file, contents).unwrap();
            let mut options = with_password(&url, Password::File("password".into()));
            options.base_dir = folder.path().into();
            reach_with(&db, options)
        };
        for saved in [AWKWARD.into(), format!("\u{feff}{AWKWARD}\r\n \r\n").into_bytes(), utf16.clone()] {
            assert_eq!(with_file(&saved), Ok(Plain));
        }
        assert_refused(with_file(b"one\ntwo\n"), "several lines");
        assert_refused(with_file(b"caf\xe9"), "UTF-8");
        assert_refused(reach_with(&db, with_password(&url, Password::File("nonesuch".into()))), "nonesuch");
    }
}

#[test]
fn postgres_reads_a_private_passfile() {
    let db = postgres(&[], None, "");
    db.sql("CREATE ROLE owner LOGIN SUPERUSER PASSWORD 'a:b'");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("127.0.0.1:{}:*:owner:a\\:b\n", db.port())).unwrap();
    let url = format!("{}?user=owner&passfile={}", db.url(), file.path().display());
    assert_eq!(reach(&db, &url), Ok(Plain));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_refused(reach(&db, &url), "password");
}

#[test]
fn only_a_database_with_a_login_takes_a_password_and_it_never_shows() {
    for url in ["sqlite:shop.db", "https://app@api.test"] {
        let options = with_password(url, Password::Text("hunter2".into()));
        assert!(!format!("{options:?}").contains("hunter2"));
        assert_eq!(Connector::new(options).unwrap_err().setting, "password");
    }
}
