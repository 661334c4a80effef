//! From one changed row to what it invalidates.

use tidewall_shield::{FlushCause, Fold};

use super::invalidations::Invalidations;
use super::watch::{Target, Watch, encode};
use crate::sql::Parts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Insert,
    Update,
    Delete,
}

/// What the log says of one column in one image of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Datum {
    Null,
    /// Its key text.
    Value(Vec<u8>),
    /// The key text of a value that its collation finds equal to it.
    Alike(Vec<u8>),
    Unknown,
}

/// A changed row. Columns are numbered as they were for [`Route::new`].
pub(crate) trait RowChange {
    fn operation(&self) -> Operation;

    /// It is not asked of an insert.
    fn before(&self, column: usize) -> Datum;

    /// It is not asked of a delete.
    fn after(&self, column: usize) -> Datum;

    /// Whether an update is sure to have left the column as it was, even if its value is unknown.
    fn is_unchanged(&self, column: usize) -> bool;

    /// Why a column may be [unknown](Datum::Unknown).
    fn cause_of_unknown(&self) -> FlushCause {
        FlushCause::RowImage
    }
}

/// A watch, with the places of its columns in the log's rows.
pub(crate) struct Route {
    pub watch: Watch,
    /// `None` for a column that the log lacks.
    columns: Vec<Option<usize>>,
    /// `None` if any update may matter.
    mentioned: Option<Vec<usize>>,
}

/// A column that a watch needs is not in the image.
struct Unknown;

impl Route {
    pub fn new(watch: Watch, position: impl Fn(&str) -> Option<usize>) -> Self {
        let columns = watch.columns.iter().map(|name| position(name)).collect();
        let mentioned = watch
            .mentioned
            .as_ref()
            .and_then(|names| names.iter().chain(&watch.columns).map(|name| position(name)).collect());
        Self { watch, columns, mentioned }
    }

    pub fn trace(&self, row: &impl RowChange, invalidations: &mut Invalidations) {
        let watch = &self.watch;
        let operation = row.operation();
        if invalidations.is_complete(watch.source) || self.is_unaffected_by(row) {
            return;
        }
        if let Target::Source(_) = watch.target {
            return invalidations.flush(watch.source, watch.flush(FlushCause::Untraced, operation));
        }
        let images = match operation {
            Operation::Insert => [None, Some(self.parts(|column| row.after(column)))],
            Operation::Delete => [Some(self.parts(|column| row.before(column))), None],
            Operation::Update => {
                // Either image gives the value of a column that has not changed.
                let either = |column, own: Datum, other: &dyn Fn(usize) -> Datum| match own {
                    Datum::Unknown if row.is_unchanged(column) => other(column),
                    own => own,
                };
                let before = |column| either(column, row.before(column), &|column| row.after(column));
                let after = |column| either(column, row.after(column), &|column| row.before(column));
                let stays = self.columns.iter().all(|column| column.is_some_and(|at| row.is_unchanged(at)));
                [(!stays).then(|| self.parts(before)), Some(self.parts(after))]
            }
        };
        // The keys that a row leaves have lost it, as if it had been deleted.
        for (parts, operation) in images.into_iter().zip([Operation::Delete, Operation::Insert]) {
            match parts {
                Some(Ok(Some(parts))) => invalidations.add(watch.source, &watch.target, parts),
                Some(Err(Unknown)) => {
                    invalidations.flush(watch.source, watch.flush(row.cause_of_unknown(), operation));
                }
                Some(Ok(None)) | None => {}
            }
        }
    }

    fn is_unaffected_by(&self, row: &impl RowChange) -> bool {
        let are_unchanged = |columns: &Vec<usize>| columns.iter().all(|&column| row.is_unchanged(column));
        row.operation() == Operation::Update && self.mentioned.as_ref().is_some_and(are_unchanged)
    }

    /// `None` for an image with a NULL, which equals nothing and so bears on no key.
    fn parts(&self, datum: impl Fn(usize) -> Datum) -> Result<Option<Parts>, Unknown> {
        let mut parts = Vec::with_capacity(self.columns.len());
        for (nth, column) in self.columns.iter().enumerate() {
            match column.map_or(Datum::Unknown, &datum) {
                Datum::Null => return Ok(None),
                Datum::Value(text) => parts.push(text),
                Datum::Alike(text) if self.takes_any_spelling(nth) => parts.push(text),
                Datum::Alike(_) | Datum::Unknown => {}
            }
        }
        if parts.len() == self.columns.len() {
            Ok(encode(parts, &self.watch.encodings))
        } else {
            Err(Unknown)
        }
    }

    fn takes_any_spelling(&self, nth: usize) -> bool {
        match &self.watch.target {
            Target::Group(grouping) => grouping.parts()[nth].1 == Fold::Text,
            Target::Link(_) => true,
            Target::Key(_) | Target::Source(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::NewKeys;
    use crate::table_name::TableName;

    /// The columns `id`, `owner` and `note`. `?` is unknown, `=` is unknown and unchanged, and `-` is NULL.
    struct Row(Option<[&'static str; 3]>, Option<[&'static str; 3]>);

    fn datum(text: &str) -> Datum {
        match text {
            "?" | "=" => Datum::Unknown,
            "-" => Datum::Null,
            _ => Datum::Value(text.into()),
        }
    }

    impl RowChange for Row {
        fn operation(&self) -> Operation {
            match self {
                Self(None, _) => Operation::Insert,
                Self(_, None) => Operation::Delete,
                _ => Operation::Update,
            }
        }

        fn before(&self, column: usize) -> Datum {
            datum(self.0.unwrap()[column])
        }

        fn after(&self, column: usize) -> Datum {
            datum(self.1.unwrap()[column])
        }

        fn is_unchanged(&self, column: usize) -> bool {
            let both = [self.0.unwrap()[column], self.1.unwrap()[column]];
            both.contains(&"=") || (both[0] == both[1] && both[0] != "?")
        }
    }

    #[test]
    fn a_row_gives_its_old_and_new_keys_or_else_a_flush() {
        let key = "k:{owner}".parse().unwrap();
        let watch = Watch {
            mentioned: Some(vec!["id".into()]),
            new_keys: NewKeys::FromNewRows,
            ..Watch::declared(0, "query", TableName::parse("t"), Some(&key))
        };
        let route = Route::new(watch, |name| ["id", "owner", "note"].iter().position(|own| *own == name));
        for (row, expected) in [
            (Row(None, Some(["1", "a", "?"])), "k:a"),
            (Row(Some(["1", "a", "?"]), None), "k:a"),
            (Row(Some(["1", "a", "x"]), Some(["1", "b", "x"])), "k:a k:b"),
            (Row(Some(["1", "-", "x"]), Some(["1", "b", "x"])), "k:b"),
            (Row(Some(["1", "a", "x"]), Some(["1", "a", "y"])), ""),
            (Row(Some(["=", "=", "?"]), Some(["=", "=", "y"])), ""),
            (Row(Some(["1", "a", "x"]), Some(["2", "=", "x"])), "k:a"),
            (Row(Some(["?", "=", "?"]), Some(["2", "a", "x"])), "k:a"),
            (Row(Some(["1", "?", "?"]), Some(["1", "b", "x"])), "flush k:b"),
            (Row(Some(["1", "?", "?"]), None), "flush"),
            (Row(Some(["1", "=", "?"]), Some(["2", "=", "x"])), "flush and open the gate"),
        ] {
            let mut invalidations = Invalidations::default();
            route.trace(&row, &mut invalidations);
            assert_eq!(invalidations.describe(0), expected, "{:?} to {:?}", row.0, row.1);
        }
    }
}
