//! Why a source is not written.

use tidewall_connect::DefinitionError;

/// Each has the cause and its remedy.
pub(super) enum Refusal {
    /// Other tables or keys may still be served.
    Unfit(String),
    /// The database is lost, so skipping would leave out what it can serve.
    Unreachable(String),
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self::Unfit(reason)
    }
}

impl From<DefinitionError> for Refusal {
    fn from(error: DefinitionError) -> Self {
        if error.setting == "url" { Self::Unreachable(explain(error)) } else { Self::Unfit(explain(error)) }
    }
}

pub(super) fn explain(DefinitionError { problem, remedy, .. }: DefinitionError) -> String {
    one_line(&format!("{problem}; {remedy}"))
}

/// Whatever a name or a database's message holds, it can then neither end a comment nor steer a terminal.
pub(super) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
