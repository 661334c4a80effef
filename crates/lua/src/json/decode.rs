//! JSON to Lua values.

use mlua::{Result, Table, Value};

use super::DEEPEST;
use crate::meter::Text;
use crate::native::{Args, fail};

pub(super) fn decode(args: &Args, input: &[u8]) -> Result<Value> {
    if input.len() >= 2 && input[..2].contains(&0) {
        return fail("JSON parser does not support UTF-16 or UTF-32");
    }
    let mut decoder = Decoder { args, input, offset: 0, token_start: 0 };
    let first = decoder.token()?;
    let value = decoder.value(first, 0)?;
    match decoder.token()? {
        Token::End => Ok(value),
        other => decoder.unexpected("the end", &other),
    }
}

enum Token {
    Scalar(Value),
    Mark(u8),
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(&self) -> &'static str {
        match self {
            Self::Scalar(Value::String(_)) => "T_STRING",
            Self::Scalar(Value::Number(_)) => "T_NUMBER",
            Self::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Self::Scalar(_) => "T_NULL",
            Self::Mark(b'{') => "T_OBJ_BEGIN",
            Self::Mark(b'}') => "T_OBJ_END",
            Self::Mark(b'[') => "T_ARR_BEGIN",
            Self::Mark(b']') => "T_ARR_END",
            Self::Mark(b':') => "T_COLON",
            Self::Mark(_) => "T_COMMA",
            Self::End => "T_END",
            Self::Invalid(why) => why,
        }
    }
}

struct Decoder<'a> {
    args: &'a Args<'a>,
    input: &'a [u8],
    offset: usize,
    /// Where the last token began, or went wrong.
    token_start: usize,
}

impl Decoder<'_> {
    fn value(&mut self, first: Token, depth: usize) -> Result<Value> {
        let fill = match first {
            Token::Scalar(value) => return Ok(value),
            Token::Mark(b'[') => Self::array,
            Token::Mark(b'{') => Self::object,
            other => return self.unexpected("value", &other),
        };
        let args = self.args;
        let depth = depth + 1;
        if depth > args.run.json.get().decode_depth.min(DEEPEST) {
            return fail(format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.offset
            ));
        }
        let table = args.lua.create_table()?;
        args.run.meter.descend(|| fill(self, &table, depth))?;
        Ok(Value::Table(table))
    }

    fn array(&mut self, table: &Table, depth: usize) -> Result<()> {
        let mut len = 0;
        self.items(b']', "comma or array end", |decoder, first| {
            len += 1;
            table.raw_seti(len, decoder.value(first, depth)?)
        })
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.items(b'}', "comma or object end", |decoder, first| {
            let Token::Scalar(name @ Value::String(_)) = first else {
                return decoder.unexpected("object key string", &first);
            };
            let first = match decoder.token()? {
                Token::Mark(b':') => decoder.token()?,
                other => return decoder.unexpected("colon", &other),
            };
            table.raw_set(name, decoder.value(first, depth)?)
        })
    }

    fn items(
        &mut self,
        end: u8,
        expected: &str,
        mut item: impl FnMut(&mut Self, Token) -> Result<()>,
    ) -> Result<()> {
        let mut first = self.token()?;
        if matches!(first, Token::Mark(mark) if mark == end) {
            return Ok(());
        }
        loop {
            item(self, first)?;
            first = match self.token()? {
                Token::Mark(b',') => self.token()?,
                Token::Mark(mark) if mark == end => return Ok(()),
                other => return self.unexpected(expected, &other),
            };
        }
    }

    fn unexpected<T>(&self, expected: &str, found: &Token) -> Result<T> {
        fail(format!("Expected {expected} but found {} at character {}", found.name(), self.token_start + 1))
    }

    fn token(&mut self) -> Result<Token> {
        self.args.run.meter.step()?;
        self.offset += self.input[self.offset..].iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.token_start = self.offset;
        let (len, token) = match &self.input[self.offset..] {
            [] | [0, ..] => (0, Token::End),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (1, Token::Mark(*mark)),
            [b'"', ..] => return self.string(),
            rest if rest.starts_with(b"true") => (4, Token::Scalar(Value::Boolean(true))),
            rest if rest.starts_with(b"false") => (5, Token::Scalar(Value::Boolean(false))),
            rest if rest.starts_with(b"null") => (4, Token::Scalar(Value::NULL)),
            rest => match number(rest, self.args.run.json.get().decodes_invalid_numbers) {
                Some((len, number)) => (len, Token::Scalar(Value::Number(number))),
                None if matches!(rest[0], b'-' | b'0'..=b'9') => (0, Token::Invalid("invalid number")),
                None => (0, Token::Invalid("invalid token")),
            },
        };
        self.offset += len;
        Ok(token)
    }

    fn string(&mut self) -> Result<Token> {
        let lua = self.args.lua;
        let input = self.input;
        let mut unescaped = None;
        self.offset += 1;
        let why = loop {
            let rest = &input[self.offset..];
            let (plain, rest) = rest.split_at(memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len()));
            self.offset += plain.len();
            if rest.first() == Some(&b'"') {
                self.offset += 1;
                let string = match unescaped {
                    None => lua.create_string(plain),
                    Some(mut text) => Text::push(&mut text, plain).and_then(|()| text.finish(lua)),
                };
                return Ok(Token::Scalar(Value::String(string?)));
            }
            let (len, character) = match escape(rest) {
                Ok(escape) => escape,
                Err(why) => break why,
            };
            let text = unescaped.get_or_insert_with(|| Text::new(lua, &self.args.run.meter));
            text.push(plain)?;
            text.push(character.encode_utf8(&mut [0; 4]))?;
            self.offset += len;
        };
        self.token_start = self.offset;
        Ok(Token::Invalid(why))
    }
}

/// The length and meaning of the escape that `text` starts with.
fn escape(text: &[u8]) -> std::result::Result<(usize, char), &'static str> {
    let unit = |offset: usize| {
        let digits = text.get(offset..offset + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    match text {
        [b'\\', b'u', ..] => match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => Ok((6 * character.len_utf16(), character)),
            _ => Err("invalid unicode escape code"),
        },
        [b'\\', itself @ (b'"' | b'\\' | b'/'), ..] => Ok((2, char::from(*itself))),
        [b'\\', b'b', ..] => Ok((2, '\x08')),
        [b'\\', b'f', ..] => Ok((2, '\x0c')),
        [b'\\', b't', ..] => Ok((2, '\t')),
        [b'\\', b'n', ..] => Ok((2, '\n')),
        [b'\\', b'r', ..] => Ok((2, '\r')),
        [b'\\', ..] => Err("invalid escape code"),
        _ => Err("unexpected end of string"),
    }
}

/// The length and value of the number that `text` starts with. A lenient reading takes what C's does: a plus,
/// leading zeros, hexadecimal, infinity and NaN.
fn number(text: &[u8], is_lenient: bool) -> Option<(usize, f64)> {
    let len = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    let word = str::from_utf8(&text[..len]).ok()?;
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let is_strict = match unsigned.as_bytes() {
        [b'0', b'0'..=b'9' | b'x' | b'X', ..] => false,
        [b'0'..=b'9', ..] => !word.starts_with('+'),
        _ => false,
    };
    if !(is_strict || is_lenient) || word.starts_with('.') {
        return None;
    }
    let number = match unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        Some(hex) => {
            u64::from_str_radix(hex, 16).ok()? as f64 * if word.starts_with('-') { -1.0 } else { 1.0 }
        }
        None => word.parse().ok()?,
    };
    Some((len, number))
}
