//! Memory over time, by key prefix and by purpose.

use std::cmp::Reverse;

use maud::{Markup, html};
use tidewall_doctor::report::Series;

use super::chart::{Color, Unit};
use super::parts::{Severity, badge, cell, key, swatch, table};
use super::{PageData, current_rate, format};

type Layer<'a> = (Color, &'a Series<u64>);

pub(super) fn render(data: &PageData) -> Markup {
    let layers = layers(&data.history.memory.by_prefix);
    let evictions = current_rate(&data.report.recent.memory.evictions_a_second);
    html! {
        section #memory .card {
            header {
                h2 { "Memory" }
                .badges {
                    @if evictions > 0.0 {
                        (badge(Severity::Waiting, &format!("{} evictions a second", format::count(evictions))))
                    }
                }
            }
            .cells { (over_time(data, &layers)) (by_prefix(data, &layers)) (by_purpose(data)) }
        }
    }
}

/// The remainder first, and then the prefixes by name, so that they keep their colours as they change in size.
fn layers(by_prefix: &[Series<u64>]) -> Vec<Layer<'_>> {
    let Some((remainder, prefixes)) = by_prefix.split_last() else { return Vec::new() };
    let mut prefixes: Vec<_> = prefixes.iter().collect();
    prefixes.sort_by_key(|&series| &series.name);
    let colored = prefixes.into_iter().enumerate().map(|(index, series)| (Color::nth(index), series));
    [(Color::GREY, remainder)].into_iter().chain(colored).collect()
}

fn latest(series: &Series<u64>) -> u64 {
    series.values.last().copied().unwrap_or(0)
}

fn over_time(data: &PageData, layers: &[Layer]) -> Markup {
    let used = data.server.budget().used();
    let limit = data.server.budget().limit();
    let mut chart = data.chart(Unit::Bytes);
    for (color, series) in layers {
        chart = chart.area(*color, series.values.iter().map(|&bytes| bytes as f64));
    }
    let aside = html! {
        @if let Some(limit) = limit {
            (format::share(used as u64, limit as u64)) " of the limit, " (format::bytes(limit as f64))
        } @else {
            "no limit is set"
        }
    };
    let chart = chart.limit(limit.map(|limit| limit as f64));
    cell("Over time", aside, chart.render("Memory by key prefix", "Nothing is held"))
}

fn by_prefix(data: &PageData, layers: &[Layer]) -> Markup {
    let color_of =
        |name: &str| layers.iter().find(|layer| layer.1.name == name).map_or(Color::GREY, |layer| layer.0);
    let rows = data.report.prefixes.iter().map(|prefix| {
        html! {
            td { (swatch(color_of(&prefix.prefix))) (key(&prefix.prefix)) }
            td { (format::count(prefix.keys as f64)) }
            td.faint[prefix.bytes_without_ttl == 0] { (format::bytes(prefix.bytes_without_ttl as f64)) }
            td { (format::bytes(prefix.bytes as f64)) }
        }
    });
    // The chart still draws a prefix that has gone, so its colour needs a name.
    let is_held = |name: &str| data.report.prefixes.iter().any(|prefix| prefix.prefix == name);
    let gone = layers.iter().skip(1).filter(|(_, series)| !is_held(&series.name)).map(|(color, series)| {
        let peak = series.values.iter().max().copied().unwrap_or(0);
        html! {
            td { (swatch(*color)) (key(&series.name)) }
            td.faint colspan="3" { "earlier, up to " (format::bytes(peak as f64)) }
        }
    });
    let legend = html! { (swatch(Color::GREY)) "everything else" };
    cell(
        "By key prefix ≈",
        legend,
        table(&["Prefix", "Keys", "No TTL", "Size"], gone.chain(rows), "No keys yet"),
    )
}

fn by_purpose(data: &PageData) -> Markup {
    let purposes = data.report.recent.memory.by_purpose.iter().map(|series| (&series.name, latest(series)));
    let mut purposes: Vec<_> = purposes.filter(|&(_, bytes)| bytes > 0).collect();
    purposes.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let used: u64 = purposes.iter().map(|&(_, bytes)| bytes).sum();
    let rows = purposes.iter().map(|&(name, bytes)| {
        html! { td { (name) } td { progress value=(bytes) max=(used) {} } td { (format::bytes(bytes as f64)) } }
    });
    cell("By purpose", html! {}, table(&["Held for", "Share", "Size"], rows, "Nothing is held"))
}
