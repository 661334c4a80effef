//! What a database says of its tables.

use super::{Fault, Index, TableName};

pub(crate) trait Catalog {
    fn indexes(&mut self, table: &TableName) -> impl Future<Output = Result<Vec<Index>, Fault>> + Send;

    /// Whether row-level security keeps some of the table's rows from this user.
    fn hides_rows(&mut self, _table: &TableName) -> impl Future<Output = Result<bool, Fault>> + Send {
        async { Ok(false) }
    }
}
