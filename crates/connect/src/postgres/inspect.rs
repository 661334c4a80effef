//! The catalog as the analysis of a source's SQL needs it.
//!
//! Names are resolved against a given search path, since the role that asks may not be the one that loads.

use async_trait::async_trait;
use tidewall_analysis::{
    Column, Comparison, Fold, Function, FunctionBody, FunctionKind, Name, Relation, Table, View,
};
use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Row};

use super::catalog::Types;
use super::types::{Kind, PgType};
use crate::sql::{CatalogReader, Fault};

pub(super) const SEARCH_PATH: &str = "SELECT unnest(current_schemas(true))::text";

/// The relation that `wanted(schema, name)` stands for under the search path `$1`.
pub(super) const FIND_RELATION: &str = "
SELECT c.oid, c.xmin, nspname, relname, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = wanted.name::name AND coalesce(nspname = wanted.schema::name, nspname::text = ANY($1))
ORDER BY array_position($1, nspname::text) LIMIT 1";

/// The functions that it may stand for.
pub(super) const FIND_FUNCTIONS: &str = "
SELECT p.oid, p.xmin FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE proname = wanted.name::name AND coalesce(nspname = wanted.schema::name, nspname::text = ANY($1))";

const RELATION: &str = "
SELECT c.oid, nspname::text, relname::text, relkind::text
FROM (SELECT $2, $3) AS wanted(schema, name), LATERAL ({FIND_RELATION}) AS c";

const COLUMNS: &str = "
SELECT attname::text AS name, attnum, atttypid, NOT attnotnull AS is_nullable, attgenerated = 'v' AS is_virtual,
       CASE WHEN NOT collisdeterministic THEN collname::text END AS loose_collation
FROM pg_attribute LEFT JOIN pg_collation o ON o.oid = attcollation
WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// An expression's place among the columns is 0.
const INDEXES: &str = "
SELECT indisprimary, ARRAY(SELECT unnest(indkey[0:indnkeyatts - 1]))
FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
WHERE indrelid = $1 AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash') ORDER BY indexrelid";

/// Printing a view locks its tables, so it gives way to a migration. The settings end with the statement.
const VIEW: &str = "
SELECT pg_get_viewdef(oid)
FROM (SELECT $2 AS oid, set_config('lock_timeout', '500ms', true),
             set_config('search_path', (SELECT string_agg(quote_ident(name), ',') FROM unnest($1) AS name), true)
      OFFSET 0) AS settings";

/// For an aggregate, its support functions count. IMMUTABLE is not believed of a body that names a table.
const FUNCTIONS: &str = r#"
SELECT own.prokind IN ('a', 'w') AS is_aggregate, own.proretset, own.pronamespace = 'pg_catalog'::regnamespace AS is_built_in,
       p.provolatile::text AS volatility, lanname IN ('c', 'internal') AS is_native,
       lanname NOT IN ('c', 'internal') AND (
           p.prosrc ~* '\mexecute\M'
           OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid
                                              AND refclassid = 'pg_class'::regclass)
           OR EXISTS (SELECT FROM regexp_matches(p.prosrc, '\m(?:from|join)\s+(?:"?\w+"?\.)?"?(\w+)', 'gi') AS found(part)
                      JOIN pg_class ON relname IN (part[1]::name, lower(part[1])::name))
       ) AS names_tables
FROM (SELECT $2, $3) AS wanted(schema, name), LATERAL ({FIND_FUNCTIONS}) AS found
JOIN pg_proc own ON own.oid = found.oid LEFT JOIN pg_aggregate ON aggfnoid = own.oid
JOIN pg_proc p ON p.oid IN (own.oid, aggtransfn::oid, aggfinalfn::oid) JOIN pg_language l ON l.oid = p.prolang"#;

pub(super) struct Inspector<'a> {
    client: &'a Client,
    /// Until it is needed, `None` stands for the session's own.
    search_path: Option<Vec<String>>,
}

impl<'a> Inspector<'a> {
    pub fn new(client: &'a Client, search_path: Option<Vec<String>>) -> Self {
        Self { client, search_path }
    }

    async fn search_path(&mut self) -> Result<Vec<String>, Fault> {
        if self.search_path.is_none() {
            let rows = self.client.query_typed(SEARCH_PATH, &[]).await?;
            self.search_path = Some(rows.iter().map(|row| row.get(0)).collect());
        }
        Ok(self.search_path.clone().unwrap_or_default())
    }

    async fn find(&mut self, sql: &str, name: &Name) -> Result<Vec<Row>, Fault> {
        let sql = sql.replace("{FIND_RELATION}", FIND_RELATION).replace("{FIND_FUNCTIONS}", FIND_FUNCTIONS);
        let path = self.search_path().await?;
        let parameters =
            [(&path as _, Type::TEXT_ARRAY), (&name.schema as _, Type::TEXT), (&name.name as _, Type::TEXT)];
        Ok(self.client.query_typed(&sql, &parameters).await?)
    }

    async fn view(&mut self, oid: Oid, name: Name, columns: &[Row]) -> Result<View, Fault> {
        let path = self.search_path().await?;
        let row = self.client.query_typed_one(VIEW, &[(&path, Type::TEXT_ARRAY), (&oid, Type::OID)]).await?;
        let sql = row.get::<_, Option<&str>>(0).ok_or(Fault::Stale)?.trim().trim_end_matches(';').into();
        let columns = columns.iter().map(|column| column.get("name")).collect();
        Ok(View { name, sql, columns, default_schema: None })
    }

    async fn table(&self, oid: Oid, name: Name, rows: &[Row]) -> Result<Table, Fault> {
        let type_oids: Vec<Oid> = rows.iter().map(|row| row.get("atttypid")).collect();
        let types = Types::read(self.client, &type_oids).await?;
        let mut columns = Vec::new();
        for (row, &type_oid) in rows.iter().zip(&type_oids) {
            columns.push(Column {
                name: row.get("name"),
                comparison: comparison(types.resolve(type_oid)?, row.get("loose_collation")),
                is_nullable: row.get("is_nullable"),
                is_virtual: row.get("is_virtual"),
                is_invisible: false,
            });
        }
        // Loads are refused under any policy that could hide a row, so no policy bears on a value.
        let mut table =
            Table { name, columns, primary_key: Vec::new(), indexes: Vec::new(), policies: Vec::new() };
        let position = |number| rows.iter().position(|row| row.get::<_, i16>("attnum") == number);
        for index in self.client.query_typed(INDEXES, &[(&oid, Type::OID)]).await? {
            let leading: Vec<_> = index.get::<_, Vec<i16>>(1).into_iter().map_while(position).collect();
            if index.get(0) {
                table.primary_key = leading;
            } else if !leading.is_empty() {
                table.indexes.push(leading);
            }
        }
        Ok(table)
    }
}

#[async_trait]
impl CatalogReader for Inspector<'_> {
    async fn relation(&mut self, name: &Name) -> Result<Relation, Fault> {
        let Some(found) = self.find(RELATION, name).await?.pop() else {
            return Ok(Relation::Unavailable(format!(
                "there is no table `{name}`; create it, or correct the name"
            )));
        };
        let oid: Oid = found.get("oid");
        let name = Name { schema: found.get("nspname"), name: found.get("relname") };
        let columns = self.client.query_typed(COLUMNS, &[(&oid, Type::OID)]).await?;
        Ok(match found.get("relkind") {
            "v" => Relation::View(self.view(oid, name, &columns).await?),
            _ => Relation::Table(self.table(oid, name, &columns).await?),
        })
    }

    async fn function(&mut self, name: &Name) -> Result<Function, Fault> {
        let overloads = self.find(FUNCTIONS, name).await?;
        Ok(Function {
            kind: overloads.iter().map(function_kind).max().unwrap_or(FunctionKind::Scalar),
            body: overloads.iter().map(function_body).max().unwrap_or(FunctionBody::MayReadTables),
        })
    }
}

fn function_kind(function: &Row) -> FunctionKind {
    if function.get("is_aggregate") {
        FunctionKind::Aggregate
    } else if function.get("proretset") {
        FunctionKind::Set
    } else {
        FunctionKind::Scalar
    }
}

fn function_body(function: &Row) -> FunctionBody {
    let is = |column| function.get::<_, bool>(column);
    match function.get("volatility") {
        _ if is("is_built_in") => FunctionBody::BuiltIn,
        "i" if !is("names_tables") => FunctionBody::Pure,
        // Such as `unaccent`. Those that run SQL, such as `crosstab`, give rows or are volatile.
        "s" if is("is_native") && !is("proretset") => FunctionBody::Unsteady,
        _ => FunctionBody::MayReadTables,
    }
}

fn comparison(PgType { name, kind }: PgType, loose_collation: Option<String>) -> Comparison {
    let text = |collation: &str, fold| Comparison::Text { collation: collation.into(), fold: Some(fold) };
    match (kind, loose_collation) {
        (Some(Kind::Text | Kind::Padded), Some(collation)) => {
            Comparison::Text { collation: format!("{name} {collation}"), fold: None }
        }
        (Some(kind), _) => match kind {
            Kind::Int => Comparison::Integer,
            Kind::Text if matches!(&*name, "text" | "character varying") => text("text", Fold::Exact),
            Kind::Text if name.rsplit('.').next() == Some("citext") => text("citext", Fold::Case),
            Kind::Padded => text("bpchar", Fold::Padding),
            // A label has one spelling.
            Kind::Enum => text(&name, Fold::Exact),
            Kind::Bytea => Comparison::Binary,
            Kind::Uuid => Comparison::Uuid,
            Kind::Bool | Kind::Oid | Kind::Bits | Kind::Mac { .. } => Comparison::Exact(name),
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz => Comparison::Exact(name),
            Kind::Numeric | Kind::Single | Kind::Double | Kind::Inet | Kind::Interval => {
                Comparison::Inexact(name)
            }
            _ => Comparison::Other,
        },
        (None, _) => Comparison::Other,
    }
}
