//! Prepared statements, of which a server allows only so many over all of its clients.
//!
//! A connection keeps no more than its share of a quarter of `max_prepared_stmt_count`, as if Tidewall had every one
//! of `max_connections`. That bounds a fleet of any size. When the server has none left, statements go as [text].

mod text;

use std::collections::VecDeque;
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Column, Conn, Error, QueryResult, Statement, Value};

use self::text::TextRows;
pub(super) use self::text::{text_literal, with_literals};
use super::plan::Layout;
use crate::sql::Fault;

const NO_STATEMENTS_LEFT: u16 = 1461;
/// Below the size of the driver's own cache, which then closes none by itself.
const MOST_KEPT: usize = 28;
const LIMITS: &str =
    "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('max_connections', 'max_prepared_stmt_count')";

/// Those of one connection.
#[derive(Default)]
pub(crate) struct Statements {
    /// The most recently used last.
    open: VecDeque<Statement>,
    /// How many may stay open. It is read at first use.
    share: Option<usize>,
    /// The last one that ran, if it must not run again. It stays open until its rows have been read.
    spent: Option<Statement>,
}

pub(crate) enum Rows<'a> {
    Prepared(QueryResult<'a, 'static, BinaryProtocol>),
    Text(TextRows<'a>),
}

impl Statements {
    /// `sql` is one of the layout's statements.
    pub async fn run<'a>(
        &mut self,
        conn: &'a mut Conn,
        sql: &str,
        values: Vec<Value>,
        layout: &Layout,
    ) -> Result<Rows<'a>, Fault> {
        self.close_spent(conn).await?;
        let Some(statement) = prepare(conn, sql).await? else {
            return Ok(Rows::Text(text::run(conn, sql, &values, layout.has_floats()).await?));
        };
        self.open.retain(|open| open.id() != statement.id());
        // One without parameters is a scan's.
        if layout.is_reusable() && statement.num_params() > 0 {
            self.open.push_back(statement.clone());
        } else {
            self.spent = Some(statement.clone());
        }
        Ok(Rows::Prepared(conn.exec_iter(statement, values).await?))
    }

    pub async fn close_last(&mut self, conn: &mut Conn) -> Result<(), Error> {
        match self.spent.take().or_else(|| self.open.pop_back()) {
            Some(statement) => conn.close(statement).await,
            None => Ok(()),
        }
    }

    pub async fn close_surplus(&mut self, conn: &mut Conn) -> Result<(), Error> {
        self.close_spent(conn).await?;
        let share = match self.share {
            Some(share) => share,
            None => *self.share.insert(read_share(conn).await?),
        };
        while self.open.len() > share
            && let Some(oldest) = self.open.pop_front()
        {
            conn.close(oldest).await?;
        }
        Ok(())
    }

    async fn close_spent(&mut self, conn: &mut Conn) -> Result<(), Error> {
        if self.spent.is_some() { self.close_last(conn).await } else { Ok(()) }
    }
}

impl Rows<'_> {
    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Prepared(result) => result.columns_ref(),
            Self::Text(rows) => &rows.columns,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, Fault> {
        match self {
            Self::Prepared(result) => Ok(result.next().await?.map(|row| row.unwrap())),
            Self::Text(rows) => rows.next().await,
        }
    }
}

/// The columns of a query's result as they are now. It reads no row.
pub(super) async fn columns_of(conn: &mut Conn, sql: &str) -> Result<Arc<[Column]>, Error> {
    // The comment keeps it apart from cached statements, whose columns may be out of date.
    let Some(statement) = prepare(conn, &format!("/* describe */ {sql}")).await? else {
        return text::columns_of(conn, sql).await;
    };
    let columns = statement.columns();
    conn.close(statement).await?;
    Ok(columns)
}

/// `None` if the server has no statements left.
async fn prepare(conn: &mut Conn, sql: &str) -> Result<Option<Statement>, Error> {
    match conn.prep(sql).await {
        Err(Error::Server(error)) if error.code == NO_STATEMENTS_LEFT => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A server that only speaks the protocol may have no such limit.
async fn read_share(conn: &mut Conn) -> Result<usize, Error> {
    let limits: Vec<(String, String)> = match conn.query(LIMITS).await {
        Err(Error::Server(_)) => Vec::new(),
        outcome => outcome?,
    };
    let limit = |name: &str| limits.iter().find(|(own, _)| own == name)?.1.parse::<usize>().ok();
    let both = limit("max_prepared_stmt_count").zip(limit("max_connections"));
    let share = both.and_then(|(statements, connections)| (statements / 4).checked_div(connections));
    Ok(share.map_or(MOST_KEPT, |share| share.min(MOST_KEPT)))
}
