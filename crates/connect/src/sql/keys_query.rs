//! Derives the listing of a query's keys, for a source that has no `keys-query`.

use super::analysis::SourceSql;
use super::source::{Lookup, Source};
use super::{Catalog, Driver, Fault, Template, Usage};
use crate::DefinitionError;

const REMEDY: &str = "add a `keys-query` that gives their placeholders as columns";

/// What can be told without the database: each placeholder must be compared with a column.
pub(super) fn may_be_derived<D: Driver>(source: &Source) -> bool {
    let Lookup::Query(query) = &source.lookup else { return false };
    let is_compared =
        |part| query.slots.iter().any(|slot| slot.part == part && matches!(slot.usage, Usage::Column { .. }));
    D::DIALECT.is_some() && !query.slots.is_empty() && (0..source.key.placeholders().len()).all(is_compared)
}

/// The inner error says why there is none.
pub(super) async fn derive<D: Driver>(
    session: &mut D::Session,
    source: &Source,
) -> Result<Result<Template, DefinitionError>, Fault> {
    let refuse = |why: &str| {
        Ok(Err(DefinitionError::new("query", format!("its keys cannot be listed: {why}"), REMEDY)))
    };
    let Some(dialect) = D::DIALECT else { return refuse("this database's SQL is not analysed") };
    let sql = SourceSql::read(session, source, D::SYNTAX, dialect).await?;
    let Some(mut reader) = session.reader() else { return refuse("this database's catalog is not read") };
    match sql.analyse(&mut Default::default(), &mut *reader).await?.map(|analysis| analysis.keys_query) {
        Ok(Some(listing)) => Ok(Template::listing("keys-query", &listing.sql, &source.key, D::SYNTAX)),
        Ok(None) => refuse("the columns of no one table spell every key that has a value"),
        Err(refusal) => refuse(&refusal.to_string()),
    }
}
