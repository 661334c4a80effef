//! The character encoding of the stream.
//!
//! The server ends a stream at the first text, in any column, that it cannot convert. So where it can be done here, the
//! stream comes as it is stored, and only names and the columns that give keys are converted.

use std::borrow::Cow;

use tokio_postgres::types::Type;

use super::catalog::Catalog;
use super::control::ControlConnection;
use crate::postgres::types::Kind;
use crate::sql::Fault;

const SERVER_ENCODING: &str = "
SELECT current_setting('server_encoding'), pg_encoding_max_length(pg_char_to_encoding(current_setting('server_encoding')))";
const CONVERT: &str = "SELECT convert($1, current_setting('server_encoding'), 'UTF8')";

#[derive(Clone, Default)]
pub(super) enum Encoding {
    /// The server converts, if it must.
    #[default]
    Utf8,
    /// The database's encoding is SQL_ASCII, in which loads take text for UTF-8.
    Unchecked,
    /// The character of each byte from 128 on. An encoding with longer characters has none here.
    Stored(Vec<Option<char>>),
}

impl Encoding {
    /// `catalog` has the tables that are followed at the start.
    pub async fn choose(control: &ControlConnection<'_>, catalog: &Catalog) -> Result<Self, Fault> {
        let rows = control.query(SERVER_ENCODING, &[]).await?;
        let row = rows.first().expect("it selects from no table");
        let longest_character: i32 = row.get(1);
        Ok(match row.get(0) {
            "SQL_ASCII" => Self::Unchecked,
            // The publication's name is sent in the stream's encoding.
            name if name == "UTF8" || !catalog.publication.name.is_ascii() => Self::Utf8,
            _ if longest_character == 1 => Self::of_single_bytes(control).await?,
            _ if needs_only_ascii(catalog) => Self::Stored(Vec::new()),
            _ => Self::Utf8,
        })
    }

    async fn of_single_bytes(control: &ControlConnection<'_>) -> Result<Self, Fault> {
        let all: Vec<u8> = (0x80..=0xff).collect();
        if convert(control, &all).await?.is_some() {
            return Ok(Self::Utf8);
        }
        let mut characters = Vec::new();
        for byte in all {
            characters.push(convert(control, &[byte]).await?.and_then(|text| text.parse().ok()));
        }
        Ok(Self::Stored(characters))
    }

    /// The statement that makes the server send it.
    pub fn setting(&self) -> &'static str {
        match self {
            Self::Utf8 => "SET client_encoding = 'UTF8'",
            Self::Unchecked | Self::Stored(_) => "SET client_encoding = 'SQL_ASCII'",
        }
    }

    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match self {
            Self::Stored(characters) if !bytes.is_ascii() => {
                let character = |&byte: &u8| match byte.checked_sub(0x80) {
                    Some(position) => *characters.get(usize::from(position))?,
                    None => Some(char::from(byte)),
                };
                bytes.iter().map(character).collect::<Option<String>>().map(Cow::Owned)
            }
            _ => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        }
    }
}

/// If that changes later, what cannot be read flushes its source.
fn needs_only_ascii(catalog: &Catalog) -> bool {
    let mut columns = catalog.trees.iter().filter_map(|tree| tree.root()).flat_map(|root| &root.columns);
    columns.all(|column| column.name.is_ascii())
        && !catalog.key_kinds.values().any(|kind| matches!(kind, Kind::Text | Kind::Padded | Kind::Enum))
}

/// `None` if a byte stands for no character.
async fn convert(control: &ControlConnection<'_>, bytes: &[u8]) -> Result<Option<String>, Fault> {
    match control.query(CONVERT, &[(&bytes, Type::BYTEA)]).await {
        Ok(rows) => Ok(rows.first().and_then(|row| String::from_utf8(row.get(0)).ok())),
        Err(Fault::Data(_)) => Ok(None),
        Err(fault) => Err(fault),
    }
}
