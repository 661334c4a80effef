//! A card for each origin: how it is coping.

use maud::{Markup, html};
use tidewall_doctor::report::OriginHistory;
use tidewall_shield::{Origin, StreamStatus};

use super::chart::{Color, Unit};
use super::parts::{Severity, badge, cell, swatch};
use super::{PageData, current_rate, format};

pub(super) fn render(data: &PageData) -> Markup {
    html! { @for origin in data.server.shield.origins() { (card(data, &origin)) } }
}

fn card(data: &PageData, origin: &Origin) -> Markup {
    let name = origin.name();
    let status = origin.status();
    let unknown = OriginHistory::default();
    let [shown, recent] = [data.history, &data.report.recent]
        .map(|history| history.origins.iter().find(|known| known.name == name).unwrap_or(&unknown));
    let its_sources = data.sources.iter().filter(|source| source.origin.as_deref() == Some(name));
    let streams = its_sources.filter_map(|source| source.status.stream.as_ref());
    let worst_stream = streams.max_by_key(|stream| (stream.down.is_some(), stream.lag));
    let failures = current_rate(&recent.failures_a_second);
    html! {
        section.card id=(format!("origin-{name}")) {
            header {
                h2 { small { "Origin" } (name) }
                .badges {
                    @if status.queued > 0 {
                        (badge(Severity::Waiting, &format!("{} queued", format::count(status.queued as f64))))
                    }
                    @if failures > 0.0 { (badge(Severity::Bad, &format!("{} failing a second", format::count(failures)))) }
                    @if status.breaker_open {
                        (badge(Severity::Bad, "Breaker open"))
                    } @else {
                        (badge(Severity::Good, "Breaker closed"))
                    }
                }
            }
            .cells { (latency(data, shown, recent)) (concurrency(data, shown, origin)) (lag(data, shown, worst_stream)) }
        }
    }
}

fn latency(data: &PageData, shown: &OriginHistory, recent: &OriginHistory) -> Markup {
    let chart =
        data.chart(Unit::Millis).line(Color::BLUE, shown.latency_ms.iter().map(|mean| mean.map(f64::from)));
    let latest = recent.latency_ms.iter().rev().find_map(|&mean| mean);
    let aside = html! { @if let Some(mean) = latest { "last mean " (format::millis(mean.into())) } };
    cell("Latency", aside, chart.render("The mean time of queries", "No queries in this time"))
}

fn concurrency(data: &PageData, shown: &OriginHistory, origin: &Origin) -> Markup {
    let most = origin.limits().max_concurrency;
    let limit = origin.status().limit;
    let chart =
        data.chart(Unit::Count).area(Color::VIOLET, shown.running.iter().copied()).limit(Some(most as f64));
    let lowered = shown.limit.iter().map(|&limit| (1..most).contains(&limit).then_some(limit as f64));
    let was_lowered = lowered.clone().any(|limit| limit.is_some());
    let chart = chart.line(Color::BLUE, lowered);
    let chart = chart.line(Color::ORANGE, shown.breaker_open.iter().map(|&is_open| is_open.then_some(0.0)));
    let aside = html! {
        @if shown.breaker_open.contains(&true) { (swatch(Color::ORANGE)) "breaker open, " }
        @if was_lowered { (swatch(Color::BLUE)) }
        "limit " (limit) " of " (most)
    };
    cell(
        "Concurrency",
        aside,
        chart.render("The mean number of queries under way", "No queries in this time"),
    )
}

fn lag(data: &PageData, shown: &OriginHistory, stream: Option<&StreamStatus>) -> Markup {
    let Some(stream) = stream else {
        let hint =
            html! { p.empty { span { "Changes are not followed. See " code { "follow-changes" } "." } } };
        return cell("Stream lag", html! {}, hint);
    };
    if let Some(cause) = &stream.down {
        return cell("Stream lag", badge(Severity::Bad, "Down"), html! { p.empty { (cause) } });
    }
    let lags = shown.stream_lag_ms.iter().map(|lag| lag.map(|lag| lag as f64));
    let gaps = shown.stream_down.iter().map(|&is_down| is_down.then_some(0.0));
    let chart = data.chart(Unit::Millis).line(Color::TEAL, lags).line(Color::ORANGE, gaps);
    let aside = html! {
        @if shown.stream_down.contains(&true) { (swatch(Color::ORANGE)) "down, " }
        "now " (stream.lag.map_or("unknown".into(), |lag| format::millis(lag.as_secs_f64() * 1000.0)))
    };
    cell("Stream lag", aside, chart.render("How far the change stream is behind", "No lag has been reported"))
}
