//! Finds the index that a listing's keys come from, through aliases and views.
//!
//! It is a guess from the SQL's outline. A wrong one makes pages uneven, and loses no key.

use crate::sql::{Catalog, Column, Fault, Outline, Relation, Syntax, TableName};

const MOST_NESTED_VIEWS: usize = 8;

pub(super) struct KeyIndex {
    pub table: TableName,
    /// Its leading columns, each with the position of the listing's column that shows it.
    pub columns: Vec<(String, usize)>,
}

/// `positions` are those of the key's columns among `columns`.
pub(super) async fn find(
    catalog: &mut impl Catalog,
    sql: &str,
    columns: &[Column],
    positions: &[usize],
    syntax: &Syntax,
) -> Result<Option<KeyIndex>, Fault> {
    let mut origins = Vec::new();
    for &position in positions {
        let origin = origin_of(catalog, sql, &columns[position].name, syntax).await?;
        origins.extend(origin.map(|(table, column)| (table, column, position)));
    }
    let mut best: Option<KeyIndex> = None;
    for (nth, (table, ..)) in origins.iter().enumerate() {
        if origins[..nth].iter().any(|(earlier, ..)| earlier == table) {
            continue;
        }
        let indexes = match catalog.indexes(table).await {
            Err(Fault::Origin(_) | Fault::Rejected(_)) => continue,
            indexes => indexes?,
        };
        let shown = |name: &String| {
            let mut own =
                origins.iter().filter(|(own, column, _)| own == table && column.eq_ignore_ascii_case(name));
            Some((name.clone(), own.next()?.2))
        };
        for index in indexes.iter().filter(|index| !index.is_partial) {
            let columns: Vec<_> = index.columns.iter().map_while(shown).collect();
            if columns.len() > best.as_ref().map_or(0, |best| best.columns.len()) {
                best = Some(KeyIndex { table: table.clone(), columns });
            }
        }
    }
    Ok(best)
}

/// The table's column that a query's column shows.
async fn origin_of(
    catalog: &mut impl Catalog,
    sql: &str,
    column: &str,
    syntax: &Syntax,
) -> Result<Option<(TableName, String)>, Fault> {
    let mut found = selected(sql, column, syntax);
    for _ in 0..MOST_NESTED_VIEWS {
        let Some((table, column)) = &found else { break };
        match catalog.relation(table).await? {
            Relation::Table { .. } => return Ok(found),
            Relation::View(definition) => found = selected(&definition, column, syntax),
            Relation::Unknown => break,
        }
    }
    Ok(None)
}

/// The relation's column that the first SELECT gives under this name, unless it is computed.
fn selected(sql: &str, name: &str, syntax: &Syntax) -> Option<(TableName, String)> {
    let sql = Outline::parse(sql, syntax).ok()?;
    let select = sql.level(0).find(|&position| sql.is(position, &["SELECT"]))?;
    let first = select + 1 + usize::from(sql.is(select + 1, &["DISTINCT", "ALL"]));
    let items = sql.items(first..sql.table_clause_of(select)?);
    let is_name = |position: usize| sql.name(position).is_some_and(|own| own.eq_ignore_ascii_case(name));
    let (last, column) = match items.iter().find(|item| is_name(item.end - 1)) {
        Some(item) => {
            let end = sql.dotted_name(item.start)?.end;
            let alias_len = 1 + usize::from(sql.is(end, &["AS"]));
            if item.end > end + alias_len {
                return None;
            }
            (end - 1, sql.name(end - 1)?)
        }
        None => (items.iter().map(|item| item.end - 1).find(|&last| sql.is(last, &["*"]))?, name.into()),
    };
    let qualifier = if sql.follows(last, &["."]) { sql.name(last - 2) } else { None };
    let table = sql.tables().into_iter().find(|table| {
        qualifier.is_none() || table.alias == qualifier || Some(&table.name.name) == qualifier.as_ref()
    })?;
    (!table.may_be_local).then_some((table.name, column))
}
