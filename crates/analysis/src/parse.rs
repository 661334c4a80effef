//! Parses SQL within the limits, after rewriting the tokens that `sqlparser` would read otherwise than the database.

use sqlparser::ast::{Expr, Query};
use sqlparser::dialect::{self, MySqlDialect, PostgreSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use crate::limits;
use crate::refusal::Refusal;
use crate::statement::Dialect;

/// A marker that stands between two ORs in place of MySQL's XOR or `||`, which bind less tightly than AND. Nothing
/// is concluded from a condition that holds it.
pub(crate) const UNKNOWN_OPERATOR: &str = "$operator";

/// Keywords of other databases, which the parser would not take as bare aliases.
const FOREIGN_KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[
        ANTI,
        ASOF,
        CLUSTER,
        CONNECT,
        DISTRIBUTE,
        EXPLAIN,
        FORMAT,
        GLOBAL,
        MATCH_CONDITION,
        MATCH_RECOGNIZE,
        MINUS,
        OPEN,
        OUTPUT,
        PIVOT,
        PREWHERE,
        QUALIFY,
        SAMPLE,
        SEMI,
        SETTINGS,
        SORT,
        START,
        STRUCT,
        TOP,
        UNPIVOT,
        VIEW,
    ]
};

pub(crate) struct Reader {
    dialect: Dialect,
    tokens_read: usize,
}

impl Reader {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, tokens_read: 0 }
    }

    pub fn query(&mut self, sql: &str) -> Result<Box<Query>, Refusal> {
        self.parse(sql, |parser| parser.parse_query())
    }

    pub fn expression(&mut self, sql: &str) -> Result<Expr, Refusal> {
        self.parse(sql, |parser| parser.parse_expr())
    }

    fn parse<T>(
        &mut self,
        sql: &str,
        read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    ) -> Result<T, Refusal> {
        limits::BYTES.check(sql.len())?;
        let grammar: &dyn dialect::Dialect = match self.dialect {
            Dialect::MySql => &MySqlDialect {},
            Dialect::Postgres => &PostgreSqlDialect {},
        };
        if self.dialect == Dialect::MySql && (sql.contains("/*!") || sql.contains("/*M!")) {
            return Err(Refusal::Unsupported("a comment that the server may execute".into()));
        }
        let tokens = Tokenizer::new(grammar, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| Refusal::Syntax(error.to_string()))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens.pop_if(|last| last.token == Token::SemiColon);
        self.tokens_read += tokens.len();
        limits::TOKENS.check(self.tokens_read)?;
        check_shape(&tokens)?;

        let mut parser = Parser::new(grammar)
            .with_recursion_limit(2 * limits::NESTING.most)
            .with_tokens_with_locations(rewrite(&tokens, self.dialect));
        let parsed = read(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed));
        parsed.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => limits::NESTING.refusal(),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                Refusal::Syntax(message)
            }
        })
    }
}

/// Bounds the recursion and the backtracking that the parser does not bound itself.
fn check_shape(tokens: &[TokenWithSpan]) -> Result<(), Refusal> {
    let view = Tokens(tokens);
    // For each open bracket, how often the parser may read a token inside it.
    let mut readings: Vec<usize> = Vec::new();
    let mut steps = 0;
    let mut joins = 0;
    for (position, token) in tokens.iter().enumerate() {
        let current = readings.last().copied().unwrap_or(1);
        match token.token {
            Token::LParen | Token::LBracket => {
                let is_retried =
                    view.follows(position, &[Keyword::IN]) && *view.at(position + 1) == Token::LParen;
                readings.push(if is_retried { 2 * current } else { current });
            }
            Token::RParen | Token::RBracket => drop(readings.pop()),
            _ => joins += usize::from(view.is(position, &[Keyword::JOIN, Keyword::STRAIGHT_JOIN])),
        }
        steps += current;
        limits::NESTING.check(readings.len())?;
        limits::BACKTRACKING.check(steps)?;
        limits::TABLES.check(joins)?;
    }
    Ok(())
}

struct Tokens<'a>(&'a [TokenWithSpan]);

impl Tokens<'_> {
    fn at(&self, position: usize) -> &Token {
        self.0.get(position).map_or(&Token::EOF, |token| &token.token)
    }

    fn before(&self, position: usize) -> &Token {
        self.at(position.wrapping_sub(1))
    }

    /// A word after a period is a name, whatever it spells.
    fn is(&self, position: usize, keywords: &[Keyword]) -> bool {
        matches!(self.at(position), Token::Word(word) if keywords.contains(&word.keyword))
            && *self.before(position) != Token::Period
    }

    fn follows(&self, position: usize, keywords: &[Keyword]) -> bool {
        self.is(position.wrapping_sub(1), keywords)
    }
}

/// Also numbers MySQL's markers, as PostgreSQL's are.
fn rewrite(tokens: &[TokenWithSpan], dialect: Dialect) -> Vec<TokenWithSpan> {
    let view = Tokens(tokens);
    let mut rewritten = Vec::with_capacity(tokens.len());
    let mut markers = 0;
    let mut position = 0;
    while let Some(token) = tokens.get(position) {
        let edit = match (dialect, &token.token) {
            (Dialect::MySql, Token::Placeholder(marker)) if marker == "?" => {
                markers += 1;
                Some(Edit::one(Token::Placeholder(format!("${markers}"))))
            }
            (_, Token::Word(word)) if FOREIGN_KEYWORDS.contains(&word.keyword) => {
                Some(Edit::one(Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() })))
            }
            // `TRIM(BOTH FROM x)`
            _ if view.is(position, &[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING])
                && view.is(position + 1, &[Keyword::FROM]) =>
            {
                Some(Edit::remove(2))
            }
            (Dialect::MySql, _) => mysql_edit(&view, position),
            (Dialect::Postgres, _) => view.is(position, &[Keyword::VARIADIC]).then(|| Edit::remove(1)),
        };
        let edit = edit.unwrap_or_else(|| Edit::one(token.token.clone()));
        rewritten.extend(edit.inserted.into_iter().map(|new| TokenWithSpan::new(new, token.span)));
        position += edit.removed;
    }
    rewritten
}

struct Edit {
    removed: usize,
    inserted: Vec<Token>,
}

impl Edit {
    fn one(token: Token) -> Self {
        Self { removed: 1, inserted: vec![token] }
    }

    fn remove(removed: usize) -> Self {
        Self { removed, inserted: Vec::new() }
    }
}

/// Operators whose meaning is of no interest become others that bind alike.
fn mysql_edit(tokens: &Tokens, position: usize) -> Option<Edit> {
    use Keyword::*;
    let is = |keyword| tokens.is(position, &[keyword]);
    let next = tokens.at(position + 1);
    let cross_join = |removed| Edit { removed, inserted: ["CROSS", "JOIN"].map(Token::make_keyword).into() };
    let ends_type = |end| *tokens.at(end) == Token::RParen || tokens.is(end, &[COLLATE, BINARY, PATH]);

    if is(XOR) || *tokens.at(position) == Token::StringConcat {
        let or = Token::make_keyword("OR");
        Some(Edit { removed: 1, inserted: vec![or.clone(), Token::Placeholder(UNKNOWN_OPERATOR.into()), or] })
    } else if *tokens.at(position) == Token::ExclamationMark {
        Some(Edit::one(Token::Tilde))
    } else if is(BINARY) {
        // The parser would take all that follows the operator as its operand.
        let has_length = *next == Token::LParen && matches!(tokens.at(position + 2), Token::Number(..));
        let is_type = has_length || *next == Token::RParen || tokens.follows(position, &[AS, COLLATE]);
        (!is_type).then(|| Edit::one(Token::Tilde))
    } else if is(DISTINCTROW) {
        Some(Edit::one(Token::make_keyword("DISTINCT")))
    } else if is(DIV) {
        Some(Edit::one(Token::Div))
    } else if is(MOD) {
        let follows_operand = match tokens.before(position) {
            Token::Word(word) => word.keyword == NoKeyword,
            other => matches!(other, Token::RParen | Token::Number(..)),
        };
        (follows_operand || *next != Token::LParen).then(|| Edit::one(Token::Mod))
    } else if is(INNER) && !tokens.follows(position, &[NATURAL]) {
        // All inner joins are one to MySQL. The parser would nest what follows any but CROSS JOIN without ON.
        tokens.is(position + 1, &[JOIN]).then(|| cross_join(2))
    } else if is(JOIN) && !tokens.follows(position, &[LEFT, RIGHT, OUTER, NATURAL, CROSS, INNER, FOR])
        || is(STRAIGHT_JOIN)
            && !tokens.follows(position, &[SELECT, ALL, DISTINCT, DISTINCTROW, HIGH_PRIORITY])
    {
        Some(cross_join(1))
    } else if is(CHARSET) && matches!(next, Token::Word(_)) && ends_type(position + 2) {
        Some(Edit::remove(2))
    } else if is(CHARACTER) && tokens.is(position + 1, &[SET]) && ends_type(position + 3) {
        Some(Edit::remove(3))
    } else if is(SEPARATOR)
        && matches!(next, Token::SingleQuotedString(_))
        && tokens.is(position + 2, &[LIMIT])
    {
        Some(Edit::remove(2))
    } else if is(LOCK) && tokens.is(position + 1, &[IN]) && tokens.is(position + 2, &[SHARE]) {
        Some(Edit::remove(4))
    } else if is_compound_unit(tokens, position) {
        Some(Edit::one(Token::make_keyword("DAY")))
    } else {
        None
    }
}

/// A unit of time such as `HOUR_MINUTE`, where one can stand. Elsewhere it could be a name.
fn is_compound_unit(tokens: &Tokens, position: usize) -> bool {
    let is_unit =
        |unit: &str| ["year", "month", "day", "hour", "minute", "second", "microsecond"].contains(&unit);
    let Token::Word(word) = tokens.at(position) else { return false };
    let text = word.value.to_ascii_lowercase();
    word.quote_style.is_none()
        && *tokens.before(position) != Token::Period
        && text.split_once('_').is_some_and(|(first, last)| is_unit(first) && is_unit(last))
        && tokens.is(position.wrapping_sub(2), &[Keyword::EXTRACT, Keyword::INTERVAL])
        && (tokens.is(position + 1, &[Keyword::FROM])
            || matches!(tokens.before(position), Token::SingleQuotedString(_)))
}
