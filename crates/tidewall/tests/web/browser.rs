//! The dashboard in headless Chromium.

use serde_json::{Value, json};
use tidewall_testkit::{Reply, eventually};

use crate::chromium::{NARROW, WIDE, Window};
use crate::rig::{ORIGIN_PASSWORD, Site, VALUE, origin, sources};

const HOSTILE_KEY: &str = r#""><img src=x onerror=alert(1)>:</code><script>x()</script>"#;

/// The live document. Anything on the console is a failure.
fn document(window: &Window) -> String {
    assert_eq!(window.console(), Vec::<Value>::new());
    window.html()
}

#[test]
fn the_page_is_live_behind_a_password_and_shows_keys_as_text_and_no_value() {
    let origin = origin();
    let site = Site::start(&sources(&origin));
    let mut client = site.node.client();
    (0..50).for_each(|_| assert_eq!(client.call(["GET", "item:1"]), Reply::bulk(VALUE)));
    client.call(["SET", HOSTILE_KEY, &VALUE.repeat(200_000)]);
    eventually("the big key is noticed", || site.get("/").body.contains("onerror=alert(1)"));
    client.call(["CONFIG", "SET", "requirepass", "open-sesame"]);

    let page = document(&Window::open(&format!("http://default:open-sesame@127.0.0.1:{}/", site.http_port)));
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
    let page = document(&site.open("?span=hour"));
    assert!(["memory spike", "Remedy", "&lt;b&gt;export:"].iter().all(|text| page.contains(text)), "{page}");
    assert!(!page.contains("<b>"), "{page}");
}

#[test]
fn a_key_with_backticks_is_named_as_it_is() {
    let key = "`a``b`:<i>`";
    let site = Site::start("");
    let mut client = site.node.client();
    client.call(["SET", key, "value"]);
    site.open("").until(&format!("textsOf('.finding .message code').includes({})", json!(key)), || {
        client.pipeline((0..3000).map(|_| ["GET", key]));
    });
}

#[test]
fn a_frozen_or_lost_server_shows_at_the_foot_of_the_page_with_the_time_of_its_last_answer() {
    let site = Site::start("");
    let window = site.open("");
    window.resize(NARROW);
    window.value("scrollTo(0, 1e6)");
    let is_alarmed = "scrollY > innerHeight && isInView('#alarm', ['does not answer', 'last answer was at'])";
    site.node.pause();
    window.until(is_alarmed, || ());
    assert_eq!(window.value("textOf('#alarm').includes(answeredAt.toLocaleTimeString())"), true);
    site.node.resume();
    window.until("textOf('#alarm') === '' && textOf('#link') === 'Live'", || ());
    site.node.kill();
    window.until(is_alarmed, || ());
}

#[test]
fn a_password_that_is_not_given_is_asked_for_once() {
    let site = Site::start("");
    let window = site.open("");
    window.cancel_password_prompts();
    site.node.client().call(["CONFIG", "SET", "requirepass", "open-sesame"]);
    window.until("isInView('#alarm', ['wants a password'])", || ());
    let later = window.value("Date.now() + 4000");
    window.until(&format!("Date.now() > {later}"), || ());
    assert_eq!((window.password_prompts(), &*window.text("#link")), (1, "Signed out"));
}

#[test]
fn no_label_is_cut_off() {
    let origin = origin();
    let site = Site::start(&format!("[server]\nmaxmemory = '1000mb'\n{}", sources(&origin)));
    let mut client = site.node.client();
    client.pipeline((0..2000).map(|_| ["GET", "item:1"]));
    client.call(["SET", "report:1", &"v".repeat(1_200_000), "EX", "100"]);
    for source in ["item", "page"] {
        let window = site.open(&format!("?source={source}"));
        window.until("textOf('#keys').includes('report:1')", || ());
        for size in [(1440, 900), WIDE, NARROW] {
            window.resize(size);
            window.until_charts_fit();
            assert_eq!(window.value("cutOff()"), json!([]), "at {size:?}");
        }
    }
}
