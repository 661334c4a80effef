//! One connection to an SQLite file.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, panic};

use parking_lot::Mutex;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Error, ErrorCode, InterruptHandle, OpenFlags, params_from_iter};
use tokio::runtime::Handle;

use super::plan::{self, Layout};
use crate::TOO_LARGE;
use crate::identity::MACHINE;
use crate::sql::{Cell, Fault, MAX_ROW_LEN, Param, Plan, RowLimit, RowSink, Session, TableSource, Template};

/// SQLite may copy a value once, to end it with a zero or to change its encoding.
const ROW_COPIES: usize = 2;
/// In KiB, for each connection. The system caches the file too, outside this process.
const PAGE_CACHE: i32 = 128;

struct OpenFile {
    connection: Mutex<Connection>,
    path: PathBuf,
    inode: u64,
}

pub(crate) struct SqliteSession {
    file: Arc<OpenFile>,
    pub(super) interrupt: Arc<InterruptHandle>,
}

impl SqliteSession {
    pub(super) async fn open(path: PathBuf) -> Result<Self, Fault> {
        blocking(move || {
            let unreachable = |cause: String| Fault::Unreachable(format!("{}: {cause}", path.display()));
            let inode = inode(&path).map_err(|error| unreachable(error.to_string()))?;
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection =
                Connection::open_with_flags(&path, flags).map_err(|e| unreachable(e.to_string()))?;
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_LEN as i32).map_err(fault)?;
            // It reads the schema, so a writer's lock can make it fail. The next statement reports such things.
            let _ = connection.pragma_update(None, "cache_size", -PAGE_CACHE);
            let interrupt = Arc::new(connection.get_interrupt_handle());
            Ok(Self {
                file: Arc::new(OpenFile { connection: Mutex::new(connection), path, inode }),
                interrupt,
            })
        })
        .await
    }

    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let file = Arc::clone(&self.file);
        blocking(move || {
            // An open connection would go on reading a file that another was renamed over.
            if inode(&file.path).ok() != Some(file.inode) {
                return Err(Fault::Lost("the file was replaced".into()));
            }
            work(&file.connection.lock())
        })
        .await
    }
}

impl Session for SqliteSession {
    type Layout = Layout;

    /// An interrupt does not end a wait for a writer's lock.
    async fn set_timeout(&mut self, timeout: Duration) -> Result<(), Fault> {
        let longest = Duration::from_millis(i32::MAX as u64);
        self.file.connection.lock().busy_timeout(timeout.min(longest)).map_err(fault)
    }

    /// The folder stays the same when another file is renamed over the database.
    async fn identity(&mut self) -> Result<String, Fault> {
        let path = self.file.path.clone();
        blocking(move || {
            let unreachable = |error: io::Error| Fault::Unreachable(error.to_string());
            let path = path.canonicalize().map_err(unreachable)?;
            let folder = fs::metadata(path.parent().unwrap_or(&path)).map_err(unreachable)?;
            Ok(format!("{} {} {} {}", *MACHINE, folder.dev(), folder.ino(), path.display()))
        })
        .await
    }

    async fn plan_table(&mut self, table: &TableSource) -> Result<Plan<Layout>, Fault> {
        let table = table.clone();
        self.with(|connection| plan::plan_table(connection, table)).await
    }

    async fn plan_query(&mut self, query: &Template) -> Result<Plan<Layout>, Fault> {
        let query = query.clone();
        self.with(|connection| plan::plan_query(connection, query)).await
    }

    async fn run<S: RowSink>(
        &mut self,
        plan: Arc<Plan<Layout>>,
        params: Vec<Param>,
        mut sink: S,
    ) -> Result<S, Fault> {
        self.with(move |connection| {
            let row_limit = RowLimit::within(&sink.allowance(), ROW_COPIES);
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, row_limit.len as i32).map_err(fault)?;
            let outcome = stream(connection, &plan, params, row_limit, &mut sink);
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_LEN as i32).map_err(fault)?;
            outcome.map(|()| sink)
        })
        .await
    }
}

fn stream(
    connection: &Connection,
    plan: &Plan<Layout>,
    params: Vec<Param>,
    row_limit: RowLimit,
    sink: &mut impl RowSink,
) -> Result<(), Fault> {
    let allowance = sink.allowance();
    let fault = |error| match fault(error) {
        Fault::Abandoned(_) if !row_limit.is_maximum() => allowance.outgrow_buffers().into(),
        other => other,
    };
    let (sql, values) = plan::statement(connection, plan, params)?;
    let mut statement = connection.prepare_cached(&sql).map_err(fault)?;
    let mut rows = statement.query(params_from_iter(values)).map_err(fault)?;
    let runtime = Handle::current();
    while let Some(row) = rows.next().map_err(fault)? {
        if !row.as_ref().column_names().eq(plan.columns.iter().map(|column| &column.name)) {
            return Err(Fault::Stale);
        }
        let values = (0..plan.columns.len()).map(|column| row.get_ref_unwrap(column));
        let len = values.clone().map(|value| value.as_bytes().map_or(0, <[u8]>::len)).sum();
        let cells: Vec<_> = values.map(cell).collect();
        runtime.block_on(async {
            row_limit.reserve_for_row(&allowance, len).await?;
            sink.take(&cells).await
        })?;
    }
    Ok(())
}

impl Drop for SqliteSession {
    /// A runtime that shuts down waits for its blocking threads.
    fn drop(&mut self) {
        self.interrupt.interrupt();
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => panic::resume_unwind(panic),
        Err(_) => Err(Fault::Origin("the runtime is shutting down".into())),
    })
}

fn inode(path: &Path) -> io::Result<u64> {
    Ok(fs::metadata(path)?.ino())
}

fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Int(number.into()),
        ValueRef::Real(number) => Cell::Double(number),
        ValueRef::Text(text) => Cell::Text(Cow::Borrowed(text)),
        ValueRef::Blob(bytes) => Cell::Binary(bytes),
    }
}

pub(super) fn fault(error: Error) -> Fault {
    match (error.sqlite_error_code(), error) {
        // Its own message quotes the whole statement.
        (_, Error::SqlInputError { msg, .. }) => Fault::Rejected(msg),
        (Some(ErrorCode::TooBig), _) => Fault::Abandoned(TOO_LARGE.into()),
        (Some(ErrorCode::TypeMismatch), error) => Fault::Data(error.to_string()),
        (Some(ErrorCode::Unknown), error) => Fault::Rejected(error.to_string()),
        (_, error) => Fault::Origin(error.to_string()),
    }
}
