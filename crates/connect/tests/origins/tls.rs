//! Each origin's TLS options. The servers' certificate names `localhost`, and not 127.0.0.1.

use std::env;
use std::process::Command;

use tidewall_connect::Format;
use tidewall_testkit::{Certificates, HttpOrigin, MariaDb, Postgres, Response, free_port};

use crate::reach::mysql_is_encrypted;
use crate::rig::*;

/// The one value of a query, or the error.
fn ask(url: &str, sql: &str) -> Result<String, String> {
    let source = Source::new(url, query("k", sql).format(Format::JsonRows));
    source.try_get("k", PATIENCE).map_err(|error| error.to_string())?;
    Ok(source.json("k")[0]["v"].to_string())
}

#[test]
fn mysql_follows_ssl_mode() {
    let ours = Certificates::generate();
    let theirs = Certificates::generate();
    let server = MariaDb::start_with(&[], Some(&ours));
    server.sql("CREATE USER app@localhost REQUIRE X509; GRANT SELECT ON test.* TO app@localhost");
    let is_encrypted = &mysql_is_encrypted();
    let ask = |who: &str, options: &str| {
        ask(&format!("mysql://{who}:{}/test?{options}", server.port()), is_encrypted).ok()
    };
    let [good, bad] =
        [&ours, &theirs].map(|certificates| format!("ssl-ca={}", certificates.authority().display()));
    let identity =
        format!("ssl-cert={}&ssl-key={}", ours.client_certificate().display(), ours.client_key().display());
    for (who, options, expected) in [
        ("root@127.0.0.1", "", Some("1")),
        ("root@127.0.0.1", "ssl-mode=DISABLED", Some("0")),
        ("root@127.0.0.1", "sslMode=required", Some("1")),
        ("root@127.0.0.1", "require_ssl=true&verify_ca=false", Some("1")),
        ("root@localhost", "require_ssl=true", None),
        ("root@localhost", &format!("ssl-mode=VERIFY_IDENTITY&{good}"), Some("1")),
        ("root@127.0.0.1", &format!("ssl-mode=VERIFY_IDENTITY&{good}"), None),
        ("root@localhost", &format!("ssl-mode=VERIFY_CA&{good}"), Some("1")),
        ("root@127.0.0.1", &format!("ssl-mode=VERIFY_CA&{good}"), Some("1")),
        ("root@localhost", "ssl-mode=VERIFY_CA", None),
        ("root@localhost", &format!("ssl-mode=VERIFY_CA&{bad}"), None),
        ("root@localhost", &bad, None),
        ("app@localhost", &good, None),
        ("app@localhost", &format!("{good}&{identity}"), Some("1")),
    ] {
        assert_eq!(ask(who, options).as_deref(), expected, "{who} {options}");
    }
}

#[test]
fn postgres_follows_sslmode() {
    let ours = Certificates::generate();
    let theirs = Certificates::generate();
    let server = Postgres::start_with(&[], Some(&ours));
    let client = "SELECT CASE WHEN ssl THEN length(coalesce(client_dn, '')) ELSE -1 END AS v
                  FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    let url =
        |host: &str, options: &str| format!("postgres://app@{host}:{}/postgres?{options}", server.port());
    let [good, bad] =
        [&ours, &theirs].map(|certificates| format!("sslrootcert={}", certificates.authority().display()));
    let identity =
        format!("sslcert={}&sslkey={}", ours.client_certificate().display(), ours.client_key().display());
    let plain = Some("-1");
    let anonymous = Some("0");
    let named = Some("7");
    for (host, options, expected) in [
        ("127.0.0.1", "", anonymous),
        ("127.0.0.1", "sslmode=disable", plain),
        ("127.0.0.1", "sslmode=require", anonymous),
        ("127.0.0.1", "sslmode=allow", plain),
        ("127.0.0.1", &bad, None),
        ("127.0.0.1", &format!("sslmode=require&{bad}"), None),
        ("127.0.0.1", &format!("sslmode=verify-ca&{good}"), anonymous),
        ("127.0.0.1", &format!("sslmode=verify-full&{good}"), None),
        ("localhost", &format!("sslmode=verify-full&{good}"), anonymous),
        ("localhost", &format!("sslmode=verify-full&{bad}"), None),
        ("localhost", "sslmode=verify-full", None),
        ("localhost", &format!("sslmode=verify-full&{good}&{identity}"), named),
    ] {
        assert_eq!(ask(&url(host, options), client).ok().as_deref(), expected, "{host} {options}");
    }
    assert!(ask(&url("localhost", "sslrootcert=missing.pem"), client).unwrap_err().contains("missing.pem"));

    let source = Source::new(&url("localhost", "sslmode=require"), query("k:{s}", "SELECT pg_sleep({s})"));
    assert!(source.json("k:0")["pg_sleep"].is_null());
    source.try_get("k:60", ROOMY).unwrap_err();
    assert_eq!(server.running("pg_sleep"), 0);
}

#[test]
fn required_tls_never_falls_back() {
    for (kind, option) in [(Kind::MySql, "ssl-mode=REQUIRED"), (Kind::Postgres, "sslmode=require")] {
        let error = ask(&format!("{}?{option}", Db::shared(kind).url()), "SELECT 1 AS v").unwrap_err();
        assert!(error.contains("cannot connect"), "{error}");
    }
}

/// Runs itself again, because a test cannot safely change its own environment.
#[test]
fn https_takes_authorities_but_no_proxy_from_the_environment() {
    let load = |url: &str| Source::new(url, path("k:{id}", "/{id}")).try_get("k:1", PATIENCE);
    if let Ok(url) = env::var("TRUSTED_ORIGIN") {
        return assert_eq!(load(&url), Ok(found("secret")));
    }
    let certificates = Certificates::generate();
    let origin = HttpOrigin::start_tls(&certificates, |_| Response::ok("secret"));
    assert!(load(&origin.url()).unwrap_err().to_string().contains("certificate"));

    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "tls::https_takes_authorities_but_no_proxy_from_the_environment"])
        .env_clear()
        .env("TRUSTED_ORIGIN", origin.url())
        .env("SSL_CERT_FILE", certificates.authority())
        .env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port()))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(origin.request_count(), 1);
}
