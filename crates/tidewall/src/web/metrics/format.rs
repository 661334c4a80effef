//! The two text formats of a scrape.

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;

#[derive(Clone, Copy)]
pub(in crate::web) enum Format {
    OpenMetrics,
    /// Prometheus's own, which is all that `promtool` and older scrapers read.
    Classic,
}

impl Format {
    pub(in crate::web) fn accepted_by(headers: &HeaderMap) -> Self {
        let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        if accepted.any(|types| types.contains("application/openmetrics-text")) {
            Self::OpenMetrics
        } else {
            Self::Classic
        }
    }

    pub(in crate::web) fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Classic => "text/plain; version=0.0.4; charset=utf-8",
        }
    }

    /// `page` is OpenMetrics. The classic format differs in one thing: it describes a counter under the name of its
    /// samples, with `_total`.
    pub(super) fn convert(self, page: String) -> String {
        if let Self::OpenMetrics = self {
            return page;
        }
        let mut classic = String::with_capacity(page.len());
        let mut lines = page.split_inclusive('\n').peekable();
        while let Some(line) = lines.next() {
            let described = if line.starts_with("# HELP ") { lines.peek().copied() } else { Some(line) };
            match described.and_then(counter_of) {
                Some(name) => classic += &line.replacen(name, &format!("{name}_total"), 1),
                None => classic += line,
            }
        }
        classic
    }
}

fn counter_of(type_line: &str) -> Option<&str> {
    type_line.strip_prefix("# TYPE ")?.strip_suffix(" counter\n")
}
