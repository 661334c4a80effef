//! The curve and the causes of misses, on the page and in the metrics.

use fastrand::Rng;
use serde_json::json;

use crate::chromium::{NARROW, WIDE};
use crate::rig::{Site, origin, sources};

#[test]
fn a_cache_that_is_too_small_says_so_first_and_draws_what_each_size_would_cost() {
    let site = Site::start("[server]\nmaxmemory = '4mb'\nmaxmemory-policy = 'allkeys-lru'");
    let mut client = site.node.client();
    let value = "v".repeat(2000);
    (0..6000).for_each(|id| _ = client.call(["SET", &format!("cart:{id}"), &value]));
    let mut rng = Rng::with_seed(1);
    let window = site.open("");
    window.until_first_screen_has(&["too small", "of reads miss in 4.0 MB"], || {
        client.pipeline((0..500).map(|_| ["GET".into(), format!("cart:{}", rng.u32(..6000))]));
        client.call(["SET", &format!("cart:{}", rng.u32(..6000)), &value]);
    });

    let sizes = window.value("textsOf('#sizing tbody td:first-child')");
    assert_eq!(sizes, json!(["1 MB", "2 MB", "4 MBnow", "8 MB", "16 MB", "32 MB", "64 MB"]));
    let points =
        |color| format!("[...document.querySelector('#sizing polyline[stroke=\"#00000{color}\"]').points]");
    let (curve, marker) = (points(6), points(8));
    // The first point is drawn twice, and the vertical axis runs downward.
    assert_eq!(
        window.value(&format!("{curve}[3].x === {marker}[0].x && {curve}[5].y > {curve}[3].y + 20")),
        true
    );
    for size in [WIDE, NARROW] {
        window.resize(size);
        window.until_charts_fit();
        assert_eq!(window.value("cutOff()"), json!([]), "at {size:?}");
    }

    let queries = |scale| site.metric(&format!(r#"sizing_query_rate{{scale="{scale}"}}"#)).unwrap();
    assert!(queries("0.5") > queries("1") && queries("1") > 5.0 * queries("4"));
    assert_eq!(site.metric(r#"sizing_limit_bytes{scale="2"}"#), Some(f64::from(8 << 20)));
}

#[test]
fn an_open_source_shows_why_its_reads_missed() {
    let origin = origin();
    let site = Site::start(&sources(&origin));
    let mut client = site.node.client();
    for _ in 0..4 {
        client.call(["GET", "item:1"]);
        client.call(["DEL", "item:1"]);
    }
    client.call(["GET", "page:1"]);
    let window = site.open("?source=item");
    let totals = |cell| window.value(&format!("textsOf('{cell} tbody td:last-child')"));
    assert_eq!(totals("#opened .cell:nth-child(5)"), json!(["1", "0", "0", "3"]));
    assert_eq!(totals("#sizing .cell:last-child"), json!(["2", "0", "0", "3"]));
    window.until("document.querySelector('#opened .cell:nth-child(4) polygon') !== null", || ());
    assert_eq!(site.metric(r#"misses_total{source="item",cause="invalidated"}"#), Some(3.0));
    assert_eq!(site.metric(r#"misses_estimated_total{source="item"}"#), Some(0.0));
}
