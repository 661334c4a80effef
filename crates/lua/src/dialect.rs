//! Rewrites the pieces of Lua 5.1's syntax that mean something else to Luau. Lines keep their numbers.
//!
//! Each operand of `..` is passed through `__operand`, which spells numbers with 14 digits. The escapes `\x`,
//! `\u` and `\z`, which 5.1 lacks, lose their backslash. A function that needs `arg` gets it from `__arguments`.

use std::ops::Range;

use crate::varargs::Varargs;

/// The globals that rewritten code calls.
pub(crate) const HELPERS: [&str; 2] = ["__operand", "__arguments"];

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Name,
    Text,
    /// Any other literal.
    Value,
    /// An operator that binds tighter than `..`.
    Tight,
    Concat,
    Open,
    Close,
    /// A looser operator, a separator or a keyword.
    Boundary,
    Blank,
}

/// The stretch of tokens, within one pair of brackets, that would be an operand of `..`.
#[derive(Default)]
struct Operand {
    span: Option<Range<usize>>,
    is_whole: bool,
    is_literal: bool,
    /// It ends with a literal, which cannot be called.
    is_closed: bool,
    follows_concat: bool,
}

/// Text to put in place of a range of the source.
pub(crate) type Edit = (Range<usize>, &'static str);

impl Operand {
    fn extend(&mut self, token: Token, span: Range<usize>) {
        self.is_literal = token == Token::Text && self.span.is_none();
        self.is_closed = matches!(token, Token::Text | Token::Value) && !self.is_whole;
        self.is_whole = !matches!(token, Token::Tight | Token::Open);
        self.span.get_or_insert(span.clone()).end = span.end;
    }

    /// `next` is the token that ends the operand.
    fn end(&mut self, next: Token, edits: &mut Vec<Edit>) {
        let precedes_concat = next == Token::Concat;
        let ended = std::mem::replace(self, Self { follows_concat: precedes_concat, ..Self::default() });
        if let Some(Range { start, end }) = ended.span
            && (precedes_concat || ended.follows_concat)
            && ended.is_whole
            && !ended.is_literal
        {
            edits.extend([(start..start, " __operand("), (end..end, ")")]);
        }
    }
}

/// The compiler's time grows with the square of their number.
pub(crate) const MOST_FUNCTIONS: usize = 5000;

#[derive(Debug)]
pub(crate) enum TooMany {
    Tokens,
    Functions,
}

/// Fails if the result would have more than about `most_tokens`.
pub(crate) fn to_luau(source: &[u8], most_tokens: usize) -> Result<Vec<u8>, TooMany> {
    let mut tokens = 0;
    let mut functions = 0;
    let mut has_backtick = false;
    let mut operand = Operand::default();
    let mut outer = Vec::new();
    let mut varargs = Varargs::default();
    let mut edits = Vec::new();
    let mut offset = 0;
    while offset < source.len() {
        let (token, len) = token(source, offset, &mut edits);
        tokens += usize::from(token != Token::Blank);
        // Luau's interpolated strings are not understood here, so all that follows one counts at its worst.
        if source[offset] == b'`' && !std::mem::replace(&mut has_backtick, true) {
            tokens += source.len() - offset;
            functions += memchr::memmem::find_iter(&source[offset..], b"function").count();
        }
        if tokens + edits.len() > most_tokens {
            return Err(TooMany::Tokens);
        }
        functions += usize::from(&source[offset..offset + len] == b"function");
        if functions > MOST_FUNCTIONS {
            return Err(TooMany::Functions);
        }
        varargs.follow(&source[offset..offset + len], offset + len, &mut edits);
        match token {
            Token::Blank => {}
            Token::Concat | Token::Boundary => operand.end(token, &mut edits),
            Token::Open => {
                if operand.is_closed {
                    operand.end(Token::Boundary, &mut edits);
                }
                operand.extend(token, offset..offset + len);
                outer.push(std::mem::take(&mut operand));
            }
            Token::Close => {
                operand.end(Token::Boundary, &mut edits);
                operand = outer.pop().unwrap_or_default();
                operand.extend(token, offset..offset + len);
            }
            Token::Name | Token::Text | Token::Value | Token::Tight => {
                // A name straight after a whole expression begins the next statement.
                if token == Token::Name && operand.is_whole {
                    operand.end(Token::Boundary, &mut edits);
                }
                operand.extend(token, offset..offset + len);
            }
        }
        offset += len;
    }
    operand.end(Token::Boundary, &mut edits);
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut rewritten = Vec::with_capacity(source.len());
    let mut copied = 0;
    for (range, text) in edits {
        rewritten.extend_from_slice(&source[std::mem::replace(&mut copied, range.end)..range.start]);
        rewritten.extend_from_slice(text.as_bytes());
    }
    rewritten.extend_from_slice(&source[copied..]);
    Ok(rewritten)
}

/// The token at `offset`, and its length.
fn token(source: &[u8], offset: usize, edits: &mut Vec<Edit>) -> (Token, usize) {
    let rest = &source[offset..];
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    match rest {
        [b'-', b'-', comment @ ..] => {
            let line = || memchr::memchr2(b'\n', b'\r', comment).unwrap_or(comment.len());
            (Token::Blank, 2 + long_bracket(comment).unwrap_or_else(line))
        }
        [b'.', b'.', b'.', ..] => (Token::Value, 3),
        [b'.', b'.', ..] => (Token::Concat, 2),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            // The sign of an exponent passes for an operator, which keeps it in the operand.
            (Token::Value, rest.iter().take_while(|&byte| is_word(byte) || *byte == b'.').count())
        }
        [b'"' | b'\'', ..] => (Token::Text, quoted(source, offset, edits)),
        [b'[', ..] => long_bracket(rest).map_or((Token::Open, 1), |len| (Token::Text, len)),
        [b'(' | b'{', ..] => (Token::Open, 1),
        [b')' | b'}' | b']', ..] => (Token::Close, 1),
        [b'+' | b'-' | b'*' | b'/' | b'%' | b'^' | b'#' | b'.' | b':', ..] => (Token::Tight, 1),
        [b' ' | b'\t'..=b'\r', ..] => (Token::Blank, 1),
        _ => match &rest[..rest.iter().take_while(|byte| is_word(byte)).count()] {
            b"" => (Token::Boundary, 1),
            b"not" => (Token::Tight, 3),
            word @ (b"and" | b"break" | b"do" | b"else" | b"elseif" | b"end" | b"for" | b"function"
            | b"if" | b"in" | b"local" | b"or" | b"repeat" | b"return" | b"then" | b"until"
            | b"while") => (Token::Boundary, word.len()),
            word => (Token::Name, word.len()),
        },
    }
}

/// The length of a text such as `[==[ text ]==]`.
fn long_bracket(text: &[u8]) -> Option<usize> {
    let level = text.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    let inside = text[1 + level..].strip_prefix(b"[")?;
    let closing = format!("]{}]", "=".repeat(level));
    Some(memchr::memmem::find(inside, closing.as_bytes()).map_or(text.len(), |len| len + 2 * closing.len()))
}

fn quoted(source: &[u8], start: usize, edits: &mut Vec<Edit>) -> usize {
    let mut offset = start + 1;
    loop {
        match source[offset..] {
            [b'\\', escaped, ..] => {
                edits.extend(b"xuz".contains(&escaped).then_some((offset..offset + 1, "")));
                offset += 2;
            }
            [byte, ..] if byte == source[start] => return offset + 1 - start,
            [_, ..] => offset += 1,
            [] => return offset - start,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_operands_of_concatenation_are_wrapped() {
        for (source, expected) in [
            ("return 'a'..b.c[1]+2 ..'d'", "return 'a'..<b.c[1]+2> ..'d'"),
            ("x = a..f(b..1e-5) y = -c..#d == e", "x = <a>..<f(<b>..<1e-5>)> y = <-c>..<#d> == e"),
            ("f(a, ('x'):rep(2)..b --[[ c..d ]])", "f(a, <('x'):rep(2)>..<b> --[[ c..d ]])"),
            ("s = [=[a..]]b]=] .. 'c..\\'' -- d..e", "s = [=[a..]]b]=] .. 'c..\\'' -- d..e"),
            ("f(function(...) return ... .. a end)", "f(function(...) return <...> .. <a> end)"),
            ("s = a..'b' (f)'c'(d)", "s = <a>..'b' (f)'c'(d)"),
            ("-- a..b\rx = c..d", "-- a..b\rx = <c>..<d>"),
            ("s = '\\x41\\\\x\\n'", "s = 'x41\\\\x\\n'"),
        ] {
            let expected = expected.replace('<', " __operand(").replace('>', ")");
            assert_eq!(String::from_utf8(to_luau(source.as_bytes(), 100).unwrap()).unwrap(), expected);
        }
    }

    #[test]
    fn a_quote_between_backticks_hides_no_code() {
        let source = format!("x = `'` {}", "x = 1 ".repeat(50));
        assert!(matches!(to_luau(source.as_bytes(), 100), Err(TooMany::Tokens)));
    }

    #[test]
    fn any_bytes_keep_their_lines() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet = b"...[]=-'\"\\xa1(){ \n";
        let lines = |text: &[u8]| memchr::memchr_iter(b'\n', text).count();
        for _ in 0..20_000 {
            let source: Vec<u8> =
                (0..rng.usize(..24)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            assert_eq!(lines(&to_luau(&source, 100).unwrap()), lines(&source));
        }
    }
}
