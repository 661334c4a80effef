//! What a first configuration needs to know of a table.

use tokio_postgres::types::Type;

use super::Postgres;
use super::session::PostgresSession;
use crate::schema::Content;
use crate::sql::{Describe, Driver, Fault, TableName};

const FOREIGN_KEYS: &str = "
SELECT ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY AS part(number, position)
             JOIN pg_attribute ON attrelid = conrelid AND attnum = number ORDER BY position)
FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'f' ORDER BY conname";

const BIG_INTEGERS: &str = "
SELECT attname::text FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
  AND 'int8'::regtype::oid IN (atttypid, typbasetype, typelem)
ORDER BY attnum";

impl Describe for PostgresSession {
    async fn foreign_keys(&mut self, table: &TableName) -> Result<Vec<Vec<String>>, Fault> {
        let name = table.quoted(Postgres::SYNTAX);
        let rows = self.client.query_typed(FOREIGN_KEYS, &[(&name, Type::TEXT)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn contents(&mut self, table: &TableName) -> Result<Vec<(String, Content)>, Fault> {
        let name = table.quoted(Postgres::SYNTAX);
        let rows = self.client.query_typed(BIG_INTEGERS, &[(&name, Type::TEXT)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), Content::BigInteger)).collect())
    }
}
