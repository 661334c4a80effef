//! A reply, parsed.

use std::fmt;

/// A RESP2 or RESP3 reply. Every kind of null is `Nil`.
#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Simple(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Bool(bool),
    Double(f64),
    BigNumber(String),
    /// The text, without its three-letter format.
    Verbatim(String),
    Map(Vec<(Reply, Reply)>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
}

impl Reply {
    pub fn ok() -> Self {
        Self::simple("OK")
    }

    pub fn simple(text: &str) -> Self {
        Self::Simple(text.into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().into())
    }

    /// The text of any kind of string.
    #[track_caller]
    pub fn text(&self) -> &str {
        match self {
            Self::Simple(text) | Self::Verbatim(text) => text,
            Self::Bulk(bytes) => str::from_utf8(bytes).expect("the reply is UTF-8"),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    /// The items of an array, a set or a push.
    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    /// A field of a map, or of the flat array that RESP2 sends for one.
    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&Reply> {
        match self {
            Self::Map(pairs) => pairs.iter().find(|(key, _)| key.text() == name).map(|(_, value)| value),
            flat => flat.items().chunks(2).find(|pair| pair[0].text() == name).map(|pair| &pair[1]),
        }
    }

    /// An error's first word, such as `ORIGINDOWN`.
    pub fn error_code(&self) -> Option<&str> {
        match self {
            Self::Error(message) => message.split(' ').next(),
            _ => None,
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "Nil"),
            Self::Simple(text) => write!(f, "Simple({text:?})"),
            Self::Error(text) => write!(f, "Error({text:?})"),
            Self::Int(number) => write!(f, "Int({number})"),
            Self::Bulk(bytes) => write!(f, "Bulk(\"{}\")", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "Array({items:?})"),
            Self::Bool(flag) => write!(f, "Bool({flag})"),
            Self::Double(number) => write!(f, "Double({number})"),
            Self::BigNumber(digits) => write!(f, "BigNumber({digits})"),
            Self::Verbatim(text) => write!(f, "Verbatim({text:?})"),
            Self::Map(pairs) => write!(f, "Map({pairs:?})"),
            Self::Set(items) => write!(f, "Set({items:?})"),
            Self::Push(items) => write!(f, "Push({items:?})"),
        }
    }
}
