//! The keys that stand out, and those about to expire.

use maud::{Markup, html};

use super::chart::{Chart, Ink};
use super::parts::{cell, key, table};
use super::{Scene, words};

pub(super) fn render(scene: &Scene) -> Markup {
    html! {
        section #keys .card {
            header { h2 { "Keys" } }
            .cells { (hot(scene)) (big(scene)) (expiries(scene)) }
        }
    }
}

fn named(name: &str, db: usize) -> Markup {
    html! { td { @if db != 0 { span.faint { "db" (db) " " } } (key(name)) } }
}

fn hot(scene: &Scene) -> Markup {
    let rows = scene.report.hot_keys.iter().map(|hot| {
        html! {
            (named(&hot.key, hot.db))
            td.faint[hot.source.is_none()] { (hot.source.as_deref().unwrap_or("none")) }
            td { (words::count(hot.requests_a_second.round().into())) }
        }
    });
    cell("Hottest ≈", html! {}, table(&["Key", "Source", "A second"], rows, "No key stands out"))
}

fn big(scene: &Scene) -> Markup {
    let rows = scene.report.big_keys.iter().map(|big| {
        html! {
            (named(&big.key, big.db))
            td { (big.kind) }
            td.faint[big.expires_in_ms.is_none()] { (big.expires_in_ms.map_or("none".into(), words::period)) }
            td { (words::bytes(big.bytes as f64)) }
        }
    });
    cell("Biggest", html! {}, table(&["Key", "Type", "TTL", "Size"], rows, "No big key has been seen"))
}

fn expiries(scene: &Scene) -> Markup {
    let expiries = &scene.report.expiries;
    let chart = Chart::of_future(scene.width, expiries.step_ms, Ink::AMBER, &expiries.keys);
    let aside = html! { @if expiries.step_ms > 0 { "keys in each " (words::period(expiries.step_ms)) } };
    cell("Coming expiries ≈", aside, chart.render("Keys that are about to expire", "No key expires soon"))
}
