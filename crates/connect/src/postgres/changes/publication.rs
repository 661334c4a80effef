//! What the catalog says of a publication.

use std::collections::HashMap;

use tokio_postgres::Client;
use tokio_postgres::types::{Oid, Type};

use super::catalog::{Server, Table};
use crate::sql::Fault;

/// Here and below, going through JSON reads a column that older versions lack.
const PUBLICATION: &str = "
SELECT quote_ident($1) AS name, p.oid, p.xmin::text AS version,
       coalesce(puballtables, false) AS has_all_tables,
       coalesce(pubinsert AND pubupdate AND pubdelete AND pubtruncate, true) AS has_all_actions,
       coalesce(to_jsonb(p) ->> 'pubgencols' = 's', $2 >= 180000) AS has_generated_columns,
       coalesce(pg_has_role(pubowner, 'USAGE'), true) AS is_owned
FROM (SELECT) AS one LEFT JOIN pg_publication p ON pubname = $1::name";

const TABLES: &str = "
SELECT prrelid, oid,
       CASE WHEN jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual, prattrs}' THEN prrelid::regclass::text END
FROM pg_publication_rel r WHERE prpubid = $1";

const SCHEMAS: &str = "SELECT pnnspid, oid, NULL::text FROM pg_publication_namespace WHERE pnpubid = $1";

/// A publication that does not exist is described as Tidewall would create it.
pub(super) struct Publication {
    /// Quoted for SQL.
    pub name: String,
    /// Whether Tidewall manages it.
    pub is_ours: bool,
    pub oid: Option<Oid>,
    /// Differs once its options have been altered.
    pub version: Option<String>,
    has_all_tables: bool,
    pub has_all_actions: bool,
    has_generated_columns: bool,
    pub is_owned: bool,
    tables: HashMap<Oid, Entry>,
    schemas: HashMap<Oid, Entry>,
}

/// A table or a schema in a publication.
pub(super) struct Entry {
    /// Changes when the table or schema is dropped from the publication and added again.
    pub oid: Oid,
    /// The table's name, if it has a row filter or a column list.
    pub filtered_table: Option<String>,
}

impl Publication {
    pub async fn read(client: &Client, server: &Server, name: &str, is_ours: bool) -> Result<Self, Fault> {
        let row = client
            .query_typed_one(PUBLICATION, &[(&name, Type::TEXT), (&server.version, Type::INT4)])
            .await?;
        let oid = row.get("oid");
        Ok(Self {
            name: row.get("name"),
            is_ours,
            oid,
            version: row.get("version"),
            has_all_tables: row.get("has_all_tables"),
            has_all_actions: row.get("has_all_actions"),
            has_generated_columns: row.get("has_generated_columns"),
            is_owned: row.get("is_owned"),
            tables: entries(client, TABLES, oid).await?,
            schemas: match server.major_version() {
                15.. => entries(client, SCHEMAS, oid).await?,
                _ => HashMap::new(),
            },
        })
    }

    /// The entries for the table, for the partitioned tables above it, and for their schemas.
    pub fn entries_of(&self, table: &Table) -> impl Iterator<Item = &Entry> {
        let tables = table.ancestors.iter().chain([&table.oid]).filter_map(|oid| self.tables.get(oid));
        tables.chain(table.schemas.iter().filter_map(|oid| self.schemas.get(oid)))
    }

    pub fn holds(&self, table: &Table) -> bool {
        self.has_all_tables || self.entries_of(table).next().is_some()
    }

    /// The generated columns that it leaves out, as `pg_attribute.attgenerated` has them: virtual, stored.
    pub fn unsent_generated(&self) -> &'static [&'static str] {
        if self.has_generated_columns { &["v"] } else { &["v", "s"] }
    }
}

async fn entries(client: &Client, sql: &str, publication: Option<Oid>) -> Result<HashMap<Oid, Entry>, Fault> {
    let rows = client.query_typed(sql, &[(&publication, Type::OID)]).await?;
    Ok(rows.iter().map(|row| (row.get(0), Entry { oid: row.get(1), filtered_table: row.get(2) })).collect())
}
