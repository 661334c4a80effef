//! Classifies the server's errors as a [`Fault`].

use mysql_async::{Error, IoError, ServerError};

use crate::TOO_LARGE;
use crate::cause::root_cause;
use crate::sql::Fault;

/// Shutting down, killed, and closed for being idle.
const DISCONNECTED: &[u16] = &[1053, 1927, 4031];
/// No or an unknown database, missing privileges, and used-up quotas.
const DENIED: &[u16] = &[1044, 1046, 1049, 1142, 1143, 1203, 1226, 1227, 1370];
/// MySQL's `max_execution_time`, and MariaDB's `max_statement_time`.
const STATEMENT_LIMIT: &[u16] = &[1969, 3024];
/// The server's `max_connections` and `max_user_connections`.
const TOO_MANY_CONNECTIONS: &[u16] = &[1040, 1203];
/// Any limit of an account. Its message names the limit, in every language.
const USER_LIMIT: u16 = 1226;
/// Text that does not convert to the character set of what it is compared with.
const UNCONVERTIBLE: &[u16] = &[1267, 1270, 1271, 1300, 3854, 3988];

pub(super) fn cause(error: &Error) -> String {
    match error {
        Error::Server(error) => error.message.clone(),
        other => root_cause(other),
    }
}

pub(super) fn login_fault(error: &Error) -> Fault {
    let is_too_many = |error: &ServerError| {
        TOO_MANY_CONNECTIONS.contains(&error.code)
            || error.code == USER_LIMIT && error.message.contains("max_user_connections")
    };
    match error {
        Error::Server(refusal) if is_too_many(refusal) => Fault::TooManyConnections(cause(error)),
        _ => Fault::Unreachable(cause(error)),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match &error {
            Error::Server(error) => classify(error)(error.message.clone()),
            // The driver does not export the type of this error.
            Error::Io(IoError::Io(io)) if io.to_string().to_lowercase().contains("max_allowed_packet") => {
                Self::Abandoned(TOO_LARGE.into())
            }
            _ => Self::Lost(cause(&error)),
        }
    }
}

fn classify(error: &ServerError) -> fn(String) -> Fault {
    match (error.code, error.state.get(..2).unwrap_or_default()) {
        (code, _) if DISCONNECTED.contains(&code) => Fault::Lost,
        (code, _) if STATEMENT_LIMIT.contains(&code) => Fault::StatementLimit,
        (code, _) if DENIED.contains(&code) => Fault::Origin,
        (code, _) if UNCONVERTIBLE.contains(&code) => Fault::InvalidParameter,
        // Bad arguments, dates, regular expressions and JSON, to which no SQLSTATE is given.
        (1139 | 1210 | 1411 | 1525 | 3685..=3700 | 4035..=4046, _) | (_, "21" | "22" | "45") => Fault::Data,
        // A broken view, a statement that needs preparing again, and operands that no longer fit.
        (1356 | 1615 | 4078 | 4079, _) | (_, "23" | "42") => Fault::Rejected,
        _ => Fault::Origin,
    }
}
