//! Memory over time, by key prefix and by purpose.

use std::cmp::Reverse;

use maud::{Markup, html};
use tidewall_doctor::report::Series;

use super::chart::{Ink, Unit};
use super::parts::{Mood, badge, cell, key, swatch, table};
use super::{Scene, lately, words};

type Layer<'a> = (Ink, &'a Series<u64>);

pub(super) fn render(scene: &Scene) -> Markup {
    let layers = layers(&scene.history.memory.by_prefix);
    let evictions = lately(&scene.report.recent.memory.evictions_a_second);
    html! {
        section #memory .card {
            header {
                h2 { "Memory" }
                .badges {
                    @if evictions > 0.0 {
                        (badge(Mood::Waiting, &format!("{} evictions a second", words::count(evictions))))
                    }
                }
            }
            .cells { (over_time(scene, &layers)) (by_prefix(scene, &layers)) (by_purpose(scene)) }
        }
    }
}

/// The remainder first, and then the prefixes by name, so that they keep their colours as they change in size.
fn layers(by_prefix: &[Series<u64>]) -> Vec<Layer<'_>> {
    let Some((remainder, prefixes)) = by_prefix.split_last() else { return Vec::new() };
    let mut prefixes: Vec<_> = prefixes.iter().collect();
    prefixes.sort_by_key(|&series| &series.name);
    let coloured = prefixes.into_iter().enumerate().map(|(place, series)| (Ink::nth(place), series));
    [(Ink::GREY, remainder)].into_iter().chain(coloured).collect()
}

fn latest(series: &Series<u64>) -> u64 {
    series.values.last().copied().unwrap_or(0)
}

fn over_time(scene: &Scene, layers: &[Layer]) -> Markup {
    let (used, limit) = (scene.server.budget().used(), scene.server.budget().limit());
    let mut chart = scene.chart(Unit::Bytes);
    for (ink, series) in layers {
        chart = chart.area(*ink, series.values.iter().map(|&bytes| bytes as f64));
    }
    let aside = html! {
        @if let Some(limit) = limit {
            (words::share(used as u64, limit as u64)) " of the limit, " (words::bytes(limit as f64))
        } @else {
            "no limit is set"
        }
    };
    let chart = chart.limit(limit.map(|limit| limit as f64));
    cell("Over time", aside, chart.render("Memory by key prefix", "Nothing is held"))
}

fn by_prefix(scene: &Scene, layers: &[Layer]) -> Markup {
    let ink_of =
        |name: &str| layers.iter().find(|layer| layer.1.name == name).map_or(Ink::GREY, |layer| layer.0);
    let rows = scene.report.prefixes.iter().map(|prefix| {
        html! {
            td { (swatch(ink_of(&prefix.prefix))) (key(&prefix.prefix)) }
            td { (words::count(prefix.keys as f64)) }
            td.faint[prefix.bytes_without_ttl == 0] { (words::bytes(prefix.bytes_without_ttl as f64)) }
            td { (words::bytes(prefix.bytes as f64)) }
        }
    });
    let legend = html! { (swatch(Ink::GREY)) "everything else" };
    cell("By key prefix ≈", legend, table(&["Prefix", "Keys", "No TTL", "Size"], rows, "No keys yet"))
}

fn by_purpose(scene: &Scene) -> Markup {
    let purposes = scene.report.recent.memory.by_purpose.iter().map(|series| (&series.name, latest(series)));
    let mut purposes: Vec<_> = purposes.filter(|&(_, bytes)| bytes > 0).collect();
    purposes.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let used: u64 = purposes.iter().map(|&(_, bytes)| bytes).sum();
    let rows = purposes.iter().map(|&(name, bytes)| {
        html! { td { (name) } td { progress value=(bytes) max=(used) {} } td { (words::bytes(bytes as f64)) } }
    });
    cell("By purpose", html! {}, table(&["Held for", "Share", "Size"], rows, "Nothing is held"))
}
