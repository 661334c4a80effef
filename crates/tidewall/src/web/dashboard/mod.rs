//! The dashboard: one page, rendered entirely on the server. Its script only fetches it again each second.
//!
//! The templates escape all that they are given, so a key stays text.

mod chart;
mod floods;
mod format;
mod keys;
mod memory;
mod origins;
mod overview;
mod parts;
mod shared;
mod sizing;
mod source_card;
mod source_state;
mod source_table;
mod view;

use std::iter::zip;

use maud::{DOCTYPE, Markup, html};
use tidewall_doctor::report::{History, Report, Savings, SourceSummary};
use tidewall_server::Server;

use self::chart::{Chart, Unit};
pub(super) use self::view::View;
use super::sources::{SourceSnapshot, read_all};

/// Rates are shown as the mean of this many seconds, so that they can be read.
const RATE_WINDOW_SECONDS: usize = 3;
/// A report that is older has missed several of its turns.
const OUTDATED_MS: u64 = 5000;

/// All that the sections draw from.
struct PageData<'a> {
    server: &'a Server,
    view: &'a View,
    report: &'a Report,
    /// The span of time that the charts show.
    history: &'a History,
    sources: &'a [SourceSnapshot],
    opened: Option<&'a SourceSnapshot>,
}

pub(super) fn render(server: &Server, view: &View) -> String {
    let sources = read_all(&server.shield);
    let opened = match &sources[..] {
        [only] => Some(only),
        all => all.iter().find(|source| source.name == view.source),
    };
    let report = server.doctor.report(opened.map(|source| source.name.as_str()));
    let history = if view.shows_hour { &report.hour } else { &report.recent };
    let data = PageData { server, view, report: &report, history, sources: &sources, opened };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Tidewall" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                p #alarm .alarm role="alert" {}
                (masthead(view))
                main {
                    (outdated(&data))
                    (overview::render(&data))
                    (source_table::render(&data))
                    (source_card::render(&data))
                    (floods::render(&data))
                    (origins::render(&data))
                    (shared::render(&data))
                    (memory::render(&data))
                    (sizing::render(&data))
                    (keys::render(&data))
                    (footer(server))
                }
            }
        }
    };
    page.into_string()
}

fn masthead(view: &View) -> Markup {
    html! {
        header.masthead {
            img src="icon.svg" alt="" width="26" height="26";
            h1 { "Tidewall" }
            span #link .badge role="status" {}
            nav aria-label="Span of the charts" {
                a href=(view.link(|view| view.shows_hour = false)) aria-current=(!view.shows_hour) { "5 min" }
                a href=(view.link(|view| view.shows_hour = true)) aria-current=(view.shows_hour) { "1 hour" }
            }
        }
    }
}

/// The doctor waits for the store, and a page with no source does not.
fn outdated(data: &PageData) -> Markup {
    let age = data.server.shield.now().saturating_sub(data.report.now);
    html! {
        @if age >= OUTDATED_MS && data.report.now > 0 {
            p.alarm role="alert" {
                "These figures are " (format::period(age)) " old. A script or a transaction may be holding the server."
            }
        }
    }
}

fn footer(server: &Server) -> Markup {
    let port = server.settings().port;
    let uptime = server.vitals().uptime;
    html! {
        footer {
            "Tidewall " (env!("CARGO_PKG_VERSION"))
            @if port != 0 { " on port " (port) }
            ", up for " (format::period(uptime.as_millis() as u64)) ". "
            "Figures marked ≈ are estimates from a sample."
        }
    }
}

impl PageData<'_> {
    fn chart(&self, unit: Unit) -> Chart {
        Chart::of_past(self.view.width, unit, &self.history.times)
    }

    /// One count of all sources' savings, as a rate at each of the charts' times.
    fn rates(&self, count: fn(&Savings) -> u64) -> impl Iterator<Item = f32> {
        zip(&self.history.savings, &self.history.seconds)
            .map(move |(savings, seconds)| count(savings) as f32 / seconds)
    }

    /// It is all zeros for a source that a reload has just added.
    fn summary(&self, source: &SourceSnapshot) -> SourceSummary {
        let summaries = &self.report.sources;
        let place = summaries.binary_search_by(|summary| summary.name.cmp(&source.name));
        place.map(|index| summaries[index].clone()).unwrap_or_default()
    }
}

/// The present rate, from a series of the recent history.
fn current_rate(rates: &[f32]) -> f64 {
    let last = &rates[rates.len().saturating_sub(RATE_WINDOW_SECONDS)..];
    f64::from(last.iter().sum::<f32>()) / last.len().max(1) as f64
}
