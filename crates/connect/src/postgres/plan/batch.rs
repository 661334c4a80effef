//! The statement for several keys of a query.
//!
//! The query stays as it is, and runs once for each key as a LATERAL subquery, with that key's row in the place of its
//! parameters. So it means for each key what it means alone. The saving is in planning it once, and in round trips.

use std::iter;
use std::sync::Arc;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{Bound, Layout, Signature, Statement, rows_then};
use crate::postgres::Postgres;
use crate::postgres::catalog::Types;
use crate::postgres::types::Kind;
use crate::postgres::untyped::Untyped;
use crate::sql::{BATCH_LIMIT, BatchPlan, BatchPlans, Driver, Fault, Outline, Plan, Template, Token};

pub(crate) async fn plan_batch(
    client: &Client,
    query: &Template,
    single: &Plan<Layout>,
) -> Result<BatchPlans<Layout>, Fault> {
    let parameter_types = &single.layout.signature.parameter_types;
    let types = Types::read(client, parameter_types).await?;
    let mut type_names = Vec::new();
    for &oid in parameter_types {
        let parameter = types.resolve(oid)?;
        // A domain's constraints must reject a key before the query runs, and arrays do not nest.
        if types.is_domain(oid) || matches!(parameter.kind, None | Some(Kind::Array(_))) {
            return Ok(Err(
                "a placeholder's type is an array, a domain or one that cannot be rendered".into()
            ));
        }
        type_names.push(parameter.name);
    }
    // The query's own text gives the signature, so a parameter whose type has changed is noticed here too.
    let signature = Signature::sql(&query.sql, type_names.len(), &single.layout.guard.unchanged);
    let sql = rows_then(&for_each_key(query, &type_names), &signature);

    let no_keys = values(type_names.iter().map(|_| iter::empty()));
    let no_keys: Vec<_> = no_keys.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect();
    client.query_typed(&sql, &no_keys).await?;

    let mut plan = single.clone();
    plan.layout.statement = Statement::QueryBatch(sql);
    plan.layout.field_types.insert(0, Type::INT8.oid());
    plan.layout.kinds.insert(0, Some(Kind::Int));
    Ok(Ok(vec![BatchPlan { plan: Arc::new(plan), most_keys: BATCH_LIMIT }]))
}

/// Its parameters follow the query's own, and are an array for each of those.
fn for_each_key(query: &Template, type_names: &[String]) -> String {
    let sql = Outline::parse(&query.sql, Postgres::SYNTAX).expect("a template's SQL has been parsed before");
    let markers = sql.all().filter(|&position| matches!(sql.tokens[position], Token::Marker(_)));
    let columns: Vec<_> = (1..=type_names.len()).map(|number| format!("tidewall_{number}")).collect();
    let for_one_key = sql.replace(
        markers
            .zip(&columns)
            .map(|(marker, column)| (marker..marker + 1, format!("(tidewall_keys.{column})"))),
    );
    // Subqueries hide the batch's size from the planner, which would spend time compiling a large one.
    let arrays = type_names.iter().zip(type_names.len() + 1..);
    let arrays: Vec<_> = arrays.map(|(name, number)| format!("(SELECT ${number}::{name}[])")).collect();
    // OFFSET keeps the planner from merging the query into a join, which would lose each key's order.
    format!(
        "SELECT tidewall_keys.tidewall_ordinal - 1, tidewall_row.* \
         FROM unnest({}) WITH ORDINALITY AS tidewall_keys({}, tidewall_ordinal), \
         LATERAL (SELECT * FROM ({for_one_key}) AS q OFFSET 0) AS tidewall_row",
        arrays.join(", "),
        columns.join(", ")
    )
}

/// A NULL for each of the query's parameters, and then an array of the keys' texts for each. The server reads an
/// element as it would the parameter.
pub(super) fn values(parameters: impl ExactSizeIterator<Item = impl Iterator<Item = String>>) -> Vec<Bound> {
    let nulls = iter::repeat_n(None, parameters.len());
    let texts = nulls.chain(parameters.map(|texts| Some(array_literal(texts))));
    texts.map(|text| (Box::new(Untyped(text)) as _, Type::UNKNOWN)).collect()
}

fn array_literal(texts: impl Iterator<Item = String>) -> String {
    let mut array = String::from("{");
    for text in texts {
        array.push_str(if array.len() == 1 { "\"" } else { ",\"" });
        for character in text.chars() {
            if matches!(character, '"' | '\\') {
                array.push('\\');
            }
            array.push(character);
        }
        array.push('"');
    }
    array + "}"
}
