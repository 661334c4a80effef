//! The query that leads from changed rows to their keys.

use crate::catalog::{Column, Name};
use crate::rules::KeyPart;
use crate::statement::Dialect;

/// A chain of joins from a changed row to a table whose columns give placeholders.
///
/// It may run at any time after the change is visible. Each table on the way has a trace for the rest of the chain,
/// so a change that breaks the chain meanwhile leads to the same keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub dialect: Dialect,
    /// The changed row's columns whose values go in.
    pub link: Vec<usize>,
    /// At least one. The first hop's `columns` are compared with the values of `link`, in order.
    pub hops: Vec<Hop>,
    /// What comes out: the result's nth column is for the nth part. `column` is a position in the last hop's table.
    pub parts: Vec<KeyPart>,
    /// The result's columns, one for each part.
    pub selected: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub table: Name,
    /// The names of the previous table's columns, which equal `columns` in order.
    pub previous: Vec<String>,
    pub columns: Vec<Column>,
}

impl Lookup {
    /// The statement for a batch, which gives at most `limit` distinct rows. A row with a NULL names no key.
    ///
    /// `batch` is not empty. Each of its rows has SQL for each link value: a marker, or a literal that the caller has
    /// made safe. It must compare as a value of the first hop's column does.
    pub fn sql(&self, batch: &[Vec<String>], limit: usize) -> String {
        let column = |hop: usize, name: &str| format!("t{hop}.{}", self.dialect.quote(name));
        let last = self.hops.len() - 1;
        let selected: Vec<_> = self.selected.iter().map(|selected| column(last, &selected.name)).collect();
        let mut sql = format!("SELECT DISTINCT {} FROM ", selected.join(", "));
        for (position, hop) in self.hops.iter().enumerate() {
            let table = format!("{} AS t{position}", hop.table.quoted(self.dialect));
            if position == 0 {
                sql += &table;
                continue;
            }
            let equalities = hop.columns.iter().zip(&hop.previous).map(|(own, previous)| {
                format!("{} = {}", column(position, &own.name), column(position - 1, previous))
            });
            sql += &format!(" JOIN {table} ON {}", equalities.collect::<Vec<_>>().join(" AND "));
        }
        let compared: Vec<_> = self.hops[0].columns.iter().map(|own| column(0, &own.name)).collect();
        let condition = match &compared[..] {
            [only] => format!("{only} IN ({})", batch.concat().join(", ")),
            _ => {
                let row = |values: &Vec<String>| {
                    let equalities =
                        compared.iter().zip(values).map(|(own, value)| format!("{own} = {value}"));
                    format!("({})", equalities.collect::<Vec<_>>().join(" AND "))
                };
                batch.iter().map(row).collect::<Vec<_>>().join(" OR ")
            }
        };
        format!("{sql} WHERE {condition} LIMIT {limit}")
    }
}
