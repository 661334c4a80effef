//! The dashboard: one page, rendered entirely on the server. Its script only fetches it again each second.
//!
//! The templates escape all that they are given, so a key stays text.

mod chart;
mod format;
mod keys;
mod memory;
mod origins;
mod overview;
mod parts;
mod shared;
mod sources;

use maud::{DOCTYPE, Markup, html};
use tidewall_doctor::report::{History, Report};
use tidewall_server::Server;

use self::chart::{Chart, Unit};
use super::sources::{SourceSnapshot, read_all};

/// Rates are shown as the mean of this many seconds, so that they can be read.
const RATE_WINDOW_SECONDS: usize = 3;

/// What a browser asked for.
pub(super) struct View {
    shows_hour: bool,
    /// Of each chart, in pixels.
    width: u32,
}

/// All that the sections draw from.
struct PageData<'a> {
    server: &'a Server,
    report: &'a Report,
    /// The span of time that the charts show.
    history: &'a History,
    sources: &'a [SourceSnapshot],
    width: u32,
}

impl View {
    pub(super) fn from_query(query: &str) -> Self {
        let value = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let width = value("width").and_then(|width| width.parse::<u32>().ok());
        Self { shows_hour: value("span") == Some("hour"), width: width.unwrap_or(400).clamp(200, 1200) }
    }

    pub(super) fn render(&self, server: &Server) -> String {
        let report = server.doctor.report();
        let sources = read_all(&server.shield);
        let history = if self.shows_hour { &report.hour } else { &report.recent };
        let data = PageData { server, report: &report, history, sources: &sources, width: self.width };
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
                    (self.masthead())
                    main {
                        (overview::render(&data))
                        (sources::render(&data))
                        (origins::render(&data))
                        (shared::render(&data))
                        (memory::render(&data))
                        (keys::render(&data))
                        (footer(server))
                    }
                }
            }
        };
        page.into_string()
    }

    fn masthead(&self) -> Markup {
        html! {
            header.masthead {
                img src="icon.svg" alt="" width="26" height="26";
                h1 { "Tidewall" }
                span #link .badge role="status" {}
                nav aria-label="Span of the charts" {
                    a href="./" aria-current=(!self.shows_hour) { "5 min" }
                    a href="?span=hour" aria-current=(self.shows_hour) { "1 hour" }
                }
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
        Chart::of_past(self.width, unit, &self.history.times)
    }
}

/// The present rate, from a series of the recent history.
fn current_rate(rates: &[f32]) -> f64 {
    let last = &rates[rates.len().saturating_sub(RATE_WINDOW_SECONDS)..];
    f64::from(last.iter().sum::<f32>()) / last.len().max(1) as f64
}
