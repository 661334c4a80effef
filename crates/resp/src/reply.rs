//! Reading another server's replies: finding where each ends, and taking a whole one apart.

use crate::parse_integer;

/// Keeps sums of announced lengths far from overflowing.
const LONGEST: u64 = 1 << 40;

/// After it the rest of the stream cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it does not speak the Redis protocol")]
pub struct Malformed;

/// Follows a stream of RESP2 or RESP3 replies, in pieces of any size, and keeps none of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Framer {
    /// The values that the current reply still lacks, with the one being read.
    values: u64,
    state: State,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Start,
    /// In a value that ends with its line.
    Line,
    Length {
        kind: u8,
        len: u64,
    },
    /// In a string, with this many bytes to come.
    Text(u64),
}

impl Framer {
    /// If the current reply ends within `input`, where it does. Otherwise all of `input` belongs to it.
    pub fn advance(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        let mut offset = 0;
        while let Some(&byte) = input.get(offset) {
            offset += 1;
            self.state = match (self.state, byte) {
                (State::Start, _) => {
                    self.values = self.values.max(1);
                    match byte {
                        b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => State::Line,
                        b'$' | b'=' | b'!' | b'*' | b'~' | b'>' | b'%' | b'|' => {
                            State::Length { kind: byte, len: 0 }
                        }
                        _ => return Err(Malformed),
                    }
                }
                (State::Line, b'\n') => State::Start,
                (State::Line, _) | (State::Length { .. }, b'\r') => self.state,
                (State::Length { len: 0, .. }, b'-') => State::Line,
                (State::Length { kind, len: len @ ..LONGEST }, b'0'..=b'9') => {
                    State::Length { kind, len: 10 * len + u64::from(byte - b'0') }
                }
                (State::Length { kind: b'$' | b'=' | b'!', len }, b'\n') => State::Text(len + 2),
                (State::Length { kind, len }, b'\n') => {
                    // An attribute is followed by the value that it describes.
                    let more = if let b'%' | b'|' = kind { 2 * len + u64::from(kind == b'|') } else { len };
                    self.values = self.values.checked_add(more).ok_or(Malformed)?;
                    State::Start
                }
                (State::Length { .. }, _) => return Err(Malformed),
                (State::Text(left), _) => {
                    let passed = (left - 1).min((input.len() - offset) as u64);
                    offset += passed as usize;
                    if passed == left - 1 { State::Start } else { State::Text(left - 1 - passed) }
                }
            };
            if let State::Start = self.state {
                self.values -= 1;
                if self.values == 0 {
                    return Ok(Some(offset));
                }
            }
        }
        Ok(None)
    }

    /// The bytes that the current reply is known to lack.
    pub fn announced(&self) -> usize {
        if let State::Text(left) = self.state { usize::try_from(left).unwrap_or(usize::MAX) } else { 0 }
    }
}

/// One whole reply, as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a>(pub &'a [u8]);

impl<'a> Reply<'a> {
    /// Its kind, the rest of its first line, and what follows that.
    fn parts(self) -> Option<(u8, &'a [u8], &'a [u8])> {
        let end = memchr::memchr(b'\n', self.0)?;
        let (&kind, line) = self.0[..end].strip_suffix(b"\r")?.split_first()?;
        Some((kind, line, &self.0[end + 1..]))
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n")
    }

    pub fn is_push(self) -> bool {
        self.0.starts_with(b">")
    }

    /// An error's text, code first.
    pub fn error(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"-")?.strip_suffix(b"\r\n")
    }

    pub fn integer(self) -> Option<i64> {
        parse_integer(self.0.strip_prefix(b":")?.strip_suffix(b"\r\n")?)
    }

    /// The bytes of any kind of string.
    pub fn text(self) -> Option<&'a [u8]> {
        match self.parts()? {
            (b'+', line, _) => Some(line),
            (b'$', _, rest) => rest.strip_suffix(b"\r\n"),
            (b'=', _, rest) => rest.strip_suffix(b"\r\n")?.get(4..),
            _ => None,
        }
    }

    /// The items of an array, a set or a push, or a map's keys and values, alternating. Other replies have none.
    pub fn items(self) -> impl Iterator<Item = Self> + use<'a> {
        match self.parts() {
            Some((b'*' | b'~' | b'>' | b'%', _, rest)) => Self::each_in(rest),
            _ => Self::each_in(&[]),
        }
    }

    /// The value under `name` in a map, or in the array that stands for one in RESP2.
    pub fn field(self, name: &str) -> Option<Self> {
        let mut items = self.items();
        loop {
            let key = items.next()?;
            let value = items.next()?;
            if key.text() == Some(name.as_bytes()) {
                return Some(value);
            }
        }
    }

    /// The whole replies at the start of `bytes`.
    pub fn each_in(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + use<'a> {
        std::iter::from_fn(move || {
            let len = Framer::default().advance(bytes).ok()??;
            bytes.split_off(..len).map(Self)
        })
    }
}
