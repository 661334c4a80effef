//! The rough structure of some SQL: its clauses, and the items in them.
//!
//! A position is an index into the tokens, and a span is a range of positions.

use std::ops::Range;

use super::Syntax;
use super::lexer::{Token, tokenize};

pub(crate) type Span = Range<usize>;

pub(crate) const SET_OPERATORS: &[&str] = &["UNION", "INTERSECT", "EXCEPT", "MINUS"];
const CLAUSE_KEYWORDS: &[&str] = &[
    "WHERE",
    "HAVING",
    "WINDOW",
    "LIMIT",
    "OFFSET",
    "FETCH",
    "INTO",
    "ROWS",
    "RANGE",
    "GROUPS",
    "SEPARATOR",
];
/// After one of these comes an operand, which may be named like a keyword.
const BEFORE_OPERAND: &[&str] = &["SELECT", "FROM", "JOIN", "WHERE", "BY", "AND", "OR", "NOT", "AS", "ON"];

pub(crate) struct Outline<'a> {
    pub sql: &'a str,
    pub syntax: &'a Syntax,
    pub tokens: Vec<Token<'a>>,
    /// Each token's bytes.
    byte_ranges: Vec<Range<usize>>,
}

impl<'a> Outline<'a> {
    /// The error names what is never closed. Semicolons at the end are left out.
    pub fn parse(sql: &'a str, syntax: &'a Syntax) -> Result<Self, &'static str> {
        let mut found = tokenize(sql, syntax)?;
        while found.pop_if(|(token, _)| token.is_any(&[";"])).is_some() {}
        let (tokens, byte_ranges) = found.into_iter().unzip();
        Ok(Self { sql, syntax, tokens, byte_ranges })
    }

    pub fn all(&self) -> Span {
        0..self.tokens.len()
    }

    /// Whether the token is one of these keywords or symbols.
    pub fn is(&self, position: usize, texts: &[&str]) -> bool {
        self.tokens.get(position).is_some_and(|token| token.is_any(texts))
    }

    pub fn follows(&self, position: usize, texts: &[&str]) -> bool {
        position > 0 && self.is(position - 1, texts)
    }

    /// The bytes of a span that is not empty.
    pub fn byte_range(&self, span: Span) -> Range<usize> {
        self.byte_ranges[span.start].start..self.byte_ranges[span.end - 1].end
    }

    pub fn text(&self, span: Span) -> &'a str {
        &self.sql[self.byte_range(span)]
    }

    /// The SQL with some spans, which are in order and apart, replaced.
    pub fn replace(&self, edits: impl IntoIterator<Item = (Span, String)>) -> String {
        let mut sql = String::new();
        let mut copied = 0;
        for (span, text) in edits {
            let bytes = self.byte_range(span);
            sql.extend([&self.sql[copied..bytes.start], " ", &text, " "]);
            copied = bytes.end;
        }
        sql + &self.sql[copied..self.byte_ranges.last().map_or(0, |last| last.end)]
    }

    pub fn name(&self, position: usize) -> Option<String> {
        self.tokens.get(position)?.name(self.syntax)
    }

    /// The span of the dotted name that starts here.
    pub fn dotted_name(&self, start: usize) -> Option<Span> {
        self.name(start)?;
        let mut end = start + 1;
        while self.is(end, &["."]) && self.name(end + 1).is_some() {
            end += 2;
        }
        Some(start..end)
    }

    /// The positions from `start` to the end of its bracket, without what is nested in brackets or CASE.
    pub fn level(&self, start: usize) -> impl Iterator<Item = usize> {
        let mut brackets = 0;
        let mut cases = 0;
        let visit = move |position| {
            let is_outermost = brackets == 0 && cases == 0;
            if self.is(position, &["(", "["]) {
                brackets += 1;
            } else if self.is(position, &[")", "]"]) {
                brackets = usize::checked_sub(brackets, 1)?;
            } else if brackets == 0 && self.is(position, &["CASE"]) {
                cases += 1;
            } else if brackets == 0 && self.is(position, &["END"]) {
                cases = usize::saturating_sub(cases, 1);
            }
            Some(is_outermost.then_some(position))
        };
        (start..self.tokens.len()).map_while(visit).flatten()
    }

    /// What stands between the bracket at `opener` and its match.
    pub fn inside(&self, opener: usize) -> Span {
        opener + 1..self.end_of_bracket(opener + 1)
    }

    fn end_of_bracket(&self, start: usize) -> usize {
        let mut depth = 1;
        let closes = |&position: &usize| {
            depth += i32::from(self.is(position, &["(", "["])) - i32::from(self.is(position, &[")", "]"]));
            depth == 0
        };
        (start..self.tokens.len()).find(closes).unwrap_or(self.tokens.len().max(start))
    }

    /// From `start` to the keyword of the next clause.
    pub fn clause(&self, start: usize) -> Span {
        let next = self.level(start).find(|&position| position > start && self.starts_clause(position));
        start..next.unwrap_or_else(|| self.end_of_bracket(start))
    }

    fn starts_clause(&self, position: usize) -> bool {
        let is_pair = |first, second| self.is(position, first) && self.is(position + 1, second);
        let expects_operand = match &self.tokens[position - 1] {
            Token::Symbol(symbol) => !matches!(*symbol, ")" | "]"),
            previous => previous.is_any(BEFORE_OPERAND),
        };
        self.is(position, SET_OPERATORS)
            || (self.is(position, &["FROM"]) && !self.follows(position, &["DISTINCT"]))
            || (self.is(position, CLAUSE_KEYWORDS) && !expects_operand)
            || is_pair(&["GROUP", "ORDER"], &["BY"])
            || self.starts_lock(position)
            || is_pair(&["WITH"], &["ROLLUP"])
    }

    /// Whether a clause such as FOR UPDATE starts here.
    pub fn starts_lock(&self, position: usize) -> bool {
        let is_pair = |first, second| self.is(position, first) && self.is(position + 1, second);
        is_pair(&["FOR"], &["UPDATE", "SHARE", "NO", "KEY"]) || is_pair(&["LOCK"], &["IN"])
    }

    /// The pieces of a span between its commas.
    pub fn items(&self, span: Span) -> Vec<Span> {
        self.split(span, |position| self.is(position, &[","]))
    }

    /// The pieces of a span that are not empty, between the separators on its own level.
    pub fn split(&self, span: Span, mut is_separator: impl FnMut(usize) -> bool) -> Vec<Span> {
        let level = self.level(span.start).take_while(|position| span.contains(position));
        let mut pieces = Vec::new();
        let mut start = span.start;
        for end in level.filter(|&position| is_separator(position)).chain([span.end]) {
            if start < end {
                pieces.push(start..end);
            }
            start = end + 1;
        }
        pieces
    }

    /// The conditions that AND joins in a span.
    pub fn conjuncts(&self, span: Span) -> Vec<Span> {
        // These bind more loosely than AND. In MySQL, `||` is OR.
        let mut level = self.level(span.start).take_while(|position| span.contains(position));
        if level.any(|position| self.is(position, &["OR", "XOR", "|"])) {
            return vec![span];
        }
        let mut is_in_between = false;
        self.split(span, |position| {
            is_in_between |= self.is(position, &["BETWEEN"]);
            self.is(position, &["AND"]) && !std::mem::take(&mut is_in_between)
        })
    }

    pub fn starts_query(&self, position: usize) -> bool {
        self.is(position, &["SELECT", "WITH", "VALUES", "TABLE"])
    }

    /// The position of the FROM that belongs to a SELECT.
    pub fn table_clause_of(&self, select: usize) -> Option<usize> {
        Some(self.clause(select).end).filter(|&end| self.is(end, &["FROM"]))
    }

    /// Every position at which a table's name may start.
    pub fn table_positions(&self) -> Vec<usize> {
        let selects = self.all().filter(|&position| self.is(position, &["SELECT"]));
        let mut lists: Vec<_> =
            selects.filter_map(|select| Some(self.clause(self.table_clause_of(select)? + 1))).collect();
        let mut positions: Vec<_> =
            self.all().filter(|&position| self.follows(position, &["TABLE"])).collect();
        while let Some(list) = lists.pop() {
            for item in self.split(list, |position| self.is(position, &[",", "JOIN", "STRAIGHT_JOIN"])) {
                let start = item.start + usize::from(self.is(item.start, &["ONLY", "LATERAL"]));
                if !self.is(start, &["("]) {
                    positions.push(start);
                } else if !self.starts_query(start + 1) {
                    lists.push(self.inside(start));
                }
            }
        }
        positions.sort_unstable();
        positions
    }
}
