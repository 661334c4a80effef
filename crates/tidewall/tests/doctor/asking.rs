use std::process::Command;

use tidewall_testkit::{Certificates, Redis, Reply, free_port};

use crate::rig::{doctor, doctor_at, printed, server};

const WELL: &str = "Nothing is wrong.\n";

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]), "{error}");
    assert!(error.contains(words) && !error.contains("hunter"), "{error}");
}

#[test]
fn it_logs_in_with_flags_or_the_environment_and_needs_an_administrator() {
    let node = server().flags(["--requirepass", "hunter2"]).start();
    let mut client = node.client();
    client.call(["AUTH", "hunter2"]);
    assert_eq!(client.call("ACL SETUSER app on >hunter3 ~* +@all -@admin".split(' ')), Reply::ok());
    assert_eq!(client.call("ACL SETUSER nurse on >hunter4 +tw.doctor".split(' ')), Reply::ok());
    let doctor = || doctor_at(node.port());
    assert_refused(&mut doctor(), "set TIDEWALL_PASSWORD");
    assert_refused(doctor().args(["--password", "hunter9"]), "refused the user or the password");
    assert_refused(doctor().args(["--user", "app", "--password", "hunter3"]), "+tw.doctor");
    assert_eq!(printed(doctor().args(["--password", "hunter2"]).env("TIDEWALL_PASSWORD", "hunter9")), WELL);
    assert_eq!(printed(doctor().env("REDISCLI_AUTH", "hunter2")), WELL);
    assert_eq!(printed(doctor().env("TIDEWALL_USER", "nurse").env("TIDEWALL_PASSWORD", "hunter4")), WELL);
}

#[test]
fn it_connects_over_tls_and_a_unix_socket() {
    let tls = Certificates::generate();
    let tls_port = free_port();
    let builder = server();
    let socket = builder.folder().join("tidewall.sock");
    let authority = tls.authority();
    let file = |name| authority.with_file_name(name).display().to_string();
    let _node = builder
        .flags(["--unixsocket", socket.to_str().unwrap(), "--tls-port", &tls_port.to_string()])
        .flags(["--tls-cert-file", &file("server.pem"), "--tls-key-file", &file("server.key")])
        .flags(["--tls-ca-cert-file", &file("authority.pem")])
        .start();
    assert_eq!(printed(doctor().arg("--socket").arg(&socket)), WELL);
    let secure = || {
        let mut command = doctor_at(tls_port);
        command.args([
            "--host",
            "localhost",
            "--tls",
            "--cert",
            &file("client.pem"),
            "--key",
            &file("client.key"),
        ]);
        command
    };
    assert_eq!(printed(secure().arg("--cacert").arg(&authority)), WELL);
    assert_refused(&mut secure(), "certificate");
    assert_refused(secure().args(["--cacert", &file("missing.pem")]), "cannot read");
    assert_refused(&mut doctor_at(tls_port), "--tls");
}

#[test]
fn it_says_when_the_server_is_gone_or_is_not_tidewall() {
    let node = server().start();
    node.stop();
    assert_refused(&mut doctor_at(node.port()), &format!("cannot ask 127.0.0.1:{}", node.port()));
    let redis = Redis::start();
    assert_refused(&mut doctor_at(redis.port()), "not a Tidewall server");
}

#[test]
fn a_transaction_may_ask_while_it_owns_the_store() {
    let node = server().start();
    let replies = node.client().pipeline([["MULTI"], ["DBSIZE"], ["TW.DOCTOR"], ["EXEC"]]);
    assert!(replies[3].items()[1].text().contains("\"findings\":[]"), "{replies:?}");
}
