//! A card for the shared tier, on a node that has one.

use maud::{Markup, html};

use super::parts::{Severity, badge, cell, figures};
use super::{PageData, format};

pub(super) fn render(data: &PageData) -> Markup {
    let Some(status) = data.server.shield.shared_status() else { return html! {} };
    let loads = figures([
        ("Answered by the tier", format::exact(status.hits)),
        ("Sent to an origin, under a lock", format::exact(status.locks_taken)),
        ("Waited for another node", format::exact(status.lock_waits)),
        ("Lost their lock", format::exact(status.locks_lost)),
    ]);
    let link = figures([
        ("Nodes", format::exact(status.nodes as u64)),
        ("Invalidations to send", format::exact(status.pending as u64)),
        ("Gaps", format::exact(status.gaps)),
        ("Failed calls", format::exact(status.errors)),
    ]);
    let trouble = status.down.as_deref().or(status.last_error.as_deref()).unwrap_or("None so far");
    html! {
        section #shared .card {
            header {
                h2 { "Shared tier" }
                .badges {
                    @if status.down.is_some() { (badge(Severity::Bad, "Down")) } @else { (badge(Severity::Good, "Connected")) }
                }
            }
            .cells {
                (cell("Loads", html! {}, loads))
                (cell("Link", html! {}, link))
                (cell("Last error", html! {}, html! { p.empty { (trouble) } }))
            }
        }
    }
}
