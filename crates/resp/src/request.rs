//! Reading requests in place. Nothing is copied, and an announced length reserves nothing.

use crate::{inline, parse_integer};

/// The longest inline request, and the longest wait for the end of a length.
const LONGEST_LINE: usize = 64 << 10;
const MAX_ARGUMENTS: i64 = i32::MAX as i64;
/// What a client may send before it has authenticated.
const MAX_UNAUTHENTICATED_ARGUMENTS: i64 = 10;
const MAX_UNAUTHENTICATED_BULK: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub longest_bulk: usize,
    pub authenticated: bool,
}

/// After one of these the rest of the stream cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("a bulk string is longer than its length says")]
    Unterminated,
    #[error("too big mbulk count string")]
    EndlessArrayLength,
    #[error("too big bulk count string")]
    EndlessBulkLength,
    #[error("too big inline request")]
    EndlessLine,
    #[error("unbalanced quotes in request")]
    OpenQuote,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedArray,
    #[error("unauthenticated bulk length")]
    UnauthenticatedBulk,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// An array of this many bytes, whose arguments were all passed on. It may have had none.
    Array(usize),
    /// A line of this many bytes, and its words.
    Inline(usize, Vec<Vec<u8>>),
    /// More input is needed. Any arguments that were passed on are to be forgotten.
    Partial(Partial),
}

/// How far an unfinished request has been checked, so that a long one is not read again for each piece.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partial {
    /// Where the next argument starts; 0 until the array's length is known.
    next: usize,
    arguments_left: usize,
    /// Where that argument ends, once its length is known.
    announced: usize,
}

/// Parses the request at the start of `input`, passing an array's arguments to `argument`.
#[inline(always)]
pub fn parse<'a>(
    input: &'a [u8],
    limits: Limits,
    argument: impl FnMut(&'a [u8]),
) -> Result<Parsed, ProtocolError> {
    if input.first() != Some(&b'*') {
        return parse_inline(input);
    }
    let Some((count, next)) = length(input, 1, ProtocolError::EndlessArrayLength)? else {
        return Ok(Parsed::Partial(Partial::default()));
    };
    let count = count.filter(|&count| count <= MAX_ARGUMENTS).ok_or(ProtocolError::ArrayLength)?;
    if count > MAX_UNAUTHENTICATED_ARGUMENTS && !limits.authenticated {
        return Err(ProtocolError::UnauthenticatedArray);
    }
    arguments(input, next, count.max(0) as usize, limits, argument)
}

/// Whether `input` starts with an array of a thousand arguments or more, whose list takes memory worth counting.
#[inline(always)]
pub fn is_wide(input: &[u8]) -> bool {
    matches!(input, [b'*', _, b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..])
}

impl Partial {
    /// Checks what has come since. `input` starts where the request does. Gives `None` once it is whole.
    pub fn advance(self, input: &[u8], limits: Limits) -> Result<Option<Self>, ProtocolError> {
        let parsed = match self.next {
            0 => parse(input, limits, |_| ())?,
            next => arguments(input, next, self.arguments_left, limits, |_| ())?,
        };
        Ok(if let Parsed::Partial(partial) = parsed { Some(partial) } else { None })
    }

    /// The bytes that the request is known to take at least.
    pub fn least_len(&self) -> usize {
        self.announced.max(self.next)
    }

    /// Gives up on the request, if it is an array.
    pub fn skip(self) -> Option<Skip> {
        (self.next > 0).then_some(Skip { bytes: self.next, arguments_left: self.arguments_left })
    }
}

/// Passes over a request as it comes, without keeping it.
#[derive(Clone, Copy, Debug)]
pub struct Skip {
    bytes: usize,
    arguments_left: usize,
}

impl Skip {
    /// Gives how much of `input` was passed over, and what is still to pass.
    pub fn advance(mut self, input: &[u8], limits: Limits) -> Result<(usize, Option<Self>), ProtocolError> {
        let mut offset = 0;
        loop {
            let passed = self.bytes.min(input.len() - offset);
            offset += passed;
            self.bytes -= passed;
            if self.bytes == 0 && self.arguments_left == 0 {
                return Ok((offset, None));
            }
            let Some((len, start)) = bulk_header(input, offset, limits)? else {
                return Ok((offset, Some(self)));
            };
            self = Self { bytes: start - offset + len + 2, arguments_left: self.arguments_left - 1 };
        }
    }
}

#[inline(always)]
fn arguments<'a>(
    input: &'a [u8],
    mut next: usize,
    count: usize,
    limits: Limits,
    mut argument: impl FnMut(&'a [u8]),
) -> Result<Parsed, ProtocolError> {
    for arguments_left in (1..count + 1).rev() {
        let partial = |announced| Ok(Parsed::Partial(Partial { next, arguments_left, announced }));
        let Some((len, start)) = bulk_header(input, next, limits)? else { return partial(0) };
        match input.get(start..start + len + 2) {
            Some([bytes @ .., b'\r', b'\n']) => argument(bytes),
            Some(_) => return Err(ProtocolError::Unterminated),
            None => return partial(start + len + 2),
        }
        next = start + len + 2;
    }
    Ok(Parsed::Array(next))
}

/// A bulk string's length, and where its bytes start.
#[inline(always)]
fn bulk_header(input: &[u8], offset: usize, limits: Limits) -> Result<Option<(usize, usize)>, ProtocolError> {
    match input.get(offset) {
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::NotBulk(other)),
        None => return Ok(None),
    }
    let Some((len, start)) = length(input, offset + 1, ProtocolError::EndlessBulkLength)? else {
        return Ok(None);
    };
    let len = len.and_then(|len| usize::try_from(len).ok()).filter(|&len| len <= limits.longest_bulk);
    match len.ok_or(ProtocolError::BulkLength)? {
        len if len > MAX_UNAUTHENTICATED_BULK && !limits.authenticated => {
            Err(ProtocolError::UnauthenticatedBulk)
        }
        len => Ok(Some((len, start))),
    }
}

/// The number on the line at `offset`, if it is one, and where the next line starts.
#[inline(always)]
fn length(
    input: &[u8],
    offset: usize,
    too_long: ProtocolError,
) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    let line = &input[offset..];
    match *line {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((Some(digit(ones)), offset + 3))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((Some(10 * digit(tens) + digit(ones)), offset + 4)))
        }
        _ => match memchr::memchr(b'\r', &line[..line.len().min(LONGEST_LINE)]) {
            Some(end) => {
                let number = |&after: &u8| parse_integer(&line[..end]).filter(|_| after == b'\n');
                Ok(line.get(end + 1).map(|after| (number(after), offset + end + 2)))
            }
            None if line.len() >= LONGEST_LINE => Err(too_long),
            None => Ok(None),
        },
    }
}

#[cold]
fn parse_inline(input: &[u8]) -> Result<Parsed, ProtocolError> {
    match memchr::memchr(b'\n', &input[..input.len().min(LONGEST_LINE + 1)]) {
        Some(end) => {
            Ok(Parsed::Inline(end + 1, inline::split_words(&input[..end]).ok_or(ProtocolError::OpenQuote)?))
        }
        None if input.len() > LONGEST_LINE => Err(ProtocolError::EndlessLine),
        None => Ok(Parsed::Partial(Partial::default())),
    }
}
