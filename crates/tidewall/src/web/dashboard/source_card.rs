//! The source that is open: where its reads ended, its last error, and how its tables are traced.

use std::iter::zip;

use maud::{Markup, html};
use tidewall_doctor::report::SourceSummary;
use tidewall_shield::{GateState, SourceStatus, Tracing};

use super::chart::{Color, Unit};
use super::parts::{Severity, badge, cell, figures, key, swatch, table};
use super::{PageData, SourceSnapshot, format, sizing};

/// In the order of [`SourceSnapshot::outcomes`]: a colour, the meaning, and the meaning under a lease.
const OUTCOMES: [(Color, &str, &str); 8] = [
    (Color::TEAL, "in memory", "in memory"),
    (Color::AMBER, "past its TTL", "past its TTL"),
    (Color::GREEN, "known absent", "passed a lease"),
    (Color::BLUE, "by the gate", ""),
    (Color::VIOLET, "shared a load", "waited"),
    (Color::ORANGE, "began a load", "took a lease"),
    (Color::PINK, "origin busy", "no lease free"),
    (Color::RED, "origin down", "Redis down"),
];

pub(super) fn render(data: &PageData) -> Markup {
    let Some(source) = data.opened else { return html! {} };
    let summary = data.summary(source);
    html! {
        section #opened .card {
            header {
                h2 { small { "Source" } (source.name) }
                (key(&source.pattern))
                .badges {
                    (badges(&source.status))
                    @if data.sources.len() > 1 { a href=(data.view.link(|view| view.source.clear())) { "Close" } }
                }
            }
            .cells {
                (reads(data)) (outcomes(source, &summary)) (facts(source, &summary))
                (sizing::of_source(data, &source.status.reads.misses, &summary))
                @if source.origin.is_some() {
                    (query_time(data, &source.status)) (last_error(data, &summary)) (tables(&source.status))
                }
            }
        }
    }
}

fn badges(status: &SourceStatus) -> Markup {
    let warm = &status.warm;
    let gate = status.gate.as_ref().map(|gate| gate.state);
    html! {
        @if status.breaker_open { (badge(Severity::Bad, "Breaker open")) }
        @if warm.running {
            (badge(Severity::Waiting, &format!("Warming, {}", format::share(warm.loaded, warm.listed))))
        }
        @match gate {
            None => {}
            Some(GateState::Built) => { (badge(Severity::Good, "Gate built")) }
            Some(GateState::TooLarge) => { (badge(Severity::Bad, "Gate too large")) }
            Some(GateState::Unlistable) => { (badge(Severity::Bad, "Gate open: keys cannot be listed")) }
            Some(_) => { (badge(Severity::Waiting, "Gate open until built")) }
        }
        @match status.stream.as_ref().map(|stream| stream.down.is_none()) {
            None => {}
            Some(true) => { (badge(Severity::Good, "Following changes")) }
            Some(false) => { (badge(Severity::Bad, "Stream down")) }
        }
    }
}

fn reads(data: &PageData) -> Markup {
    let mut chart = data.chart(Unit::Count);
    for (series, (color, ..)) in zip(data.history.source.iter().flat_map(|source| &source.reads), OUTCOMES) {
        chart = chart.area(color, series.values.iter().copied());
    }
    let dropped_until = data.history.source.as_ref().and_then(|source| source.dropped_until);
    let kept = html! {
        @if let Some(time) = dropped_until { "kept for " (format::period(data.report.now.saturating_sub(time))) }
    };
    cell("Reads a second", kept, chart.render("Reads a second, by outcome", "No reads in this time"))
}

fn outcomes(source: &SourceSnapshot, summary: &SourceSummary) -> Markup {
    let counts = zip(source.outcomes(), summary.reads_a_second);
    let rows = zip(counts, OUTCOMES).map(|(((outcome, total), rate), (color, meaning, under_lease))| {
        html! {
            td { (swatch(color)) (outcome) small { @if source.origin.is_some() { (meaning) } @else { (under_lease) } } }
            td.faint[rate == 0.0] { (format::count(rate.into())) }
            td.faint[total == 0] { (format::count(total as f64)) }
        }
    });
    cell("Where reads ended", html! {}, table(&["Outcome", "A second", "In all"], rows, ""))
}

fn facts(source: &SourceSnapshot, summary: &SourceSummary) -> Markup {
    let status = &source.status;
    // Under a lease, the store's nulls mark keys whose lease lapsed.
    let nulls = if source.origin.is_some() { "Remembered nulls" } else { "Lapsed leases" };
    let facts = [
        ("Queries saved", format::exact(summary.savings.saved())),
        ("Queries answered", format::exact(summary.savings.queries)),
        ("Queries failed", format::exact(status.failed_queries)),
        ("Fresh values", format::exact(status.keys as u64)),
        ("Stale copies", format::exact(status.stale_copies as u64)),
        (nulls, format::exact(status.nulls as u64)),
        ("Remembered failures", format::exact(status.failures as u64)),
        ("Keys in the gate", status.gate.as_ref().map_or("no gate".into(), |gate| format::exact(gate.keys))),
    ];
    let loader = html! {
        @if let Some(origin) = &source.origin { "loaded from " (origin) } @else { "loaded by the application" }
    };
    cell("So far", loader, figures(facts))
}

fn query_time(data: &PageData, status: &SourceStatus) -> Markup {
    let means = data.history.source.iter().flat_map(|source| &source.load_ms);
    let chart = data.chart(Unit::Millis).line(Color::BLUE, means.map(|mean| mean.map(f64::from)));
    let times = &status.load_times;
    let aside = html! {
        @if times.count() > 0 {
            (format::millis(times.total().as_secs_f64() * 1000.0 / times.count() as f64)) " on average"
        }
    };
    cell("Query time", aside, chart.render("The mean time of its queries", "No queries in this time"))
}

fn last_error(data: &PageData, summary: &SourceSummary) -> Markup {
    let Some(error) = &summary.last_error else {
        return cell("Last error", html! {}, html! { p.empty { "None so far" } });
    };
    let age = format::period(data.report.now.saturating_sub(error.time));
    cell("Last error", html! { (age) " ago" }, html! { pre.cause { (error.text) } })
}

fn tables(status: &SourceStatus) -> Markup {
    let title = "How changes are traced";
    let Some(stream) = &status.stream else {
        let hint =
            html! { p.empty { span { "Changes are not followed. See " code { "follow-changes" } "." } } };
        return cell(title, html! {}, hint);
    };
    let list = html! {
        @for traced in &stream.tables {
            .traced {
                (key(&traced.table))
                @match &traced.tracing {
                    Tracing::WholeSource { reason, mend } => {
                        (badge(Severity::Waiting, "Empties the source"))
                        p.faint { (reason) }
                        @if let Some(mend) = mend { pre { (mend) } }
                    }
                    Tracing::Ignored => { (badge(Severity::Waiting, "Ignored")) }
                    other => { (badge(Severity::Good, &format!("By {}", other.name()))) }
                }
            }
        }
        @if stream.tables.is_empty() { p.empty { "Not known until the stream has connected" } }
    };
    cell(title, html! { "flushes: " (format::exact(stream.flushes)) }, list)
}
