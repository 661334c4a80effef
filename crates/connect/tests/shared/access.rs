//! Passwords, permissions and TLS.

use tidewall_connect::redis::Deployment;
use tidewall_shield::SharedTier;
use tidewall_testkit::{Certificates, Redis, Sentinel};

use crate::rig::*;

async fn works(url: &str) {
    let tier = tier(url);
    tier.check().await.unwrap();
    let mut subscription = tier.subscribe().await.unwrap();
    let value = "x".repeat(300_000);
    store(&tier, "key", 1, record(&value, HOUR)).await;
    assert_eq!(text(&tier, "key", 1).await, Some(value));
    tier.publish("news".into()).await.unwrap();
    assert_eq!(subscription.next().await.unwrap(), "news");
}

async fn fails(url: &str, cause: &str) {
    let message = tier(url).check().await.unwrap_err().to_string();
    assert!(message.contains(cause) && !message.contains("hunter"), "{message}");
}

#[tokio::test]
async fn passwords_and_users() {
    let redis = Redis::start_with(&["--requirepass", "hunter2@/:?"]);
    let with = |login: &str| format!("redis://{login}127.0.0.1:{}", redis.port());
    works(&with(":hunter2@/:%3F@")).await;
    fails(&with(""), "wants a password").await;
    fails(&with(":hunter3@"), "password is wrong").await;

    redis.run("ACL SETUSER app on >hunter4 ~tw:* &tw:* +@all -@dangerous");
    fails(&with("app:hunter4@"), "+info").await;
    let blind = tier(&with("app:hunter4@"));
    store(&blind, "unmeasured", 1, record(&"x".repeat(100), HOUR)).await;
    assert_eq!(text(&blind, "unmeasured", 1).await, None);
    redis.run("ACL SETUSER app +info");
    works(&with("app:hunter4@")).await;
    redis.run("ACL SETUSER app resetchannels");
    fails(&with("app:hunter4@"), "&tw:*").await;
    redis.run("ACL SETUSER app allchannels -@scripting");
    fails(&with("app:hunter4@"), "NOPERM").await;
}

#[tokio::test]
async fn a_server_that_takes_no_password_does_not_get_it_quoted() {
    for (flags, cause) in [(&[][..], "has none"), (&["--rename-command", "AUTH", "OTHER"], "refused AUTH")] {
        let redis = Redis::start_with(flags);
        fails(&format!("redis://:hunter2@127.0.0.1:{}", redis.port()), cause).await;
    }
}

#[tokio::test]
async fn sentinels_have_their_own_password_and_name() {
    let group = Sentinel::start_with_passwords("hunter2", "hunter3");
    fails(&group.url().replace("hunter3", "hunter2"), "password is wrong").await;
    fails(&group.url().replace("/main", "/other"), "No such master").await;
    fails(group.url().split('?').next().unwrap(), "NOAUTH").await;
}

#[tokio::test]
async fn tls_verifies_both_ends() {
    let certificates = Certificates::generate();
    let redis = Redis::start_with_tls(&certificates, &["--requirepass", "hunter2"]);
    let at = |host: &str, options: &str| format!("rediss://:hunter2@{host}:{}?{options}", redis.tls_port());
    let authority = format!("ca-file={}", certificates.authority().display());
    let certificate = certificates.client_certificate();
    let key = certificates.client_key();
    let all = format!("{authority}&cert-file={}&key-file={}", certificate.display(), key.display());

    works(&at("localhost", &all)).await;
    works(&at("127.0.0.1", &format!("{all}&tls-name=localhost"))).await;
    fails(&at("127.0.0.1", &all), "not valid for name").await;
    fails(&at("localhost", ""), "UnknownIssuer").await;
    fails(&at("localhost", &authority), "localhost").await;
    fails(&at("localhost", "").replace("rediss", "redis"), "localhost").await;
    redis.run("CONFIG SET tls-auth-clients no");
    works(&at("localhost", &authority)).await;

    let folder = certificate.parent().unwrap();
    assert!(Deployment::new("rediss://cache?ca-file=authority.pem", folder).is_ok());
    for options in ["ca-file=missing.pem", "ca-file=client.key", "cert-file=client.pem"] {
        let refused = Deployment::new(&format!("rediss://cache?{options}"), folder).unwrap_err();
        assert!(refused.problem.contains(&options[..options.find('=').unwrap()]), "{refused}");
    }
}
