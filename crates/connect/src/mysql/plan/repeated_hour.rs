//! TIMESTAMP values in the hour that repeats when daylight saving ends.
//!
//! MySQL, unlike MariaDB, passes such a value through local time wherever it leaves its table: in a view, a derived
//! table, a UNION or a function. Two instants then become one. The statement cannot simply run in UTC, which would
//! change what `NOW()` and `DATE()` mean. So a result says which of its values have a twin, and only if some do, the
//! statement runs again in UTC to tell which of the two each is.

use std::collections::{HashMap, VecDeque};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::{Decoder, Layout, instant, is_mysql, statement_in_utc};
use crate::mysql::statements::{Statements, with_literals};
use crate::sql::{Fault, Param};

const REMEDY: &str = "select and compare the column straight from its table, or add timezone=UTC to the URL";

/// Whether this server turns the two instants into one.
pub(super) async fn merges_hours(conn: &mut Conn) -> Result<bool, Fault> {
    is_mysql(conn).await
}

/// Fails if one of a key's instants has a twin, from which no comparison could tell it.
pub(crate) async fn refuse_twins(conn: &mut Conn, instants: Vec<Value>) -> Result<(), Fault> {
    for seconds in instants {
        let distance = instant::distance_to_twin("seconds");
        let sql = format!("SELECT {distance} FROM (SELECT CAST(? AS DECIMAL(20, 6)) AS seconds) AS given");
        if conn.query_first::<i64, _>(with_literals(&sql, &[seconds])).await? != Some(0) {
            let problem = "the key's time is in an hour that repeats, which MySQL cannot tell from its twin \
                           behind a view or a derived table";
            return Err(Fault::Data(format!("{problem}; {REMEDY}")));
        }
    }
    Ok(())
}

/// The rest of a result, from its first row in doubt.
#[derive(Default)]
pub(crate) struct HeldRows {
    rows: Vec<Vec<Value>>,
    /// The rows in doubt, under each of the two instants that their first such value may be.
    by_instant: HashMap<i64, VecDeque<usize>>,
}

impl HeldRows {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn push(&mut self, decoder: &Decoder, row: Vec<Value>) {
        for seconds in decoder.first_twins(&row).into_iter().flatten() {
            self.by_instant.entry(seconds).or_default().push_back(self.rows.len());
        }
        self.rows.push(row);
    }

    /// Gives the rows with their true instants, or fails if the statement has no such rows in UTC.
    pub async fn resolve(
        mut self,
        conn: &mut Conn,
        statements: &mut Statements,
        decoder: &Decoder,
        layout: &Layout,
        params: &[Param],
    ) -> Result<Vec<Vec<Value>>, Fault> {
        let (sql, values) = statement_in_utc(layout, params.to_vec());
        let mut result = statements.run(conn, &sql, values, layout).await?;
        while let Some(row) = result.next().await? {
            self.correct_one(decoder, &row);
        }
        if self.rows.iter().any(|row| decoder.first_twins(row).is_some()) {
            let problem = "a TIMESTAMP is in an hour that repeats, and MySQL has lost which of the two it is";
            return Err(Fault::Data(format!("{problem}; {REMEDY}")));
        }
        Ok(self.rows)
    }

    fn correct_one(&mut self, decoder: &Decoder, exact: &[Value]) {
        for seconds in decoder.seconds(exact) {
            let Some(candidates) = self.by_instant.get_mut(&seconds) else { continue };
            // Both results are usually in one order, so this keeps the search short.
            while candidates.front().is_some_and(|&index| decoder.first_twins(&self.rows[index]).is_none()) {
                candidates.pop_front();
            }
            if candidates.iter().any(|&index| decoder.correct(&mut self.rows[index], exact)) {
                return;
            }
        }
    }
}
