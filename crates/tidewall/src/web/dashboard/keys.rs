//! The keys that stand out, and those about to expire.

use maud::{Markup, html};

use super::chart::{Chart, Color};
use super::parts::{cell, key, table};
use super::{PageData, format};

pub(super) fn render(data: &PageData) -> Markup {
    html! {
        section #keys .card {
            header { h2 { "Keys" } }
            .cells { (hot(data)) (big(data)) (expiries(data)) }
        }
    }
}

fn named(name: &str, db: usize) -> Markup {
    html! { td { @if db != 0 { span.faint { "db" (db) " " } } (key(name)) } }
}

fn hot(data: &PageData) -> Markup {
    let rows = data.report.hot_keys.iter().map(|hot| {
        html! {
            (named(&hot.key, hot.db))
            td.faint[hot.source.is_none()] { (hot.source.as_deref().unwrap_or("none")) }
            td { (format::count(hot.requests_a_second.round().into())) }
        }
    });
    cell("Hottest ≈", html! {}, table(&["Key", "Source", "A second"], rows, "No key stands out"))
}

fn big(data: &PageData) -> Markup {
    let rows = data.report.big_keys.iter().map(|big| {
        html! {
            (named(&big.key, big.db))
            td { (big.kind) }
            td.faint[big.expires_in_ms.is_none()] { (big.expires_in_ms.map_or("none".into(), format::period)) }
            td { (format::bytes(big.bytes as f64)) }
        }
    });
    cell("Biggest", html! {}, table(&["Key", "Type", "TTL", "Size"], rows, "No big key has been seen"))
}

fn expiries(data: &PageData) -> Markup {
    let expiries = &data.report.expiries;
    let chart = Chart::of_future(data.view.width, expiries.step_ms, Color::AMBER, &expiries.keys);
    let aside = html! { @if expiries.step_ms > 0 { "keys in each " (format::period(expiries.step_ms)) } };
    cell("Coming expiries ≈", aside, chart.render("Keys that are about to expire", "No key expires soon"))
}
