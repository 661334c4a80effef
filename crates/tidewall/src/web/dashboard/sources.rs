//! A card for each source: where its reads ended.

use maud::{Markup, html};
use tidewall_doctor::report::History;
use tidewall_shield::{GateState, SourceStatus};

use super::chart::{Ink, Unit};
use super::parts::{Mood, badge, cell, figures, key, swatch, table};
use super::{Scene, SourceReading, lately, words};

/// In the order of [`SourceReading::outcomes`].
const OUTCOMES: [(Ink, &str); 8] = [
    (Ink::TEAL, "fresh in memory"),
    (Ink::AMBER, "past its TTL"),
    (Ink::GREEN, "known to be absent"),
    (Ink::BLUE, "stopped by the gate"),
    (Ink::VIOLET, "shared a load"),
    (Ink::ORANGE, "began a load"),
    (Ink::PINK, "origin too busy"),
    (Ink::RED, "origin down"),
];

pub(super) fn render(scene: &Scene) -> Markup {
    html! {
        @for source in scene.sources {
            section.card id=(format!("source-{}", source.name)) {
                header {
                    h2 { small { "Source" } (source.name) }
                    (key(&source.pattern))
                    .badges { (badges(&source.status)) }
                }
                .cells { (reads(scene, source)) (outcomes(scene, source)) (facts(source)) }
            }
        }
    }
}

fn badges(status: &SourceStatus) -> Markup {
    let (warm, gate) = (&status.warm, status.gate.as_ref().map(|gate| gate.state));
    html! {
        @if warm.running {
            (badge(Mood::Waiting, &format!("Warming, {}", words::share(warm.loaded, warm.listed))))
        }
        @match gate {
            None => {}
            Some(GateState::Built) => { (badge(Mood::Good, "Gate built")) }
            Some(GateState::TooLarge) => { (badge(Mood::Bad, "Gate too large")) }
            Some(GateState::Unlistable) => { (badge(Mood::Bad, "Gate open: keys cannot be listed")) }
            Some(_) => { (badge(Mood::Waiting, "Gate open until built")) }
        }
        @match status.stream.as_ref().map(|stream| stream.down.is_none()) {
            None => {}
            Some(true) => { (badge(Mood::Good, "Following changes")) }
            Some(false) => { (badge(Mood::Bad, "Stream down")) }
        }
    }
}

fn rates<'a>(history: &'a History, source: &SourceReading, outcome: &str) -> &'a [f32] {
    let its_history = history.sources.iter().find(|known| known.name == source.name);
    let series = its_history.and_then(|known| known.reads.iter().find(|series| series.name == outcome));
    series.map_or(&[], |series| &series.values)
}

fn reads(scene: &Scene, source: &SourceReading) -> Markup {
    let mut chart = scene.chart(Unit::Count);
    for ((outcome, _), (ink, _)) in source.outcomes().into_iter().zip(OUTCOMES) {
        chart = chart.area(ink, rates(scene.history, source, outcome).iter().copied());
    }
    let is_charted = scene.history.sources.iter().any(|known| known.name == source.name);
    let if_empty = if is_charted { "No reads in this time" } else { "No history is kept of this source yet" };
    cell("Reads a second", html! {}, chart.render("Reads a second, by outcome", if_empty))
}

fn outcomes(scene: &Scene, source: &SourceReading) -> Markup {
    let rows = source.outcomes().into_iter().zip(OUTCOMES).map(|((outcome, total), (ink, meaning))| {
        let rate = lately(rates(&scene.report.recent, source, outcome));
        html! {
            td { (swatch(ink)) (outcome) small { (meaning) } }
            td.faint[rate == 0.0] { (words::count(rate.ceil())) }
            td.faint[total == 0] { (words::count(total as f64)) }
        }
    });
    cell("Where reads ended", html! {}, table(&["Outcome", "A second", "In all"], rows, ""))
}

fn facts(source: &SourceReading) -> Markup {
    let (status, times) = (&source.status, &source.status.load_times);
    let mean = (times.count() > 0).then(|| times.total().as_secs_f64() * 1000.0 / times.count() as f64);
    let facts = [
        ("Queries saved", words::exact(source.queries_saved())),
        ("Queries made", words::exact(source.queries())),
        ("Mean query", mean.map_or("–".into(), words::millis)),
        ("Fresh values", words::exact(status.keys as u64)),
        ("Stale copies", words::exact(status.stale_copies as u64)),
        ("Remembered nulls", words::exact(status.nulls as u64)),
        ("Keys in the gate", status.gate.as_ref().map_or("no gate".into(), |gate| words::exact(gate.keys))),
        ("Memory", words::bytes(status.memory as f64)),
    ];
    let loader = html! {
        @if let Some(origin) = &source.origin { "loaded from " (origin) } @else { "loaded by the application" }
    };
    cell("So far", loader, figures(facts))
}
