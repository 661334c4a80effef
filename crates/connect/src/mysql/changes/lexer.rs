//! Splits logged SQL into tokens. Unlike a user's query it is known to be valid, and what it has in
//! versioned comments was run.

use std::iter;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A keyword, a number or a bare name.
    Word(&'a str),
    QuotedName(String),
    Text(String),
    Symbol(char),
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) => Some(name),
            Self::QuotedName(name) => Some(name),
            _ => None,
        }
    }
}

/// Double quotes and brackets are taken to hold names, as they do in some SQL modes.
pub(super) fn tokens(mut sql: &str, backslash_escapes: bool) -> impl Iterator<Item = Token<'_>> {
    iter::from_fn(move || {
        let (token, rest) = split_token(sql, backslash_escapes)?;
        sql = rest;
        Some(token)
    })
}

/// The first token, and the text after it.
pub(super) fn split_token(sql: &str, backslash_escapes: bool) -> Option<(Token<'_>, &str)> {
    let sql = skip_blanks(sql);
    let first = sql.chars().next()?;
    let after = &sql[first.len_utf8()..];
    let name = |(name, rest)| (Token::QuotedName(name), rest);
    Some(match first {
        '`' => name(unquote(after, '`', false)),
        '[' => name(unquote(after, ']', false)),
        '"' => name(unquote(after, '"', backslash_escapes)),
        '\'' => {
            let (text, rest) = unquote(after, '\'', backslash_escapes);
            (Token::Text(text), rest)
        }
        _ if is_in_word(first) => {
            let (word, rest) = sql.split_at(sql.find(|c| !is_in_word(c)).unwrap_or(sql.len()));
            (Token::Word(word), rest)
        }
        _ => (Token::Symbol(first), after),
    })
}

/// The possibly qualified name that `tokens` start with, and what follows it.
pub(super) fn qualified_name<'t, 'a>(
    tokens: &'t [Token<'a>],
) -> Option<(Option<&'t str>, &'t str, &'t [Token<'a>])> {
    match tokens {
        [schema, Token::Symbol('.'), name, rest @ ..] => Some((Some(schema.name()?), name.name()?, rest)),
        [name, rest @ ..] => Some((None, name.name()?, rest)),
        [] => None,
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

fn skip_blanks(mut sql: &str) -> &str {
    let is_blank = |c: char| c == ' ' || c.is_ascii_control();
    loop {
        sql = sql.trim_start_matches(is_blank);
        sql = if let Some(code) = sql.strip_prefix("/*!").or_else(|| sql.strip_prefix("/*M!")) {
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(comment) = sql.strip_prefix("/*") {
            comment.split_once("*/").map_or("", |(_, rest)| rest)
        } else if let Some(rest) = sql.strip_prefix("*/") {
            rest
        } else if sql.starts_with('#')
            || sql.strip_prefix("--").is_some_and(|rest| rest.starts_with(is_blank))
        {
            sql.split_once('\n').map_or("", |(_, rest)| rest)
        } else {
            return sql;
        };
    }
}

fn unquote(inside: &str, closer: char, backslash_escapes: bool) -> (String, &str) {
    let mut text = String::new();
    let mut chars = inside.chars();
    while let Some(c) = chars.next() {
        if c == '\\' && backslash_escapes {
            text.extend(chars.next().map(unescape));
        } else if c != closer {
            text.push(c);
        } else if chars.as_str().starts_with(closer) {
            text.extend(chars.next());
        } else {
            break;
        }
    }
    (text, chars.as_str())
}

fn unescape(escaped: char) -> char {
    match escaped {
        '0' => '\0',
        'b' => '\x08',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\x1a',
        itself => itself,
    }
}
