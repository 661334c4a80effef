//! What the system catalogs say of tables and types.

use std::collections::HashMap;

use tokio_postgres::Client;
use tokio_postgres::types::{Oid, Type};

use super::Postgres;
use super::inspect::Inspector;
use super::session::PostgresSession;
use super::types::{Kind, PgType};
use crate::sql::{Catalog, CatalogReader, Driver, Fault, Index, KeyType, Relation, TableName, Template};

pub(super) const TABLES: &str = "
SELECT nspname::text, relname::text, pg_table_is_visible(pg_class.oid)::int
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
  AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT')";

const COLUMNS: &str = "
SELECT attname::text, atttypid FROM pg_attribute
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

const COLUMN_TYPES: &str = "
SELECT ARRAY(SELECT (attname, atttypid, attcollation)::text FROM pg_attribute
             WHERE attrelid = to_regclass($1) AND attnum > 0 ORDER BY attnum)::text";

const TYPES: &str = "
WITH RECURSIVE wanted(oid) AS (
    SELECT unnest($1)
    UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type JOIN wanted USING (oid)
)
SELECT oid, typname::text, format_type(oid, -1), typtype = 'e', typbasetype,
       CASE WHEN typlen = -1 THEN typelem ELSE 0 END, current_setting('server_encoding'),
       current_setting('server_version_num')::int / 10000
FROM pg_type JOIN wanted USING (oid)";

const INDEXES: &str = "
SELECT ARRAY(
           SELECT coalesce(attname::text, '') FROM unnest(indkey) WITH ORDINALITY AS part(number, position)
           LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
           WHERE position <= indnkeyatts ORDER BY position
       ), indisunique, indpred IS NOT NULL, indisprimary
FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid";

const LOOSE_COLUMNS: &str = "
SELECT attname::text FROM unnest($1) AS name
JOIN pg_attribute ON attrelid = to_regclass(name) JOIN pg_collation ON pg_collation.oid = attcollation
WHERE NOT collisdeterministic";

const RELATION: &str = "
SELECT CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END FROM pg_class WHERE oid = to_regclass($1)";

/// The server's own stable functions mostly depend on settings alone. Those that do not are known by name.
const VOLATILE_FUNCTION: &str = "
SELECT proname::text FROM pg_proc
WHERE proname = ANY($1::name[]) AND prorettype <> 'void'::regtype
  AND (provolatile = 'v' OR provolatile = 's' AND pronamespace <> 'pg_catalog'::regnamespace)
LIMIT 1";

impl Catalog for PostgresSession {
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>, Fault> {
        indexes(&self.client, table).await
    }

    async fn relation(&mut self, name: &TableName) -> Result<Relation, Fault> {
        let rows = self.client.query_typed(RELATION, &[(&name.quoted(Postgres::SYNTAX), Type::TEXT)]).await?;
        Ok(match rows.first().map(|row| row.get(0)) {
            None => Relation::Unknown,
            Some(None) => Relation::Table { volatile_columns: Vec::new() },
            Some(Some(definition)) => Relation::View(definition),
        })
    }

    async fn column_types(&mut self, name: &TableName) -> Result<String, Fault> {
        let name = name.quoted(Postgres::SYNTAX);
        Ok(self.client.query_typed_one(COLUMN_TYPES, &[(&name, Type::TEXT)]).await?.get(0))
    }

    fn reader(&mut self) -> Option<Box<dyn CatalogReader + '_>> {
        Some(Box::new(Inspector::new(&self.client, None)))
    }

    async fn volatile_function(&mut self, names: &[String]) -> Result<Option<String>, Fault> {
        let rows = self.client.query_typed(VOLATILE_FUNCTION, &[(&names, Type::TEXT_ARRAY)]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }
}

/// Each column's name and type, in the table's order. A table that does not exist has none.
pub(super) async fn columns(client: &Client, table: &TableName) -> Result<Vec<(String, Oid)>, Fault> {
    let rows = client.query_typed(COLUMNS, &[(&table.quoted(Postgres::SYNTAX), Type::TEXT)]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

pub(super) async fn indexes(client: &Client, table: &TableName) -> Result<Vec<Index>, Fault> {
    let rows = client.query_typed(INDEXES, &[(&table.quoted(Postgres::SYNTAX), Type::TEXT)]).await?;
    Ok(rows
        .iter()
        .map(|row| Index {
            columns: row.get(0),
            is_unique: row.get(1),
            is_partial: row.get(2),
            is_primary: row.get(3),
        })
        .collect())
}

/// The columns of a query's tables whose collation finds different texts equal.
pub(super) async fn loose_columns(client: &Client, query: &Template) -> Result<Vec<String>, Fault> {
    let tables: Vec<_> = query.tables.iter().map(|table| table.name.quoted(Postgres::SYNTAX)).collect();
    let rows = client.query_typed(LOOSE_COLUMNS, &[(&tables, Type::TEXT_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

struct Entry {
    short_name: String,
    sql_name: String,
    is_enum: bool,
    /// 0 unless it is a domain.
    base: Oid,
    /// 0 unless it is an array.
    element: Oid,
}

/// Some types, with those that they are made of.
pub(super) struct Types {
    entries: HashMap<Oid, Entry>,
    is_latin1: bool,
    major_version: i32,
}

impl Types {
    pub async fn read(client: &Client, oids: &[Oid]) -> Result<Self, Fault> {
        let rows = client.query_typed(TYPES, &[(&oids, Type::OID_ARRAY)]).await?;
        let entries = rows.iter().map(|row| {
            let short_name = row.get(1);
            let sql_name = row.get(2);
            (
                row.get(0),
                Entry { short_name, sql_name, is_enum: row.get(3), base: row.get(4), element: row.get(5) },
            )
        });
        let is_latin1 = rows.first().is_some_and(|row| row.get::<_, &str>(6) == "LATIN1");
        let major_version = rows.first().map_or(0, |row| row.get(7));
        Ok(Self { entries: entries.collect(), is_latin1, major_version })
    }

    /// What the database's encoding can hold.
    pub fn text_type(&self) -> KeyType {
        if self.is_latin1 { KeyType::Latin1WithoutNul } else { KeyType::TextWithoutNul }
    }

    /// What this server can hold in a column of that kind.
    pub fn key_type(&self, kind: &Kind) -> Option<KeyType> {
        Some(match kind.key_type(self.text_type())? {
            KeyType::Numeric { .. } => KeyType::Numeric { has_infinity: self.major_version >= 14 },
            KeyType::Interval { .. } => KeyType::Interval { has_infinity: self.major_version >= 17 },
            other => other,
        })
    }

    pub fn is_domain(&self, oid: Oid) -> bool {
        self.entries.get(&oid).is_some_and(|entry| entry.base != 0)
    }

    /// A domain resolves to its base type, so that its constraints never judge a key.
    pub fn resolve(&self, oid: Oid) -> Result<PgType, Fault> {
        let entry = self.entries.get(&oid).ok_or(Fault::Stale)?;
        let kind = match entry {
            Entry { base: base @ 1.., .. } => return self.resolve(*base),
            Entry { element: element @ 1.., .. } => {
                self.resolve(*element)?.kind.map(|kind| Kind::Array(kind.into()))
            }
            Entry { is_enum: true, .. } => Some(Kind::Enum),
            Entry { short_name, .. } => Kind::of(oid, short_name),
        };
        Ok(PgType { name: entry.sql_name.clone(), kind })
    }
}
