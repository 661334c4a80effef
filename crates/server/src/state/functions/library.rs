//! A library of functions, apart from its life in Lua.

use std::sync::Arc;

use tidewall_resp::{quoted, split_words};
use tidewall_store::Charge;

pub(super) const BAD_NAME: &str = "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";
/// The first line is split into copies of its words, so its length is bounded.
const LONGEST_FIRST_LINE: usize = 64 << 10;

pub(crate) struct Library {
    pub name: String,
    /// With its first line.
    pub code: Arc<[u8]>,
    /// In the order in which it registered them.
    pub functions: Vec<Description>,
    pub(super) charge: Charge,
}

impl Library {
    /// The bytes that it takes outside Lua.
    pub(crate) fn memory(&self) -> usize {
        self.charge.bytes()
    }
}

/// What a library said of one of its functions.
pub(crate) struct Description {
    pub name: String,
    pub text: Option<Vec<u8>>,
    pub flags: Vec<&'static str>,
}

/// Reads a first line such as `#!lua name=mine`. Gives the name, and the rest of the code from that line's end, so
/// that lines keep their numbers. An error is a reply.
pub(super) fn split_header(code: &[u8]) -> Result<(String, &[u8]), String> {
    const INVALID: &str = "ERR Invalid library metadata";
    if !code.starts_with(b"#!") {
        return Err("ERR Missing library metadata".into());
    }
    let end = memchr::memchr(b'\n', code).filter(|&end| end <= LONGEST_FIRST_LINE).ok_or(INVALID)?;
    let words = split_words(&code[..end]).ok_or(INVALID)?;
    let mut name = None;
    for word in &words[1..] {
        match word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name=")) {
            None => return Err(format!("ERR Invalid metadata value given: {}", quoted(word))),
            Some(_) if name.is_some() => {
                return Err("ERR Invalid metadata value, name argument was given multiple times".into());
            }
            Some((_, value)) => name = Some(value),
        }
    }
    let name = name.ok_or("ERR Library name was not given")?;
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(format!("ERR {BAD_NAME}"));
    }
    let engine = &words[0][2..];
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(format!("ERR Engine '{}' not found", quoted(engine)));
    }
    Ok((String::from_utf8_lossy(name).into(), &code[end..]))
}
