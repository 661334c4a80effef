//! A URL leads where the vendor's client would go, with the same session.

use tidewall_testkit::free_port;

use crate::rig::*;

fn ask(url: &str, expression: &str) -> String {
    let sql = format!("SELECT {expression} AS answer WHERE {{one}} = 1");
    let row = Source::new(url, query("k:{one:int}", &sql)).json("k:1");
    row["answer"].as_str().unwrap().to_owned()
}

#[test]
fn postgres_options_replace_the_parts_before_them() {
    let db = Db::shared(Kind::Postgres);
    let port = db.postgres().port();
    let closed = free_port();
    let session = "concat_ws(' ', inet_server_port(), current_user, current_database())";
    for rest in [
        format!("app@127.0.0.1:{closed}/postgres?port={port}"),
        format!("app@127.0.0.1/postgres?port={closed}&port={port}"),
        format!("app@%2Fnonexistent:{port}/postgres?host=127.0.0.1"),
        format!("app@:{port}/postgres?hostaddr=127.0.0.1"),
        format!("other@127.0.0.1:{port}/other?user=app&dbname=postgres"),
        format!("/postgres?host=/nonexistent,127.0.0.1,127.0.0.1&port={port},{closed},{port}&user=app"),
        format!("app@%2Fnonexistent,127.0.0.1/postgres?port={port}&keepalives_count=3&tcp_user_timeout=9000"),
    ] {
        assert_eq!(ask(&format!("postgresql://{rest}"), session), format!("{port} app postgres"), "{rest}");
    }
    let elsewhere =
        Source::new(&format!("{}?port={closed}", db.url()), query("k:{n:int}", "SELECT {n}::int"));
    elsewhere.try_get("k:1", SHORT).unwrap_err();
}

#[test]
fn postgres_options_reach_the_session() {
    let db = Db::shared(Kind::Postgres);
    let url = format!("{}?options=-c%20TimeZone%3DAsia/Tokyo&application_name=it%27s+a%5C", db.url());
    let settings = "current_setting('TimeZone') || ' ' || current_setting('application_name')";
    assert_eq!(ask(&url, settings), r"Asia/Tokyo it's+a\");
}

#[test]
fn mysql_is_reached_through_a_socket_however_it_is_spelled() {
    let db = Db::shared(Kind::MySql);
    let socket = db.mariadb().sql("SELECT @@socket")[0][0].clone();
    let closed = free_port();
    for rest in [
        format!("127.0.0.1:{closed}/test?socket={socket}"),
        format!("127.0.0.1:{closed}/test?socket=({socket})"),
        format!("/test?unix_socket={socket}"),
        format!("({socket})/test"),
        format!("{}/test", socket.replace('/', "%2F")),
        format!("/{}/test", socket[1..].replace('/', "%2F")),
    ] {
        assert_eq!(ask(&format!("mysql://root@{rest}"), "DATABASE()"), "test", "{rest}");
    }
}

#[test]
fn a_mysql_url_sets_the_time_zone() {
    let db = Db::shared(Kind::MySql);
    for (options, zone) in [
        ("timezone=+08:00", "+08:00"),
        ("time_zone=%27%2B05%3A30%27", "+05:30"),
        ("time-zone=UTC", "+00:00"),
        ("init-command=SET%20time_zone%3D'-03:00'", "-03:00"),
        ("connectionTimeZone=%2B02:00&forceConnectionTimeZoneToSession=true", "+02:00"),
        ("serverTimezone=UTC", "+05:30"),
    ] {
        assert_eq!(ask(&format!("{}?{options}", db.url()), "@@time_zone"), zone, "{options}");
    }
}

#[test]
fn sqlite_takes_the_spellings_of_its_own_uris() {
    let db = Db::shared(Kind::Sqlite);
    let items = db.items(1);
    let file = db.file().display().to_string();
    for start in
        ["sqlite:", "sqlite://", "sqlite:///", "sqlite://localhost", "sqlite:file:", "sqlite:file://"]
    {
        let source = Source::new(&format!("{start}{file}?mode=ro&cache=shared"), table("k:{id:int}", &items));
        assert_eq!(source.json("k:1")["id"], 1, "{start}");
    }
}
