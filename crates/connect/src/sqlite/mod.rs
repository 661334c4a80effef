//! SQLite, opened read-only. Its calls block, so they run on tokio's blocking threads.

mod describe;
mod plan;
mod session;
mod value;

use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rusqlite::InterruptHandle;

use self::session::SqliteSession;
use crate::scheme::{Scheme, Style};
use crate::sql::{Driver, Fault, Syntax};
use crate::{DefinitionError, OriginOptions};

/// Options of SQLite itself, Prisma and SQLAlchemy that have no bearing on a reader.
const IGNORED_OPTIONS: &[&str] =
    &["cache", "check_same_thread", "connection_limit", "socket_timeout", "timeout", "uri"];

pub(crate) struct Sqlite {
    path: PathBuf,
}

impl Sqlite {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        let refuse = |problem| {
            Err(DefinitionError::new("url", problem, "write sqlite:///absolute/path or sqlite:relative/path"))
        };
        let url = options
            .url_without(|name, value| name == "mode" && value == "ro" || IGNORED_OPTIONS.contains(&name));
        let rest = match Scheme::of(&url) {
            // To SQLAlchemy, the path begins after three slashes.
            Some(Scheme { style: Style::SqlAlchemy, rest, .. }) => rest.strip_prefix("///").unwrap_or(rest),
            scheme => scheme.map_or("", |scheme| scheme.rest),
        };
        // SQLite's own URIs start with `file:`, and may name this machine.
        let rest = rest.strip_prefix("file:").unwrap_or(rest);
        let local = rest.strip_prefix("//localhost").filter(|path| path.starts_with('/'));
        match local.or(rest.strip_prefix("//")).unwrap_or(rest) {
            "" => refuse("it names no file"),
            ":memory:" => refuse("a database in memory would always be empty"),
            path if path.contains('?') => refuse("SQLite takes no options here, and always opens read-only"),
            path => Ok(Self { path: options.base_dir.join(&*percent_decode_str(path).decode_utf8_lossy()) }),
        }
    }
}

impl Driver for Sqlite {
    type Session = SqliteSession;
    type Handle = Arc<InterruptHandle>;

    const TABLES: &'static str =
        "SELECT schema, name, 1 FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*'";
    const SYNTAX: &'static Syntax = &Syntax {
        // In double quotes, a name that matches no column silently becomes a string.
        name_quote: '`',
        name_openers: "`\"[",
        string_quotes: "'",
        backslash_escapes: false,
        hash_comments: false,
        nested_comments: false,
        dollars: false,
        folds_to_lower_case: false,
    };

    async fn connect(&self) -> Result<SqliteSession, Fault> {
        SqliteSession::open(self.path.clone()).await
    }

    fn handle(session: &SqliteSession) -> Self::Handle {
        Arc::clone(&session.interrupt)
    }

    async fn cancel(&self, handle: &Self::Handle) -> Result<(), Fault> {
        handle.interrupt();
        Ok(())
    }
}
