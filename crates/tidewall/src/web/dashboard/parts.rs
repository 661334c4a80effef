//! The pieces that every section is made of.

use maud::{Markup, html};

use super::chart::Color;

#[derive(Clone, Copy)]
pub(super) enum Severity {
    Good,
    Waiting,
    Bad,
}

pub(super) fn badge(mood: Severity, text: &str) -> Markup {
    let class = match mood {
        Severity::Good => "good",
        Severity::Waiting => "waiting",
        Severity::Bad => "bad",
    };
    html! { span.badge.(class) { (text) } }
}

/// A third of a card. Its height is fixed, so that nothing moves as its contents change.
pub(super) fn cell(title: &str, aside: Markup, body: Markup) -> Markup {
    html! {
        .cell {
            header { h3 { (title) } span.aside { (aside) } }
            .body { (body) }
        }
    }
}

pub(super) fn swatch(color: Color) -> Markup {
    html! { i.swatch.(color.class()) {} }
}

/// A key or a prefix, which is whatever a client chose to send.
pub(super) fn key(text: &str) -> Markup {
    html! { code title=(text) { (text) } }
}

/// Sentences in which names are set off as Markdown's code spans are.
pub(super) fn prose(text: &str) -> Markup {
    let Some(start) = text.find('`') else { return html! { (text) } };
    let rest = text[start..].trim_start_matches('`');
    let fence = &text[start..text.len() - rest.len()];
    let Some((name, after)) = rest.split_once(fence) else { return html! { (text) } };
    let unpadded = name.strip_prefix(' ').and_then(|name| name.strip_suffix(' ')).filter(|_| fence.len() > 1);
    html! { (text[..start]) code { (unpadded.unwrap_or(name)) } (prose(after)) }
}

/// Names and their figures, one under another.
pub(super) fn figures<const N: usize>(figures: [(&str, String); N]) -> Markup {
    html! { dl.facts { @for (name, figure) in figures { dt { (name) } dd { (figure) } } } }
}

/// A table whose first column takes the room that the others leave. Each row is its cells.
pub(super) fn table(headings: &[&str], rows: impl IntoIterator<Item = Markup>, if_empty: &str) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() {
            p.empty { (if_empty) }
        } @else {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for row in rows { tr { (row) } } }
            }
        }
    }
}
