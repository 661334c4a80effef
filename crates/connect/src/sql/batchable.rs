//! Decides whether a query's keys may share a statement.

use super::source::{Lookup, Source};
use super::volatility::{Period, VolatilitySearch};
use super::{BatchPlans, Driver, Fault, Outline, Plan, Session};

/// About how many [`plan`] sends for a join.
pub(super) const USUAL_STATEMENTS: u32 = 10;

type LayoutOf<D> = <<D as Driver>::Session as Session>::Layout;

/// Why a query is never batched, as far as its text tells.
pub(super) fn refusal<D: Driver>(source: &Source) -> Option<String> {
    let Lookup::Query(query) = &source.lookup else { return None };
    if D::DIALECT.is_none() {
        return Some("only MySQL's and PostgreSQL's queries are batched".into());
    }
    let placeholders = source.key.placeholders();
    if placeholders.is_empty() {
        return Some("it has only one key".into());
    }
    if let Some(unused) = (0..placeholders.len()).find(|&part| !query.uses(part)) {
        return Some(format!("it does not use {{{}}}", placeholders[unused].name()));
    }
    let sql = Outline::parse(&query.sql, D::SYNTAX).expect("a template's SQL has been parsed before");
    if sql.all().any(|position| sql.starts_lock(position)) {
        return Some("it locks rows".into());
    }
    sql.token_that_acts_per_call().map(|name| per_call(&format!("`{name}`")))
}

/// `single` is the plan of the source's query.
pub(super) async fn plan<D: Driver>(
    session: &mut D::Session,
    source: &Source,
    single: &Plan<LayoutOf<D>>,
) -> Result<BatchPlans<LayoutOf<D>>, Fault> {
    let Lookup::Query(query) = &source.lookup else { unreachable!("a table's own plan takes many keys") };
    if let Some(reason) = refusal::<D>(source) {
        return Ok(Err(reason));
    }
    let planning = async {
        let mut search = VolatilitySearch::new(session, D::SYNTAX, Period::OneStatement);
        match search.find_volatile(&query.sql).await? {
            Some(cause) => Ok(Err(per_call(&cause))),
            None => session.plan_batches(query, single).await,
        }
    };
    match planning.await {
        Err(
            Fault::Rejected(cause)
            | Fault::Data(cause)
            | Fault::InvalidParameter(cause)
            | Fault::Origin(cause),
        ) => Ok(Err(format!("the database refuses it for several keys: {cause}"))),
        outcome => outcome,
    }
}

fn per_call(cause: &str) -> String {
    format!("it uses {cause}, which may act differently for each key")
}
