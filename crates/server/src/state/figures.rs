//! Named figures, which are sent as a map or as lines of INFO.

use std::fmt;

use tidewall_resp::Output;

pub(crate) enum Figure {
    Count(u64),
    Ratio(f64),
    Text(String),
    Nothing,
    /// It has no place in a line of INFO, and neither has a list.
    Map(Figures),
    List(Vec<Figure>),
}

/// Builds a `Vec` of names and figures.
macro_rules! figures {
    ($($name:literal => $figure:expr),* $(,)?) => {
        vec![$(($name, $crate::state::figures::Figure::from($figure))),*]
    };
}
pub(crate) use figures;

pub(crate) type Figures = Vec<(&'static str, Figure)>;

pub(crate) fn reply_with_map(figures: Figures, out: &mut Output) {
    out.map(figures.len());
    for (name, figure) in figures {
        out.bulk(name);
        reply_with(figure, out);
    }
}

fn reply_with(figure: Figure, out: &mut Output) {
    match figure {
        Figure::Count(count) => out.integer(count),
        Figure::Ratio(ratio) => out.double(ratio),
        Figure::Text(text) => out.bulk(text),
        Figure::Nothing => out.null(),
        Figure::Map(figures) => reply_with_map(figures, out),
        Figure::List(figures) => {
            out.array(figures.len());
            for figure in figures {
                reply_with(figure, out);
            }
        }
    }
}

/// `part / whole`, or 0 if the whole is nothing.
pub(crate) fn ratio(part: usize, whole: usize) -> Figure {
    Figure::Ratio(if whole == 0 { 0.0 } else { part as f64 / whole as f64 })
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Ratio(ratio) => write!(f, "{ratio:.2}"),
            Self::Text(text) => text.fmt(f),
            Self::Nothing | Self::Map(_) | Self::List(_) => Ok(()),
        }
    }
}

impl From<u64> for Figure {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<usize> for Figure {
    fn from(count: usize) -> Self {
        Self::Count(count as u64)
    }
}

impl From<bool> for Figure {
    fn from(truth: bool) -> Self {
        Self::Count(truth.into())
    }
}

impl From<&str> for Figure {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Figure {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Self>> From<Option<T>> for Figure {
    fn from(figure: Option<T>) -> Self {
        figure.map_or(Self::Nothing, Into::into)
    }
}
