//! The top of the page: what Tidewall has saved, and what is wrong.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::iter::zip;

use maud::{Markup, html};
use tidewall_doctor::report::{Finding, History, Savings};

use super::chart::{Color, Unit};
use super::parts::{Severity, badge, cell, prose, swatch};
use super::{PageData, current_rate, format};

pub(super) fn render(data: &PageData) -> Markup {
    html! {
        section #overview .card {
            .summary { (headline(data)) (tiles(data)) }
            .cells { (traffic(data)) (findings(data)) }
        }
    }
}

fn headline(data: &PageData) -> Markup {
    let savings = data.report.savings;
    html! {
        .headline {
            h2 { "Queries saved" }
            strong #saved { (format::exact(savings.saved())) }
            p {
                @if data.sources.is_empty() {
                    "No source is set up. " code { "tidewall init URL" } " writes one."
                } @else if savings.answered == 0 {
                    "No source has answered a read yet."
                } @else {
                    (format::share(savings.saved(), savings.answered)) " of "
                    (format::count(savings.answered as f64)) " answered reads."
                }
                @if savings.errors > 0 { " " span.bad { (format::count(savings.errors as f64)) " got an error." } }
            }
        }
    }
}

fn tiles(data: &PageData) -> Markup {
    let recent = &data.report.recent;
    let budget = data.server.budget();
    let rate = |rates: &[f32]| format::count(current_rate(rates).round());
    let limit =
        budget.limit().map_or("no limit".into(), |limit| format!("of {}", format::bytes(limit as f64)));
    let tiles = [
        ("Commands", rate(&recent.commands_a_second), "a second"),
        ("Origin queries", rate(&queries_a_second(recent)), "a second"),
        ("Memory", format::bytes(budget.used() as f64), limit.as_str()),
        ("Clients", format::exact(data.server.vitals().clients as u64), "connected"),
    ];
    html! {
        dl.tiles {
            @for (name, figure, unit) in tiles { div { dt { (name) } dd { strong { (figure) } (unit) } } }
        }
    }
}

fn traffic(data: &PageData) -> Markup {
    let history = data.history;
    let chart = data.chart(Unit::Count);
    if data.sources.is_empty() {
        let chart = chart.area(Color::TEAL, history.commands_a_second.iter().copied());
        return cell("Commands a second", html! {}, chart.render("Commands a second", "No commands yet"));
    }
    let chart = chart
        .area(Color::ORANGE, data.rates(|savings| savings.queries))
        .area(Color::TEAL, data.rates(Savings::saved))
        .area(Color::RED, data.rates(|savings| savings.errors));
    let legend = html! { (swatch(Color::TEAL)) "saved" (swatch(Color::ORANGE)) "queries" (swatch(Color::RED)) "errors" };
    cell(
        "Each second",
        legend,
        chart.render("Queries saved, queries made and errors", "No reads in this time"),
    )
}

fn queries_a_second(history: &History) -> Vec<f32> {
    let mut sums = vec![0.0; history.times.len()];
    for origin in &history.origins {
        for (sum, value) in zip(&mut sums, &origin.queries_a_second) {
            *sum += value;
        }
    }
    sums
}

fn findings(data: &PageData) -> Markup {
    let findings = &data.report.findings;
    let state = match findings.iter().filter(|finding| finding.active).count() {
        0 if findings.is_empty() => badge(Severity::Good, "All clear"),
        0 => badge(Severity::Waiting, &format!("{} ended", findings.len())),
        active => badge(Severity::Bad, &format!("{active} going on")),
    };
    let list = html! {
        @for finding in findings { (details(finding, data.report.now)) }
        @if findings.is_empty() {
            p.empty { "Nothing is wrong. Errors, lost streams, stale values, floods and memory spikes would show here." }
        }
    };
    cell("Findings", state, list)
}

fn details(finding: &Finding, now: u64) -> Markup {
    let Finding { kind, subject, first_seen, last_seen, .. } = finding;
    // It lets the script keep a finding open while others come and go.
    let about = [&subject.prefix, &subject.key, &subject.source, &subject.origin];
    let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((kind, about, subject.code, first_seen));
    let since = |time: &u64| format::period(now.saturating_sub(*time));
    html! {
        details.finding.ended[!finding.active] id=(format!("finding-{id:x}")) {
            summary {
                span.kind { (kind.replace('-', " ")) }
                span.message {
                    (prose(&finding.message))
                    @if let Some(cause) = &finding.cause { " " span.cause { (cause) } }
                }
                span.when {
                    @if finding.active { "for " (since(first_seen)) } @else { "ended " (since(last_seen)) " ago" }
                }
            }
            ul { @for fact in &finding.evidence { li { (prose(fact)) } } }
            p { strong { "Remedy: " } (prose(&finding.remedy)) }
            @if let Some(config) = &finding.config { pre { (config) } }
        }
    }
}
