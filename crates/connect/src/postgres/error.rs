//! Classifies the server's errors as a [`Fault`].

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::cause::root_cause;
use crate::sql::Fault;

pub(super) fn cause(error: &Error) -> String {
    error.as_db_error().map_or_else(|| root_cause(error), |error| error.message().to_owned())
}

pub(super) fn login_fault(error: &Error) -> Fault {
    // pgbouncer has one code for all of its errors, and only English.
    let is_too_many = |error: &DbError| {
        *error.code() == SqlState::TOO_MANY_CONNECTIONS
            || error.message().starts_with("no more connections allowed")
            || error.message().starts_with("client connections exceeded")
    };
    if error.as_db_error().is_some_and(is_too_many) {
        Fault::TooManyConnections(cause(error))
    } else {
        Fault::Unreachable(cause(error))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // The routine's name does not depend on the server's language. A new plan may find a policy that will do.
        if error.as_db_error().and_then(DbError::routine) == Some("check_enable_rls") {
            let remedy =
                "row-level security would make rows look absent; give the role that reads it BYPASSRLS";
            return Self::Rejected(format!("{}: {remedy}", cause(&error)));
        }
        error.as_db_error().map_or(Fault::Lost as fn(_) -> _, classify)(cause(&error))
    }
}

fn classify(error: &DbError) -> fn(String) -> Fault {
    let is_in_parameter =
        error.where_().and_then(|context| context.lines().last()).is_some_and(names_parameter);
    match error.code().code().get(..2).unwrap_or_default() {
        _ if matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic)) => Fault::Lost,
        _ if *error.code() == SqlState::INSUFFICIENT_PRIVILEGE => Fault::Origin,
        _ if *error.code() == SqlState::QUERY_CANCELED => Fault::StatementLimit,
        "08" => Fault::Lost,
        "22" | "23" if is_in_parameter => Fault::InvalidParameter,
        // Cardinality, data, constraints, errors that functions raise, and limits that a value exceeds.
        "21" | "22" | "23" | "2F" | "38" | "39" | "54" | "P0" => Fault::Data,
        "0A" | "3F" | "42" => Fault::Rejected,
        _ => Fault::Origin,
    }
}

/// Whether the outermost context is that of reading one parameter: `unnamed portal parameter $1 = '...'`.
///
/// Its words depend on the server's language. Any other context with a `$`, such as one that quotes a
/// row's JSON, a statement or a function's name, has punctuation before it or around it.
fn names_parameter(context: &str) -> bool {
    let is_words = |text: &str| text.chars().all(|c| c.is_alphabetic() || matches!(c, ' ' | '-'));
    let Some((before, after)) = context.split_once(" $") else { return false };
    let after_number = after.trim_start_matches(|c: char| c.is_ascii_digit());
    let before_value = after_number.split_once(" = '").map_or(after_number, |(words, _value)| words);
    is_words(before) && after_number.len() < after.len() && is_words(before_value)
}

#[cfg(test)]
mod tests {
    use super::names_parameter;

    #[test]
    fn only_a_parameters_own_context_names_it() {
        for context in [
            "unnamed portal parameter $1",
            "unnamed portal parameter $12 = '...'",
            "unbenanntes Portal Parameter $2 = 'a: b'",
        ] {
            assert!(names_parameter(context), "{context}");
        }
        for context in [
            "JSON data, line 1: unnamed portal parameter $1",
            "unnamed portal with parameters: $1 = '7'",
            "SQL function \"cost $1\" statement 1",
            "PL/pgSQL function a$1(integer) line 3 at RETURN",
        ] {
            assert!(!names_parameter(context), "{context}");
        }
    }
}
