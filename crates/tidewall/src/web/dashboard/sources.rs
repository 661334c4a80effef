//! A card for each source: where its reads ended.

use maud::{Markup, html};
use tidewall_doctor::report::History;
use tidewall_shield::{GateState, SourceStatus};

use super::chart::{Color, Unit};
use super::parts::{Severity, badge, cell, figures, key, swatch, table};
use super::{PageData, SourceSnapshot, current_rate, format};

/// In the order of [`SourceSnapshot::outcomes`].
const OUTCOMES: [(Color, &str); 8] = [
    (Color::TEAL, "fresh in memory"),
    (Color::AMBER, "past its TTL"),
    (Color::GREEN, "known to be absent"),
    (Color::BLUE, "stopped by the gate"),
    (Color::VIOLET, "shared a load"),
    (Color::ORANGE, "began a load"),
    (Color::PINK, "origin too busy"),
    (Color::RED, "origin down"),
];

pub(super) fn render(data: &PageData) -> Markup {
    html! {
        @for source in data.sources {
            section.card id=(format!("source-{}", source.name)) {
                header {
                    h2 { small { "Source" } (source.name) }
                    (key(&source.pattern))
                    .badges { (badges(&source.status)) }
                }
                .cells { (reads(data, source)) (outcomes(data, source)) (facts(source)) }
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

fn rates<'a>(history: &'a History, source: &SourceSnapshot, outcome: &str) -> &'a [f32] {
    let its_history = history.sources.iter().find(|known| known.name == source.name);
    let series = its_history.and_then(|known| known.reads.iter().find(|series| series.name == outcome));
    series.map_or(&[], |series| &series.values)
}

fn reads(data: &PageData, source: &SourceSnapshot) -> Markup {
    let mut chart = data.chart(Unit::Count);
    for ((outcome, _), (color, _)) in source.outcomes().into_iter().zip(OUTCOMES) {
        chart = chart.area(color, rates(data.history, source, outcome).iter().copied());
    }
    let is_charted = data.history.sources.iter().any(|known| known.name == source.name);
    let if_empty = if is_charted { "No reads in this time" } else { "No history is kept of this source yet" };
    cell("Reads a second", html! {}, chart.render("Reads a second, by outcome", if_empty))
}

fn outcomes(data: &PageData, source: &SourceSnapshot) -> Markup {
    let rows = source.outcomes().into_iter().zip(OUTCOMES).map(|((outcome, total), (color, meaning))| {
        let rate = current_rate(rates(&data.report.recent, source, outcome));
        html! {
            td { (swatch(color)) (outcome) small { (meaning) } }
            td.faint[rate == 0.0] { (format::count(rate.ceil())) }
            td.faint[total == 0] { (format::count(total as f64)) }
        }
    });
    cell("Where reads ended", html! {}, table(&["Outcome", "A second", "In all"], rows, ""))
}

fn facts(source: &SourceSnapshot) -> Markup {
    let status = &source.status;
    let times = &source.status.load_times;
    let mean = (times.count() > 0).then(|| times.total().as_secs_f64() * 1000.0 / times.count() as f64);
    let facts = [
        ("Queries saved", format::exact(source.queries_saved())),
        ("Queries made", format::exact(source.queries())),
        ("Mean query", mean.map_or("–".into(), format::millis)),
        ("Fresh values", format::exact(status.keys as u64)),
        ("Stale copies", format::exact(status.stale_copies as u64)),
        ("Remembered nulls", format::exact(status.nulls as u64)),
        ("Keys in the gate", status.gate.as_ref().map_or("no gate".into(), |gate| format::exact(gate.keys))),
        ("Memory", format::bytes(status.memory as f64)),
    ];
    let loader = html! {
        @if let Some(origin) = &source.origin { "loaded from " (origin) } @else { "loaded by the application" }
    };
    cell("So far", loader, figures(facts))
}
