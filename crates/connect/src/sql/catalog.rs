//! What a database says of its tables and functions.

use tidewall_shield::PlaceholderKind;

use super::{CatalogReader, Fault, Index, TableName};

pub(crate) trait Catalog {
    fn indexes(&mut self, table: &TableName) -> impl Future<Output = Result<Vec<Index>, Fault>> + Send;

    fn relation(&mut self, name: &TableName) -> impl Future<Output = Result<Relation, Fault>> + Send;

    /// Text that differs once a column of the relation has another type or collation. It is empty if there is no
    /// such relation.
    fn column_types(&mut self, name: &TableName) -> impl Future<Output = Result<String, Fault>> + Send;

    /// The catalog as the analysis needs it, for a database whose SQL is analysed.
    fn reader(&mut self) -> Option<Box<dyn CatalogReader + '_>> {
        None
    }

    /// One of these functions whose result may depend on more than its arguments, by the catalog.
    fn volatile_function(
        &mut self,
        _names: &[String],
    ) -> impl Future<Output = Result<Option<String>, Fault>> + Send {
        async { Ok(None) }
    }

    /// The narrowest placeholder for a column, where its declaration says more than its key type.
    fn declared_kind(
        &mut self,
        _table: &TableName,
        _column: &str,
    ) -> impl Future<Output = Result<Option<PlaceholderKind>, Fault>> + Send {
        async { Ok(None) }
    }
}

/// What a name after FROM stands for.
pub(crate) enum Relation {
    /// `volatile_columns` are computed at each read, maybe from the time.
    Table { volatile_columns: Vec<String> },
    /// Its SQL.
    View(String),
    /// It does not exist, or this user may not see its definition.
    Unknown,
}
