//! What a browser asked for. All of it is in the page's address, so any view can be bookmarked.

use form_urlencoded::{Serializer, parse};

#[derive(Clone)]
pub(in crate::web) struct View {
    pub(super) shows_hour: bool,
    /// Of each chart, in pixels.
    pub(super) width: u32,
    /// The name of a column of the table of sources, or empty.
    pub(super) sort: String,
    pub(super) is_reversed: bool,
    pub(super) filter: String,
    /// The name of the source that is open, or empty.
    pub(super) source: String,
}

impl View {
    pub(in crate::web) fn from_query(query: &str) -> Self {
        let value = |name: &str| {
            let found = parse(query.as_bytes()).find(|pair| pair.0 == name);
            found.map(|pair| pair.1.into_owned()).unwrap_or_default()
        };
        Self {
            shows_hour: value("span") == "hour",
            width: value("width").parse::<u32>().unwrap_or(400).clamp(200, 1200),
            sort: value("sort"),
            is_reversed: value("order") == "reversed",
            filter: value("filter"),
            source: value("source"),
        }
    }

    /// The relative address of this view, after a change.
    pub(super) fn link(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut view = self.clone();
        change(&mut view);
        let pairs = [
            ("span", if view.shows_hour { "hour" } else { "" }),
            ("sort", view.sort.as_str()),
            ("order", if view.is_reversed { "reversed" } else { "" }),
            ("filter", view.filter.as_str()),
            ("source", view.source.as_str()),
        ];
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        format!("?{}", Serializer::new(String::new()).extend_pairs(given).finish())
    }
}
