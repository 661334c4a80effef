//! Answers the analysis's questions about tables, views and functions.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use mysql_async::{Conn, Error};
use tidewall_analysis::{self as analysis, Function, FunctionBody, FunctionKind, Name, Relation};
use tokio::time::timeout;

use super::catalog::{Catalog, Entry};
use super::charset::Charset;
use super::comparison::{Flavor, comparison};
use super::server::Account;
use super::table::{Column, Index, Table, TableId};
use crate::follow::{CatalogReader, Watch};
use crate::mysql::MySql;
use crate::mysql::statements::columns_of;
use crate::sql::{Driver, Fault};

const WRONG_ARGUMENT_COUNT_FOR_NATIVE_FUNCTION: u16 = 1582;

/// It reads each relation once, so that the rules and the plan rest on the same definitions.
pub(super) struct Inspector<'a> {
    pub conn: &'a mut Conn,
    pub account: &'a Account,
    pub flavor: Flavor,
    pub folds_case: bool,
    /// For each question to the server.
    pub timeout: Duration,
    pub catalog: Catalog,
    /// The relations that the analysis has asked for.
    pub asked: BTreeSet<TableId>,
}

#[async_trait]
impl CatalogReader for Inspector<'_> {
    async fn relation(&mut self, name: &Name) -> Result<Relation, Fault> {
        let Some(id) = self.account.resolve(&name.clone().into(), self.folds_case) else {
            let remedy = "name one in url and changes-url, or write DATABASE.TABLE";
            return Ok(Relation::Unavailable(format!(
                "the table `{name}` is in no known database; {remedy}"
            )));
        };
        self.read(&id).await?;
        self.asked.insert(id.clone());
        let name = Name { schema: Some(id.schema.clone()), name: id.name.clone() };
        Ok(match self.catalog.get(&id).expect("it has just been read") {
            Entry::Table(table) => Relation::Table(self.describe(name, table)),
            Entry::View(view) => Relation::View(analysis::View {
                name,
                sql: view.query.clone(),
                columns: view.columns.clone(),
                default_schema: Some(id.schema),
            }),
            Entry::Unavailable(reason) => {
                let account = &self.account.name;
                Relation::Unavailable(format!(
                    "{}; {}",
                    reason.problem(&id, account),
                    reason.remedy(&id, account)
                ))
            }
        })
    }

    /// Any stored function may read tables: the server does not hold it to NO SQL or DETERMINISTIC.
    async fn function(&mut self, name: &Name) -> Result<Function, Fault> {
        let is_native = within(self.timeout, is_native(self.conn, name)).await?;
        let body = if is_native { FunctionBody::BuiltIn } else { FunctionBody::MayReadTables };
        Ok(Function { kind: FunctionKind::Scalar, body })
    }
}

impl Inspector<'_> {
    pub async fn read(&mut self, id: &TableId) -> Result<(), Fault> {
        within(self.timeout, self.catalog.read(self.conn, id, self.folds_case)).await
    }

    pub async fn charset(&mut self, name: &str) -> Result<Charset, Fault> {
        within(self.timeout, Charset::named(name, self.conn)).await
    }

    /// The character sets of the watches' columns.
    pub fn charsets_of(&self, watches: &[Watch]) -> BTreeSet<String> {
        let mut charsets = BTreeSet::new();
        for watch in watches {
            let id = self.account.resolve(&watch.table, self.folds_case);
            let Some(table) = id.and_then(|id| self.catalog.table(&id)) else { continue };
            charsets.extend(
                watch.columns.iter().filter_map(|name| table.column(name)?.charset()).map(String::from),
            );
        }
        charsets
    }

    fn describe(&self, name: Name, table: &Table) -> analysis::Table {
        let column = |column: &Column| analysis::Column {
            name: column.name.clone(),
            comparison: comparison(column, self.flavor),
            is_nullable: column.is_nullable,
            is_invisible: column.is_invisible,
            // A virtual column compares with nothing, and the plan adds its inputs to what is mentioned.
            is_virtual: false,
        };
        let leading = |index: &Index| -> Vec<usize> {
            index.parts.iter().map_while(|part| table.position(part.as_ref()?)).collect()
        };
        let others = table.indexes.iter().filter(|index| index.is_usable && !index.is_primary);
        analysis::Table {
            name,
            columns: table.columns.iter().map(column).collect(),
            primary_key: table.indexes.iter().find(|index| index.is_primary).map(leading).unwrap_or_default(),
            indexes: others.map(leading).filter(|columns| !columns.is_empty()).collect(),
            policies: Vec::new(),
        }
    }
}

pub(super) async fn within<T, E: Into<Fault>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    timeout(limit, work).await.map_err(|_| Fault::TimedOut(limit))?.map_err(Into::into)
}

/// A native function hides a stored one of its name. No table lists them, but the parser has an error of its own for
/// one that is given too few or too many arguments.
async fn is_native(conn: &mut Conn, name: &Name) -> Result<bool, Error> {
    if name.schema.is_some() {
        return Ok(false);
    }
    for arguments in ["", "NULL"] {
        match columns_of(conn, &format!("SELECT {}({arguments})", MySql::SYNTAX.quote(&name.name))).await {
            Err(Error::Server(error)) if error.code == WRONG_ARGUMENT_COUNT_FOR_NATIVE_FUNCTION => {
                return Ok(true);
            }
            Ok(_) | Err(Error::Server(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
