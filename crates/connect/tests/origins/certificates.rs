//! Certificates and ciphers as the vendors' manuals and old servers have them.

use std::fs;

use tidewall_connect::{Connector, OriginOptions};
use tidewall_testkit::{Certificates, MariaDb};

use crate::reach::Reached::{Encrypted, Plain};
use crate::reach::*;
use crate::rig::*;

const NOT_TRUSTED: &str = "the server's certificate is refused";

/// Signed by an authority, with no extensions, and with the name only in its subject.
fn version_1(name: &str) -> Certificates {
    Certificates::by_recipe(&[
        "req -new -x509 -nodes -subj /CN=authority -keyout authority.key -out authority.pem",
        &format!("req -new -nodes -subj /CN={name} -keyout server.key -out request"),
        "x509 -req -in request -CA authority.pem -CAkey authority.key -set_serial 1 -out server.pem",
    ])
}

fn self_signed(name: &str) -> Certificates {
    Certificates::by_recipe(&[&format!(
        "req -new -x509 -nodes -subj /CN={name} -keyout server.key -out server.pem"
    )])
}

#[test]
fn mysql_takes_a_version_1_certificate_and_a_cipher_without_ecdhe() {
    let ours = version_1("localhost");
    let db =
        mariadb(&["--tls-version=TLSv1.2", "--ssl-cipher=DHE-RSA-AES256-GCM-SHA384:AES256-SHA"], Some(&ours));
    let authority = format!("ssl-ca={}", ours.authority().display());
    let stranger = Certificates::generate();
    let at =
        |host: &str, options: &str| reach(&db, &format!("mysql://root@{host}:{}/test?{options}", db.port()));
    assert_eq!(at("127.0.0.1", ""), Ok(Encrypted));
    assert_eq!(at("127.0.0.1", &format!("ssl-mode=VERIFY_CA&{authority}")), Ok(Encrypted));
    assert_eq!(at("localhost", &format!("ssl-mode=VERIFY_IDENTITY&{authority}")), Ok(Encrypted));
    assert_refused(at("127.0.0.1", &format!("ssl-mode=VERIFY_IDENTITY&{authority}")), NOT_TRUSTED);
    assert_refused(at("localhost", &format!("ssl-ca={}", stranger.authority().display())), NOT_TRUSTED);
}

/// As with MySQL 5.7 before 5.7.28, whose newest version of TLS is 1.1.
#[test]
fn mysql_goes_without_tls_that_it_cannot_speak_only_if_that_is_allowed() {
    let flags = ["--tls-version=TLSv1.2", "--ssl-cipher=ECDHE-ECDSA-AES128-GCM-SHA256"];
    // The only cipher needs another kind of key.
    let ours = self_signed("localhost");
    let db = mariadb(&flags, Some(&ours));
    assert_eq!(reach(&db, &db.url()), Ok(Plain));
    for options in ["ssl-mode=REQUIRED".into(), format!("ssl-ca={}", ours.authority().display())] {
        assert_refused(reach(&db, &format!("{}?{options}", db.url())), "the TLS handshake failed");
    }
}

#[test]
fn postgres_takes_a_version_1_certificate_and_a_cipher_without_ecdhe() {
    let ours = version_1("localhost");
    let db = postgres(&["ssl_max_protocol_version=TLSv1.2", "ssl_ciphers=AES256-SHA"], Some(&ours), "");
    let verified = format!("sslmode=verify-full&sslrootcert={}", ours.authority().display());
    let at = |host: &str, options: &str| {
        reach(&db, &format!("postgres://app@{host}:{}/postgres?{options}", db.port()))
    };
    assert_eq!(at("127.0.0.1", ""), Ok(Encrypted));
    assert_eq!(at("localhost", &verified), Ok(Encrypted));
    assert_refused(at("127.0.0.1", &verified), NOT_TRUSTED);
    assert_eq!(at("127.0.0.1", "ssl_min_protocol_version=TLSv1.3"), Ok(Plain));
    assert_refused(at("127.0.0.1", "ssl_min_protocol_version=TLSv1.3&sslmode=require"), "handshake failed");

    fs::write(ours.file("index"), "").unwrap();
    fs::write(ours.file("settings"), "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256")
        .unwrap();
    let as_authority = "ca -config settings -cert authority.pem -keyfile authority.key";
    let with_list = format!("{verified}&sslcrl={}", ours.file("revoked.pem").display());
    ours.openssl(&format!("{as_authority} -gencrl -crldays 1 -out revoked.pem"));
    assert_eq!(at("localhost", &with_list), Ok(Encrypted));
    ours.openssl(&format!("{as_authority} -revoke server.pem"));
    ours.openssl(&format!("{as_authority} -gencrl -crldays 1 -out revoked.pem"));
    assert_refused(at("localhost", &with_list), "revoked");
}

#[test]
fn postgres_checks_a_self_signed_certificate_against_itself() {
    let ours = self_signed("127.0.0.1");
    let twin = self_signed("127.0.0.1");
    let db = postgres(&[], Some(&ours), "");
    db.sql("CREATE ROLE bound LOGIN SUPERUSER PASSWORD 'hunter2'");
    let at = |host: &str, mode: &str, by: &Certificates| {
        let options =
            format!("sslmode={mode}&sslrootcert={}&channel_binding=require", by.authority().display());
        reach(&db, &format!("postgres://bound:hunter2@{host}:{}/postgres?{options}", db.port()))
    };
    assert_eq!(at("127.0.0.1", "verify-full", &ours), Ok(Encrypted));
    assert_eq!(at("localhost", "verify-ca", &ours), Ok(Encrypted));
    assert_refused(at("localhost", "verify-full", &ours), NOT_TRUSTED);
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        assert_refused(at("127.0.0.1", mode, &twin), NOT_TRUSTED);
    }
    let unbound =
        format!("postgres://bound:hunter2@127.0.0.1:{}/postgres?channel_binding=require", db.port());
    assert_refused(reach(&db, &format!("{unbound}&sslmode=disable")), "channel binding");
}

#[test]
fn postgres_takes_the_transport_that_the_server_admits() {
    let access =
        "hostssl all plain all reject\nhostnossl all secure all reject\nhost all plain,secure all trust";
    let db = postgres(&[], Some(&Certificates::generate()), access);
    db.sql("CREATE ROLE plain LOGIN SUPERUSER; CREATE ROLE secure LOGIN SUPERUSER");
    let reach_as = |user: &str, mode: &str| reach(&db, &format!("{}?user={user}&sslmode={mode}", db.url()));
    assert_eq!(reach_as("plain", "prefer"), Ok(Plain));
    assert_eq!(reach_as("secure", "allow"), Ok(Encrypted));
    assert_refused(reach_as("plain", "require"), "pg_hba.conf");
    assert_refused(reach_as("secure", "disable"), "pg_hba.conf");
}

#[test]
fn a_clients_key_may_be_encrypted_or_in_an_archive() {
    let ours = Certificates::generate();
    ours.openssl("pkey -in client.key -aes128 -passout pass:hunter2 -out locked.key");
    ours.openssl("pkcs12 -export -in client.pem -inkey client.key -passout pass:hunter2 -out client.p12");
    let mysql = mariadb(&[], Some(&ours));
    mysql.sql("CREATE USER app@localhost REQUIRE X509; GRANT ALL ON *.* TO app@localhost");
    let postgres = postgres(
        &[],
        Some(&ours),
        "hostssl all app all trust clientcert=verify-full\nhostnossl all app all trust",
    );
    for db in [mysql, postgres] {
        let with = |options: &str| {
            let mut options = OriginOptions::new(format!("{}?user=app&sslmode=require&{options}", db.url()));
            options.base_dir = ours.file("");
            options.timeout = PATIENCE;
            reach_with(&db, options)
        };
        assert_eq!(with("sslcert=client.pem&sslkey=locked.key&sslpassword=hunter2"), Ok(Encrypted));
        assert_eq!(with("sslcert=authority.pem&sslidentity=client.p12&sslpassword=hunter2"), Ok(Encrypted));
        assert_refused(with("sslcert=client.pem&sslkey=locked.key"), "locked.key");
        assert_refused(with("sslcert=client.pem&sslkey=server.key"), "not the key");
    }
}

#[test]
fn a_renewed_authority_takes_effect_without_a_reload() {
    let ours = Certificates::generate();
    let theirs = Certificates::generate();
    let server = MariaDb::start_with(&[], Some(&ours));
    let url = format!("{}?ssl-ca={}", server.url(), theirs.authority().display());
    let source = Source::on(&Connector::new(OriginOptions::new(url)).unwrap(), query("k", "SELECT 1 AS v"));
    let error = source.try_get("k", PATIENCE).unwrap_err().to_string();
    assert!(error.contains(NOT_TRUSTED), "{error}");
    fs::copy(ours.authority(), theirs.authority()).unwrap();
    assert_eq!(source.json("k")["v"], 1);
}
