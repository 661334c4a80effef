//! The table of sources, in a browser.

use serde_json::json;
use tidewall_testkit::{HttpOrigin, Response};

use crate::rig::Site;

const SOURCES: usize = 200;

#[test]
fn the_failing_source_among_hundreds_comes_first_and_the_table_sorts_filters_and_opens() {
    let origin = HttpOrigin::start(|request| match request.path.as_str() {
        "/137/1" => Response::status(403),
        "/42/1" => Response::ok("v".repeat(500_000)),
        _ => Response::ok("v"),
    });
    let mut config = format!("[origins.site]\nurl = '{}'\ntimeout = '30s'\n", origin.url());
    for number in 0..SOURCES {
        config += &format!(
            "[sources.s{number}]\nkey = 's{number}:{{id}}'\norigin = 'site'\npath = '/{number}/{{id}}'\n"
        );
    }
    let site = Site::start(&config);
    let mut client = site.node.client();
    let mut traffic =
        || _ = client.pipeline((0..SOURCES).map(|number| ["STRLEN".into(), format!("s{number}:1")]));
    let window = site.open("");
    window.until("isInView('.rows tbody tr:first-child', ['s137', 'Failing'])", &mut traffic);
    window.until_first_screen_has(&["failing reads", "s137", "403"], &mut traffic);
    // All are read equally often.
    let rates = "textsOf('.rows td:nth-child(3)').map(Number)";
    let are_alike = format!("Math.min(...{rates}) > 0 && Math.max(...{rates}) < 1.2 * Math.min(...{rates})");
    window.until(&format!("{rates}.length === {SOURCES} && {are_alike}"), &mut traffic);

    window.click(".rows th a[href*='sort=memory']");
    window.until("textOf('.rows .name') === 's42'", || ());
    window.click(".rows th a[href*='sort=name']");
    window.until("textOf('.rows .name') === 's0'", || ());
    window.click(".rows th a[href*='sort=name']");
    window.until("textOf('.rows .name') === 's99'", || ());

    let hostile = r#""><b>&é"#;
    window.type_into("#filter", hostile);
    window.until("textOf('.rows').includes('No source matches') && !document.querySelector('b')", || ());
    assert_eq!(window.value("document.activeElement.getAttribute('value')"), hostile);
    window.type_into("#filter", "FAILING");
    window.until("textsOf('.rows .name').join() === 's137'", &mut traffic);

    window.click("#source-s137 a");
    window.until("isInView('#opened', ['403']) && !!document.querySelector('#opened polygon')", &mut traffic);
    assert_eq!(window.value("location.search"), "?sort=name&order=reversed&filter=FAILING&source=s137");
    assert_eq!(json!(window.console()), json!([]));
}
