//! The dashboard in headless Chromium.

use std::process::Command;

use tidewall_testkit::{Reply, eventually};

use crate::rig::{ORIGIN_PASSWORD, Site, VALUE, origin, sources};

const HOSTILE_KEY: &str = r#""><img src=x onerror=alert(1)>:</code><script>x()</script>"#;

/// The document after its script has run for a few seconds. Anything on the console is a failure.
fn document(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let output = Command::new("timeout")
        .args(["120", "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args([
            "--enable-logging=stderr",
            "--window-size=700,900",
            "--virtual-time-budget=2500",
            "--dump-dom",
            url,
        ])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "chromium failed; scripts/install-packages installs it\n{log}");
    assert!(!log.contains(":CONSOLE"), "{log}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_page_is_live_behind_a_password_and_shows_keys_as_text_and_no_value() {
    let origin = origin();
    let site = Site::start(&sources(&origin));
    let mut client = site.node.client();
    (0..50).for_each(|_| assert_eq!(client.call(["GET", "item:1"]), Reply::bulk(VALUE)));
    client.call(["SET", HOSTILE_KEY, &VALUE.repeat(200_000)]);
    eventually("the big key is noticed", || site.get("/").body.contains("onerror"));
    client.call(["CONFIG", "SET", "requirepass", "open-sesame"]);

    let page = document(&format!("http://default:open-sesame@127.0.0.1:{}/", site.http_port));
    assert!(page.contains(r#"role="status">Live<"#), "{page}");
    assert!(page.contains(r#"<strong id="saved">49</strong>"#), "{page}");
    assert!(["source-item", "source-page", "origin-main"].iter().all(|id| page.contains(id)), "{page}");
    assert!(
        page.contains("<polygon") && !page.contains(r#"<svg width="400""#),
        "charts fit the window: {page}"
    );

    assert!(page.contains("&lt;img src=x onerror=alert(1)&gt;"), "{page}");
    assert!(!page.contains(r#"<img src="x""#) && page.matches("<script").count() == 1, "{page}");
    assert!([VALUE, ORIGIN_PASSWORD, "open-sesame"].iter().all(|secret| !page.contains(secret)), "{page}");
}

#[test]
fn a_finding_is_shown_with_its_remedy_and_counted() {
    let site = Site::start("");
    let mut client = site.node.client();
    let value = "v".repeat(1 << 20);
    let mut next = 0..150;
    eventually("the doctor has begun to watch", || site.get("/").body.contains("<polygon"));
    eventually("the spike is found", || {
        next.by_ref().take(50).for_each(|id| _ = client.call(["SET", &format!("<b>export:{id}"), &value]));
        site.metric(r#"findings{kind="memory-spike"}"#) >= Some(1.0)
    });
    let page = document(&format!("http://127.0.0.1:{}/?span=hour", site.http_port));
    assert!(["memory spike", "Remedy", "&lt;b&gt;export:"].iter().all(|text| page.contains(text)), "{page}");
    assert!(!page.contains("<b>"), "{page}");
}
