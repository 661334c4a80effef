//! Splits SQL into tokens, just finely enough to tell code from strings and comments.

use std::ops::Range;

/// Where the dialects differ.
#[derive(Debug)]
pub(crate) struct Syntax {
    /// What Tidewall quotes names with.
    pub name_quote: char,
    /// Every character that opens a quoted name.
    pub name_openers: &'static str,
    pub string_quotes: &'static str,
    /// Whether a backslash escapes in every string, and not only in `E'...'`.
    pub backslash_escapes: bool,
    /// Whether `#` starts a comment, and `--` only does before a space.
    pub hash_comments: bool,
    pub nested_comments: bool,
    /// Whether parameters are `$1` and `$$` quotes a string. Otherwise parameters are `?`.
    pub dollars: bool,
    pub folds_to_lower_case: bool,
}

impl Syntax {
    pub fn quote(&self, name: &str) -> String {
        let quote = self.name_quote;
        format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    QuotedName(String),
    Number(&'a str),
    String(&'a str),
    /// What stands between the braces.
    Placeholder(&'a str),
    /// The database's own way to write a parameter.
    Marker(&'a str),
    Symbol(&'a str),
}

impl Token<'_> {
    /// The name that it would be, as the database reads it.
    pub fn name(&self, syntax: &Syntax) -> Option<String> {
        match self {
            Self::Word(word) if syntax.folds_to_lower_case => Some(word.to_ascii_lowercase()),
            Self::Word(word) => Some((*word).to_owned()),
            Self::QuotedName(name) => Some(name.clone()),
            _ => None,
        }
    }

    /// Whether this is one of the keywords or symbols.
    pub fn is_any(&self, texts: &[&str]) -> bool {
        matches!(self, Self::Word(own) | Self::Symbol(own) if texts.iter().any(|t| t.eq_ignore_ascii_case(own)))
    }
}

/// The tokens and where they are. The error names what is never closed.
pub(super) fn tokenize<'a>(
    sql: &'a str,
    syntax: &Syntax,
) -> Result<Vec<(Token<'a>, Range<usize>)>, &'static str> {
    let mut tokens = Vec::new();
    let mut offset = 0;
    while offset < sql.len() {
        let (token, len) = next(&sql[offset..], syntax)?;
        tokens.extend(token.map(|token| (token, offset..offset + len)));
        offset += len;
    }
    Ok(tokens)
}

fn next<'a>(rest: &'a str, syntax: &Syntax) -> Result<(Option<Token<'a>>, usize), &'static str> {
    let first = rest.chars().next().expect("some text remains");
    let run = |from: usize, matches: fn(char) -> bool| {
        rest[from..].find(|c| !matches(c)).map_or(rest.len(), |n| from + n)
    };
    let token = |make: fn(&'a str) -> Token<'a>, len: usize| Ok((Some(make(&rest[..len])), len));
    let dashes = rest
        .strip_prefix("--")
        .is_some_and(|after| !syntax.hash_comments || after.chars().next().is_none_or(char::is_whitespace));

    if first.is_whitespace() {
        Ok((None, first.len_utf8()))
    } else if dashes || (first == '#' && syntax.hash_comments) {
        Ok((None, run(0, |c| c != '\n')))
    } else if rest.starts_with("/*") {
        Ok((None, comment_len(rest.as_bytes(), syntax.nested_comments).ok_or("a comment")?))
    } else if syntax.string_quotes.contains(first) {
        token(Token::String, quoted_len(rest, first, syntax.backslash_escapes).ok_or("a string")?)
    } else if syntax.dollars && (rest.starts_with("E'") || rest.starts_with("e'")) {
        token(Token::String, 1 + quoted_len(&rest[1..], '\'', true).ok_or("a string")?)
    } else if syntax.name_openers.contains(first) {
        let closer = if first == '[' { ']' } else { first };
        let len = quoted_len(rest, closer, false).ok_or("a quoted name")?;
        let name = rest[1..len - 1].replace(&format!("{closer}{closer}"), &closer.to_string());
        Ok((Some(Token::QuotedName(name)), len))
    } else if first == '$' && syntax.dollars {
        let len = run(1, is_name_char);
        let Some(tag) = rest.get(..=len).filter(|tag| tag.ends_with('$')) else {
            return token(Token::Marker, len);
        };
        token(Token::String, 2 * tag.len() + rest[tag.len()..].find(tag).ok_or("a string")?)
    } else if matches!(first, '?' | ':') && !syntax.dollars && !rest.starts_with(":=") {
        token(Token::Marker, run(1, is_name_char))
    } else if first.is_ascii_digit() {
        token(Token::Number, run(0, |c| is_name_char(c) || c == '.'))
    } else if is_name_char(first) {
        token(Token::Word, run(0, |c| is_name_char(c) || c == '$'))
    } else if let Some(inside) = placeholder(rest) {
        Ok((Some(Token::Placeholder(inside)), inside.len() + 2))
    } else if "<>=!".contains(first) {
        token(Token::Symbol, run(0, |c| "<>=!".contains(c)))
    } else {
        token(Token::Symbol, first.len_utf8())
    }
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn placeholder(rest: &str) -> Option<&str> {
    let (inside, _) = rest.strip_prefix('{')?.split_once('}')?;
    (!inside.is_empty() && inside.chars().all(|c| is_name_char(c) || c == ':')).then_some(inside)
}

fn quoted_len(rest: &str, closer: char, backslash_escapes: bool) -> Option<usize> {
    let mut chars = rest.char_indices().skip(1).peekable();
    while let Some((offset, c)) = chars.next() {
        if c == '\\' && backslash_escapes {
            chars.next();
        } else if c == closer && chars.next_if(|&(_, c)| c == closer).is_none() {
            return Some(offset + 1);
        }
    }
    None
}

fn comment_len(rest: &[u8], nests: bool) -> Option<usize> {
    let mut depth = 1;
    let mut offset = 2;
    while depth > 0 {
        match rest.get(offset..offset + 2)? {
            b"*/" => {
                depth -= 1;
                offset += 2;
            }
            b"/*" if nests => {
                depth += 1;
                offset += 2;
            }
            _ => offset += 1,
        }
    }
    Some(offset)
}
