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
        ("connectionTimeZone=GMT%2B8&forceConnectionTimeZoneToSession=true", "+08:00"),
        ("sessionVariables=sql_mode='';time_zone='-01:00'", "-01:00"),
        ("serverTimezone=UTC", "+05:30"),
    ] {
        assert_eq!(ask(&format!("{}?{options}", db.url()), "@@time_zone"), zone, "{options}");
    }
}

#[test]
fn a_mysql_url_may_be_pasted_from_an_application() {
    let at = format!("127.0.0.1:{}/test", Db::shared(Kind::MySql).mariadb().port());
    for url in [
        format!(
            "jdbc:mysql://{at}?user=root&useUnicode=true&characterEncoding=GBK&useSSL=true&connectTimeout=30000"
        ),
        format!("jdbc:mariadb://{at}?user=root&amp;rewriteBatchedStatements=true&amp;useSsl=false"),
        format!("mysql://root@{at}?connection_limit=5&pool_timeout=2&socket_timeout=3"),
        format!("mysql+pymysql://root@{at}?charset=utf8mb4"),
        format!("mariadb+mariadbconnector://root@{at}"),
    ] {
        assert_eq!(ask(&url, "DATABASE()"), "test", "{url}");
    }
}

#[test]
fn a_postgres_url_may_be_pasted_from_an_application() {
    let db = Db::shared(Kind::Postgres);
    db.sql(r#"CREATE SCHEMA pasted; CREATE SCHEMA "Pasted In""#);
    let at = format!("127.0.0.1:{}/postgres", db.postgres().port());
    for (url, schema) in [
        (format!("postgresql://app@{at}?schema=Pasted%20In&connection_limit=1"), "Pasted In"),
        (format!("jdbc:postgresql://{at}?user=app&currentSchema=Pasted,public&prepareThreshold=0"), "pasted"),
        (format!("postgresql+psycopg://app@{at}?options=-c+search_path%3Dpasted"), "pasted"),
        (
            format!("postgres://app@{at}?client_encoding=auto&gssencmode=disable&sslsni=1&sslcompression=0"),
            "public",
        ),
    ] {
        assert_eq!(ask(&url, "current_schema()::text"), schema, "{url}");
    }
}

#[test]
fn a_schema_is_never_lost_behind_a_pooler() {
    let db = Db::shared(Kind::Pooled);
    let url = |schema| format!("{}?schema={schema}&pgbouncer=true", db.url());
    assert_eq!(ask(&url("public"), "current_schema()::text"), "public");
    let error = Source::new(&url("other"), query("k", "SELECT 1")).try_get("k", PATIENCE).unwrap_err();
    assert!(error.to_string().contains("ALTER ROLE"), "{error}");
}

#[test]
fn sqlite_takes_the_spellings_of_its_own_uris() {
    let db = Db::shared(Kind::Sqlite);
    let items = db.items(1);
    let file = db.file().display().to_string();
    for start in [
        "sqlite:",
        "sqlite://",
        "sqlite:///",
        "sqlite://localhost",
        "sqlite:file:",
        "sqlite:file://",
        "jdbc:sqlite:",
        "sqlite+pysqlite:///",
        "file:",
    ] {
        let source = Source::new(&format!("{start}{file}?mode=ro&cache=shared"), table("k:{id:int}", &items));
        assert_eq!(source.json("k:1")["id"], 1, "{start}");
    }
}
