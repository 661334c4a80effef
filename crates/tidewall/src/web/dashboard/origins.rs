//! A card for each origin: how it is coping.

use maud::{Markup, html};
use tidewall_doctor::report::OriginHistory;
use tidewall_shield::{Origin, StreamStatus};

use super::chart::{Ink, Unit};
use super::parts::{Mood, badge, cell, swatch};
use super::{Scene, lately, words};

pub(super) fn render(scene: &Scene) -> Markup {
    html! { @for origin in scene.server.shield.origins() { (card(scene, &origin)) } }
}

fn card(scene: &Scene, origin: &Origin) -> Markup {
    let (name, status, unknown) = (origin.name(), origin.status(), OriginHistory::default());
    let [shown, recent] = [scene.history, &scene.report.recent]
        .map(|history| history.origins.iter().find(|known| known.name == name).unwrap_or(&unknown));
    let its_sources = scene.sources.iter().filter(|source| source.origin.as_deref() == Some(name));
    let streams = its_sources.filter_map(|source| source.status.stream.as_ref());
    let worst_stream = streams.max_by_key(|stream| (stream.down.is_some(), stream.lag));
    let failures = lately(&recent.failures_a_second);
    html! {
        section.card id=(format!("origin-{name}")) {
            header {
                h2 { small { "Origin" } (name) }
                .badges {
                    @if status.queued > 0 {
                        (badge(Mood::Waiting, &format!("{} keys queued", words::count(status.queued as f64))))
                    }
                    @if failures > 0.0 { (badge(Mood::Bad, &format!("{} failing a second", words::count(failures)))) }
                    @if status.breaker_open {
                        (badge(Mood::Bad, "Breaker open"))
                    } @else {
                        (badge(Mood::Good, "Breaker closed"))
                    }
                }
            }
            .cells { (latency(scene, shown, recent)) (concurrency(scene, shown, origin)) (lag(scene, shown, worst_stream)) }
        }
    }
}

fn latency(scene: &Scene, shown: &OriginHistory, recent: &OriginHistory) -> Markup {
    let chart =
        scene.chart(Unit::Millis).line(Ink::BLUE, shown.latency_ms.iter().map(|mean| mean.map(f64::from)));
    let latest = recent.latency_ms.iter().rev().find_map(|&mean| mean);
    let aside = html! { @if let Some(mean) = latest { "last mean " (words::millis(mean.into())) } };
    cell("Latency", aside, chart.render("The mean time of queries", "No queries in this time"))
}

fn concurrency(scene: &Scene, shown: &OriginHistory, origin: &Origin) -> Markup {
    let limit = origin.limits().max_concurrency;
    let chart =
        scene.chart(Unit::Count).area(Ink::VIOLET, shown.running.iter().copied()).limit(Some(limit as f64));
    let chart = chart.line(Ink::ORANGE, shown.breaker_open.iter().map(|&is_open| is_open.then_some(0.0)));
    let aside = html! {
        @if shown.breaker_open.contains(&true) { (swatch(Ink::ORANGE)) "breaker open, " }
        "limit " (limit)
    };
    cell(
        "Concurrency",
        aside,
        chart.render("The mean number of queries under way", "No queries in this time"),
    )
}

fn lag(scene: &Scene, shown: &OriginHistory, stream: Option<&StreamStatus>) -> Markup {
    let Some(stream) = stream else {
        let hint =
            html! { p.empty { span { "Changes are not followed. See " code { "follow-changes" } "." } } };
        return cell("Stream lag", html! {}, hint);
    };
    if let Some(cause) = &stream.down {
        return cell("Stream lag", badge(Mood::Bad, "Down"), html! { p.empty { (cause) } });
    }
    let lags = shown.stream_lag_ms.iter().map(|lag| lag.map(|lag| lag as f64));
    let gaps = shown.stream_down.iter().map(|&is_down| is_down.then_some(0.0));
    let chart = scene.chart(Unit::Millis).line(Ink::TEAL, lags).line(Ink::ORANGE, gaps);
    let aside = html! {
        @if shown.stream_down.contains(&true) { (swatch(Ink::ORANGE)) "down, " }
        "now " (stream.lag.map_or("unknown".into(), |lag| words::millis(lag.as_secs_f64() * 1000.0)))
    };
    cell("Stream lag", aside, chart.render("How far the change stream is behind", "No lag has been reported"))
}
