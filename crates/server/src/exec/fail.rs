//! Why a command gave no reply of its own. Error texts are those that Redis clients match on.

use std::borrow::Cow;

pub(crate) use tidewall_resp::quoted;
use tidewall_shield::ReadError;
use tidewall_shield::internal::Miss;
use tidewall_store::{EditError, OutOfMemory, WrongType};

use crate::exec::wait::Wait;

pub(crate) enum Fail {
    /// The reply is this error, code first.
    Error(Cow<'static, str>),
    /// The command has changed nothing, and must wait.
    Wait(Wait),
}

pub(crate) type Done = Result<(), Fail>;

pub(crate) const SYNTAX: Fail = Fail::fixed("ERR syntax error");
pub(crate) const WRONG_TYPE: Fail =
    Fail::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
pub(crate) const NOT_INTEGER: Fail = Fail::fixed("ERR value is not an integer or out of range");
pub(crate) const NO_SUCH_KEY: Fail = Fail::fixed("ERR no such key");
pub(crate) const UNKNOWN_SCRIPT: Fail = Fail::fixed("NOSCRIPT No matching script. Please use EVAL.");
pub(crate) const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

impl Fail {
    pub(crate) const fn fixed(text: &'static str) -> Self {
        Self::Error(Cow::Borrowed(text))
    }

    pub(crate) fn new(text: String) -> Self {
        Self::Error(text.into())
    }

    pub(crate) fn not_offered(what: &str, remedy: &str) -> Self {
        Self::new(format!("ERR {what} is not offered: {remedy}"))
    }

    pub(crate) fn arity(command: &str) -> Self {
        Self::new(format!("ERR wrong number of arguments for '{command}' command"))
    }
}

impl From<Wait> for Fail {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<OutOfMemory> for Fail {
    fn from(_: OutOfMemory) -> Self {
        Self::fixed(OUT_OF_MEMORY)
    }
}

impl From<WrongType> for Fail {
    fn from(_: WrongType) -> Self {
        WRONG_TYPE
    }
}

impl From<EditError> for Fail {
    fn from(error: EditError) -> Self {
        match error {
            EditError::WrongType(error) => error.into(),
            EditError::OutOfMemory(error) => error.into(),
        }
    }
}

impl From<ReadError> for Fail {
    fn from(error: ReadError) -> Self {
        let code = if matches!(error, ReadError::Busy { .. }) { "ORIGINBUSY" } else { "ORIGINDOWN" };
        Self::new(format!("{code} {error}"))
    }
}

impl From<Miss> for Fail {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::NeedsLoad => Self::Wait(Wait::Loads),
            Miss::Failed(error) => error.into(),
        }
    }
}
