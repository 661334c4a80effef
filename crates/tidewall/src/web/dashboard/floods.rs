//! The three floods that would reach a database, and the reads that each protection has stopped.

use maud::{Markup, html};
use tidewall_doctor::report::Savings;

use super::chart::{Color, Unit};
use super::parts::{cell, swatch};
use super::{PageData, format};

type Protection = (Color, &'static str, fn(&Savings) -> u64);

const AGAINST_PENETRATION: [Protection; 2] = [
    (Color::BLUE, "Stopped by the Bloom gate", |savings| savings.gated),
    (Color::GREEN, "Answered by remembered nulls", |savings| savings.nulls),
];
const AGAINST_BREAKDOWN: [Protection; 2] = [
    (Color::VIOLET, "Shared one load", |savings| savings.joined),
    (Color::AMBER, "Got a stale copy", |savings| savings.stale),
];

pub(super) fn render(data: &PageData) -> Markup {
    if data.sources.is_empty() {
        return html! {};
    }
    let is_in_fleet = data.server.shield.shared_status().is_some();
    let batched =
        if is_in_fleet { "Batched, or from the shared tier" } else { "Batched into another's query" };
    let against_avalanche: [Protection; 2] = [
        (Color::GREY, "Queries answered", |savings| savings.queries),
        (Color::ORANGE, batched, |savings| savings.batched),
    ];
    html! {
        section #floods .card {
            header { h2 { "Floods" } span.aside { "Reads that each protection kept from the database, a second and in all." } }
            .cells {
                (flood(data, "Penetration", "keys that do not exist", AGAINST_PENETRATION))
                (flood(data, "Breakdown", "a crowd on one missing key", AGAINST_BREAKDOWN))
                (flood(data, "Avalanche", "many keys missing at once", against_avalanche))
            }
        }
    }
}

fn flood(data: &PageData, name: &str, meaning: &str, protections: [Protection; 2]) -> Markup {
    let mut chart = data.chart(Unit::Count);
    for (color, _, count) in protections {
        chart = chart.area(color, data.rates(count));
    }
    let body = html! {
        (chart.render(&format!("{name}: reads stopped a second"), "None in this time"))
        dl.facts {
            @for (color, what, count) in protections {
                dt { (swatch(color)) (what) }
                dd { (format::exact(count(&data.report.savings))) }
            }
        }
    };
    cell(name, html! { (meaning) }, body)
}
