//! All sources in one table, the worst first.

use maud::{Markup, html};
use tidewall_doctor::report::SourceSummary;

use super::parts::badge;
use super::source_state::{Freshness, Rank, State};
use super::{PageData, SourceSnapshot, View, format};

struct Row<'a> {
    source: &'a SourceSnapshot,
    summary: SourceSummary,
    state: State,
    freshness: Freshness,
}

/// A column of figures.
struct Column {
    /// Its name in the page's address.
    name: &'static str,
    heading: &'static str,
    meaning: &'static str,
    /// Whether a low figure is the worse, and so comes first.
    is_ascending: bool,
    value: fn(&Row) -> Option<f64>,
    text: fn(&Row, f64) -> String,
}

const BY_NAME: &str = "name";
const BY_STATE: &str = "";
const COLUMNS: [Column; 6] = [
    Column {
        name: "reads",
        heading: "Reads/s",
        meaning: "Reads a second",
        is_ascending: false,
        value: |row| Some(row.summary.reads_a_second.iter().sum::<f32>().into()),
        text: |_, reads| format::count(reads),
    },
    Column {
        name: "hits",
        heading: "Hit ratio",
        meaning: "The share of reads that memory answered",
        is_ascending: true,
        value: |row| row.summary.hit_ratio.map(f64::from),
        text: |_, ratio| format::share((ratio * 1e6).round() as u64, 1_000_000),
    },
    Column {
        name: "errors",
        heading: "Errors/s",
        meaning: "Reads that got an error, each second",
        is_ascending: false,
        value: |row| Some(row.summary.errors_a_second.into()),
        text: |_, errors| format::count(errors),
    },
    Column {
        name: "time",
        heading: "DB time/s",
        meaning: "The time that its queries took together, each second",
        is_ascending: false,
        value: |row| row.source.origin.as_ref().map(|_| row.summary.query_ms_a_second.into()),
        text: |_, millis| format::millis(millis),
    },
    Column {
        name: "memory",
        heading: "Memory",
        meaning: "The memory that its entries hold",
        is_ascending: false,
        value: |row| Some(row.source.status.memory as f64),
        text: |_, bytes| format::bytes(bytes),
    },
    Column {
        name: "freshness",
        heading: "Freshness",
        meaning: "How long a changed row's old value may be served",
        is_ascending: false,
        value: |row| Some(row.freshness.millis.unwrap_or(f64::MIN)),
        text: |row, _| row.freshness.label.clone(),
    },
];

pub(super) fn render(data: &PageData) -> Markup {
    if data.sources.is_empty() {
        return html! {};
    }
    let view = data.view;
    let mut rows: Vec<_> = data.sources.iter().map(|source| Row::of(data, source)).collect();
    let troubled = rows.iter().filter(|row| row.state.rank < Rank::Starting).count();
    let filter = view.filter.trim().to_lowercase();
    rows.retain(|row| row.matches(&filter));
    sort(&mut rows, view);
    html! {
        section #sources .card {
            header {
                h2 { "Sources" }
                span.aside {
                    @if rows.len() < data.sources.len() { (rows.len()) " of " }
                    (data.sources.len())
                    @if troubled > 0 { ", " strong.bad { (troubled) " in trouble" } }
                    ". Rates are of the last 10\u{a0}s."
                }
                input #filter type="search" value=(view.filter) placeholder="Filter by name or state"
                    aria-label="Filter the sources" autocomplete="off";
            }
            .rows {
                table {
                    thead {
                        tr {
                            (heading(view, BY_NAME, "Source", "Open one for its charts", true))
                            (heading(view, BY_STATE, "State", "The worst that is true of it", false))
                            @for column in &COLUMNS {
                                (heading(view, column.name, column.heading, column.meaning, column.is_ascending))
                            }
                        }
                    }
                    tbody { @for row in &rows { (row.render(data)) } }
                }
                @if rows.is_empty() { p.faint { "No source matches." } }
            }
        }
    }
}

/// Ties keep the order of the worst first, and rows with no figure come last.
fn sort(rows: &mut [Row], view: &View) {
    let column = COLUMNS.iter().find(|column| column.name == view.sort);
    rows.sort_by(|a, b| {
        let by_name = a.source.name.cmp(&b.source.name);
        let by_errors = b.summary.errors_a_second.total_cmp(&a.summary.errors_a_second);
        let by_state = a.state.rank.cmp(&b.state.rank).then(by_errors).then(by_name);
        let chosen = match column.map(|column| ((column.value)(a), (column.value)(b), column.is_ascending)) {
            Some((Some(a), Some(b), true)) => a.total_cmp(&b),
            Some((Some(a), Some(b), false)) => b.total_cmp(&a),
            Some((a, b, _)) => return b.is_some().cmp(&a.is_some()).then(by_state),
            None if view.sort == BY_NAME => by_name,
            None => by_state,
        };
        let chosen = if view.is_reversed { chosen.reverse() } else { chosen };
        chosen.then(by_state)
    });
}

fn heading(view: &View, name: &str, text: &str, meaning: &str, is_ascending: bool) -> Markup {
    let is_chosen = view.sort == name;
    let order = if is_ascending == view.is_reversed { "descending" } else { "ascending" };
    let link = view.link(|view| {
        view.is_reversed = is_chosen && !view.is_reversed;
        view.sort = name.into();
    });
    html! { th scope="col" aria-sort=[is_chosen.then_some(order)] { a href=(link) title=(meaning) { (text) } } }
}

impl<'a> Row<'a> {
    fn of(data: &PageData, source: &'a SourceSnapshot) -> Self {
        let summary = data.summary(source);
        let state = State::of(source, &summary, &data.report.findings);
        Self { source, summary, state, freshness: Freshness::of(source) }
    }

    fn matches(&self, lowercase: &str) -> bool {
        let source = self.source;
        let texts = [&source.name, &source.pattern, &self.state.label].into_iter().chain(&source.origin);
        texts.map(|text| text.to_lowercase()).any(|text| text.contains(lowercase))
    }

    fn render(&self, data: &PageData) -> Markup {
        let name = &self.source.name;
        let is_open = data.opened.is_some_and(|opened| opened.name == *name);
        html! {
            tr.opened[is_open] id=(format!("source-{name}")) {
                td.name { a href=(data.view.link(|view| view.source.clone_from(name))) title=(name) { (name) } }
                td.state {
                    (badge(self.state.severity(), &self.state.label))
                    @if let Some(cause) = &self.state.cause { small title=(cause) { (cause) } }
                }
                @for column in &COLUMNS {
                    @let value = (column.value)(self);
                    td.figure.faint[value.is_none_or(|value| value == 0.0)] data-label=(column.heading) {
                        (value.map_or("–".into(), |value| (column.text)(self, value)))
                    }
                }
            }
        }
    }
}
