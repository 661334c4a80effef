//! Why reads miss, and what another `maxmemory` would change.

use std::iter::zip;

use maud::{Markup, html};
use tidewall_doctor::report::{Curve, SourceSummary};
use tidewall_shield::internal::Misses;

use super::chart::{Chart, Color, Unit};
use super::parts::{cell, swatch, table};
use super::{PageData, format};

/// In the order of [`Misses::by_cause`].
const CAUSES: [(Color, &str); 4] = [
    (Color::BLUE, "first read"),
    (Color::AMBER, "expired"),
    (Color::PINK, "evicted"),
    (Color::VIOLET, "invalidated"),
];

pub(super) fn render(data: &PageData) -> Markup {
    let Some(curve) = &data.report.sizing else { return html! {} };
    let present = if data.server.budget().limit() == Some(curve.present().maxmemory as usize) {
        "now"
    } else {
        "enough for now"
    };
    let period = format::period((curve.seconds * 1000.0) as u64);
    html! {
        section #sizing .card {
            header {
                h2 { "Sizing" }
                span.aside { "What the last " (period) " would have cost under another " code { "maxmemory" } "." }
            }
            .cells { (chart(data, curve, present)) (sizes(curve, present)) (of_all_sources(data)) }
        }
    }
}

fn chart(data: &PageData, curve: &Curve, present: &str) -> Markup {
    let sizes: Vec<_> = curve.points.iter().map(|point| point.maxmemory).collect();
    let queries = curve.points.iter().map(|point| (curve.reads > 0).then_some(point.queries_a_second.into()));
    let chart =
        Chart::of_sizes(data.view.width, &sizes, curve.present().maxmemory).line(Color::ORANGE, queries);
    let legend = html! { (swatch(Color::RED)) (present) };
    cell(
        "Database queries a second ≈",
        legend,
        chart.render("Database queries a second, by maxmemory", "No reads in this time"),
    )
}

fn sizes(curve: &Curve, present: &str) -> Markup {
    let rows = curve.points.iter().filter(|_| curve.reads > 0).map(|point| {
        html! {
            td { (format::bytes(point.maxmemory as f64)) @if point == curve.present() { small { (present) } } }
            td { (format::share(point.misses, curve.reads)) }
            td { (format::count(point.queries_a_second.into())) }
        }
    });
    let sample = html! {
        @if curve.sampled_share < 1.0 {
            "from 1 key in " (format::count(curve.sampled_share.recip().round().max(2.0).into()))
        } @else {
            "from every key"
        }
    };
    cell("By size ≈", sample, table(&["maxmemory", "Misses", "Queries/s"], rows, "No reads in this time"))
}

fn of_all_sources(data: &PageData) -> Markup {
    let title = "Why sources' reads missed";
    if data.sources.is_empty() {
        return cell(title, html! {}, html! { p.empty { "There are no sources" } });
    }
    let mut misses = Misses::default();
    let mut rates = [0.0; 4];
    for source in data.sources {
        let own = &source.status.reads.misses;
        let own_rates = data.summary(source).misses_a_second;
        misses.estimated += own.estimated;
        for cause in 0..CAUSES.len() {
            misses.by_cause[cause] += own.by_cause[cause];
            rates[cause] += own_rates[cause];
        }
    }
    causes(title, &misses, rates)
}

/// Two cells for the card of the source that is open.
pub(super) fn of_source(data: &PageData, misses: &Misses, summary: &SourceSummary) -> Markup {
    let mut chart = data.chart(Unit::Count);
    for (series, (color, _)) in zip(data.history.source.iter().flat_map(|source| &source.misses), CAUSES) {
        chart = chart.area(color, series.values.iter().copied());
    }
    html! {
        (cell("Loads a second", html! {}, chart.render("Loads a second, by cause", "No loads in this time")))
        (causes("Why they were needed", misses, summary.misses_a_second))
    }
}

fn causes(title: &str, misses: &Misses, rates: [f32; 4]) -> Markup {
    let rows = zip(zip(misses.by_cause, rates), CAUSES).map(|((total, rate), (color, cause))| {
        html! {
            td { (swatch(color)) (cause) }
            td.faint[rate == 0.0] { (format::count(rate.into())) }
            td.faint[total == 0] { (format::count(total as f64)) }
        }
    });
    let estimated = html! {
        @if misses.estimated > 0 { (format::share(misses.estimated, misses.by_cause.iter().sum())) " estimated" }
    };
    cell(title, estimated, table(&["Cause", "A second", "In all"], rows, ""))
}
