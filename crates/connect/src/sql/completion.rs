//! Widens the gate's listing to hold every key whose row could appear without an invalidation.
//!
//! A row starts to match `due <= now()` with no change and no DEL. So such conditions are left out of the listing,
//! which then holds more keys than exist. Where they cannot be left out, there is no listing.

use super::outline::{SET_OPERATORS, Span};
use super::source::{Lookup, Source};
use super::volatility::{Period, VolatilitySearch};
use super::{Catalog, Fault, Outline, Syntax, Template};

/// With one of these, letting more rows through WHERE can take rows out of the result.
const NOT_MONOTONIC: &[&str] = &["LIMIT", "OFFSET", "FETCH", "HAVING", "EXCEPT", "MINUS"];

pub(super) enum KeyListing<T = Template> {
    Listed(T),
    /// Why no listing holds every key, and the remedy.
    Impossible(String),
}

pub(super) async fn complete(
    catalog: &mut impl Catalog,
    source: &Source,
    listing: &Template,
    syntax: &Syntax,
) -> Result<KeyListing, Fault> {
    let outline = Outline::parse(&listing.sql, syntax).expect("a template's SQL has been parsed before");
    let mut search = VolatilitySearch::new(catalog, syntax, Period::Unbounded);
    for table in &listing.tables {
        search.look_up(&table.name).await?;
    }
    let mut edits = Vec::new();
    for condition in removable_conditions(&outline) {
        // A table source's keys are invalidated only for changes to its own table.
        let reads_other_rows = matches!(source.lookup, Lookup::Table(_))
            && condition.clone().any(|position| {
                outline.starts_query(position)
                    || (outline.follows(position, &["IN"]) && !outline.is(position, &["("]))
            });
        if reads_other_rows || search.find_volatile(outline.text(condition.clone())).await?.is_some() {
            edits.push((condition, "1 = 1".into()));
        }
    }
    let sql = outline.replace(edits);
    Ok(match search.find_volatile(&sql).await? {
        None => KeyListing::Listed(Template { sql, ..listing.clone() }),
        Some(cause) => KeyListing::Impossible(format!(
            "its keys depend on {cause}, so a row may appear with no change; list them from tables, in a \
             `keys-query` without that, or remove `bloom`"
        )),
    })
}

/// The conditions that AND joins in the outermost WHERE clauses, if leaving one out can only add rows.
fn removable_conditions(sql: &Outline) -> Vec<Span> {
    let outermost: Vec<_> = sql.level(0).collect();
    let computes_columns = |&select: &usize| {
        sql.is(select, &["SELECT"]) && sql.clause(select).any(|position| sql.is(position, &["("]))
    };
    if outermost.iter().any(|&position| sql.is(position, NOT_MONOTONIC))
        || outermost.iter().any(computes_columns)
    {
        return Vec::new();
    }
    let clauses = outermost.iter().filter(|&&position| sql.is(position, &["WHERE"]));
    let mut pending: Vec<_> = clauses.map(|position| sql.clause(position + 1)).collect();
    let mut conditions = Vec::new();
    while let Some(span) = pending.pop() {
        let parts = sql.conjuncts(span.clone());
        let is_bracketed = sql.is(span.start, &["("]) && sql.inside(span.start).end + 1 == span.end;
        let holds_query = sql.starts_query(span.start + 1)
            || sql.level(span.start + 1).any(|position| sql.is(position, SET_OPERATORS));
        if parts.len() != 1 {
            pending.extend(parts);
        } else if is_bracketed && !holds_query {
            pending.push(sql.inside(span.start));
        } else {
            conditions.push(span);
        }
    }
    conditions.sort_by_key(|condition| condition.start);
    conditions
}
