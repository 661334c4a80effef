//! A UNION ALL with a numbered copy of the query for each key.
//!
//! Each copy is planned and run as the query alone would be, with its own LIMIT, groups and order.

use crate::mysql::plan::comparison::markers;
use crate::mysql::plan::query::{Query, extend_select_list};
use crate::mysql::plan::{keeping_order, outline};
use crate::sql::{Outline, Template, Usage};

/// The server's time for each copy grows with their number.
const MOST_COPIES: usize = 40;
/// Each copy opens its tables anew, which takes places in the server's cache of open tables.
const MOST_TABLES: usize = 200;
const MOST_BYTES: usize = 48 << 10;
/// Stands for a copy's number.
const NUMBER: &str = "tidewall_copy_number";

#[derive(Clone)]
pub(super) struct Copies {
    first: String,
    /// One copy is enough to show the compared columns' types, so these have NULLs there.
    others: String,
    pub most_keys: usize,
}

impl Copies {
    /// The error says why it cannot be copied.
    pub fn new(template: &Template, query: &Query) -> Result<Self, &'static str> {
        let own = outline(&template.sql);
        if own.all().any(|position| own.is(position, &["WITH"])) {
            return Err("it has a WITH");
        }
        if computes_with_placeholder(template, &own) {
            return Err(
                "it computes with a placeholder outside WHERE, so its types may differ from key to key",
            );
        }
        let most_keys =
            MOST_COPIES.min(MOST_TABLES / template.tables.len().max(1)).min(MOST_BYTES / query.sql.len());
        if most_keys < 2 || query.sql.contains(NUMBER) {
            return Err("it is too long");
        }
        let numbered = extend_select_list(&outline(&query.sql), &format!("{NUMBER} AS tidewall_key"));
        let first = keeping_order(&outline(&numbered.ok_or("it is not one SELECT from tables")?));
        let others = query.type_probes.iter().fold(first.clone(), |sql, probe| sql.replace(probe, "NULL"));
        Ok(Self { first, others, most_keys })
    }

    pub fn sql(&self, keys: usize) -> String {
        let copy = |number: usize| {
            let sql = if number == 0 { &self.first } else { &self.others };
            format!("({})", sql.replace(NUMBER, &number.to_string()))
        };
        (0..keys).map(copy).collect::<Vec<_>>().join(" UNION ALL ")
    }
}

fn computes_with_placeholder(template: &Template, sql: &Outline) -> bool {
    let filters = sql.all().filter(|&position| sql.is(position, &["WHERE"]));
    let filters: Vec<_> = filters.map(|position| sql.clause(position + 1)).collect();
    let is_in_filter = |marker: usize| filters.iter().any(|filter| filter.contains(&marker));
    markers(sql)
        .zip(&template.slots)
        .any(|(marker, slot)| slot.usage == Usage::Other && !is_in_filter(marker))
}
