//! Turns a column's text into the UTF-8 that the server would send for it.

use std::collections::HashMap;
use std::iter;
use std::sync::Arc;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::cursor::{big_endian, little_endian};
use crate::mysql::statements::with_literals;

/// This byte is never part of a multi-byte character, in any character set.
const SEPARATOR: u8 = b'\n';
const MAX_CHARACTER_LEN: usize = 4;

#[derive(Clone)]
pub(super) enum Charset {
    Utf8,
    Utf16,
    Utf16Le,
    Utf32,
    /// Each character by its bytes, read as a number.
    Lookup(Arc<HashMap<u32, char>>),
}

impl Charset {
    /// A character set that is not Unicode is read from the server, whose tables differ from the standards in
    /// places.
    pub async fn named(name: &str, conn: &mut Conn) -> mysql_async::Result<Self> {
        Ok(match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" | "binary" => Self::Utf8,
            "ucs2" | "utf16" => Self::Utf16,
            "utf16le" => Self::Utf16Le,
            "utf32" => Self::Utf32,
            _ => Self::Lookup(Arc::new(list_characters(name, conn).await?)),
        })
    }

    pub fn decode(&self, mut bytes: &[u8]) -> Option<String> {
        let utf16 = |number: fn(&[u8]) -> u64| {
            char::decode_utf16(bytes.chunks(2).map(|unit| number(unit) as u16)).map(Result::ok).collect()
        };
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(String::from),
            Self::Utf16 => utf16(big_endian),
            Self::Utf16Le => utf16(little_endian),
            Self::Utf32 => bytes.chunks(4).map(|unit| char::from_u32(big_endian(unit) as u32)).collect(),
            Self::Lookup(characters) => {
                let mut text = String::new();
                while !bytes.is_empty() {
                    let (character, rest) = (1..=MAX_CHARACTER_LEN).find_map(|len| {
                        let (code, rest) = bytes.split_at_checked(len)?;
                        Some((*characters.get(&(big_endian(code) as u32))?, rest))
                    })?;
                    text.push(character);
                    bytes = rest;
                }
                Some(text)
            }
        }
    }
}

/// Has the server convert the whole Basic Multilingual Plane to the character set, and back.
async fn list_characters(charset: &str, conn: &mut Conn) -> mysql_async::Result<HashMap<u32, char>> {
    let separator = char::from(SEPARATOR);
    let plane: String =
        ('\0'..='\u{ffff}').filter(|&c| c != separator).flat_map(|c| [c, separator]).collect();
    let converted = format!("CONVERT(CONVERT(? USING utf8mb4) USING {charset})");
    let sql = format!("SELECT CAST({converted} AS BINARY), CONVERT({converted} USING utf8mb4)");
    let row: Option<(Option<Vec<u8>>, Option<String>)> =
        conn.query_first(with_literals(&sql, &[plane.clone().into(), plane.into()])).await?;
    let Some((Some(codes), Some(characters))) = row else { return Ok(HashMap::new()) };
    let pairs = iter::zip(codes.split(|&byte| byte == SEPARATOR), characters.split(separator));
    let listed = pairs.filter_map(|(code, text)| Some((big_endian(code) as u32, text.parse().ok()?)));
    Ok(listed.chain([(SEPARATOR.into(), separator)]).collect())
}
