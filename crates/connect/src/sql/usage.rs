//! Reads from a query what each placeholder is compared with.
//!
//! MariaDB and SQLite do not say what type a parameter has, and MariaDB finds row 7 for `7abc`.
//! Only the plain forms are understood. The rest is `Other`, of which `check` warns.

use super::Syntax;
use super::lexer::Token;

pub(super) const COMPARISONS: &[&str] = &["=", "==", "<", ">", "<=", ">=", "<>", "!=", "<=>", "IS"];
const OPERATORS: &[&str] = &["+", "-", "*", "/", "%", "|", "&", ":", "DIV", "MOD", "COLLATE"];
const INTEGER_FUNCTIONS: &[&str] = &["COUNT", "LENGTH", "CHAR_LENGTH", "YEAR", "MONTH", "DAY"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// Compared with a column, named with or without its table's name or alias.
    Column { table: Option<String>, name: String },
    /// Compared with something that is plainly an integer, or used as a LIMIT or OFFSET.
    Integer,
    /// Compared with an expression.
    Expression,
    /// A function's argument, a LIKE pattern, part of a sum, and so on.
    Other,
}

pub(super) struct Reader<'a> {
    pub tokens: &'a [Token<'a>],
    pub syntax: &'a Syntax,
}

impl Reader<'_> {
    /// The usage of the placeholder at position `at`.
    pub fn usage(&self, at: usize) -> Usage {
        let (mut first, mut last) = (at as isize, at as isize);
        while self.is(first - 1, &["("]) && self.is(last + 1, &[")"]) && self.is(first - 2, COMPARISONS) {
            (first, last) = (first - 1, last + 1);
        }
        if self.is(first - 1, OPERATORS) || self.is(last + 1, OPERATORS) {
            Usage::Other
        } else if self.is(first - 1, &["LIMIT", "OFFSET"])
            || (self.is(first - 1, &[","]) && self.is(first - 3, &["LIMIT"]))
        {
            Usage::Integer
        } else if self.is(first - 1, COMPARISONS) {
            self.operand_ending_at(first - 2)
        } else if let Some(keyword) = self.range_or_list_keyword(first) {
            self.operand_ending_at(keyword - 1 - isize::from(self.is(keyword - 1, &["NOT"])))
        } else if (self.is(last + 1, COMPARISONS) && !self.is(last + 1, &["IS"]))
            || self.is(last + 1, &["BETWEEN"])
        {
            self.operand_starting_at(last + 2)
        } else {
            Usage::Other
        }
    }

    /// The position of the BETWEEN or IN to which the operand at `at` belongs.
    fn range_or_list_keyword(&self, mut at: isize) -> Option<isize> {
        if self.is(at - 1, &["BETWEEN"]) {
            return Some(at - 1);
        }
        if self.is(at - 1, &["AND"]) && self.is(at - 3, &["BETWEEN"]) {
            return Some(at - 3);
        }
        while self.is(at - 1, &[","]) {
            at -= 2;
        }
        (self.is(at - 1, &["("]) && self.is(at - 2, &["IN"])).then_some(at - 2)
    }

    fn operand_ending_at(&self, end: isize) -> Usage {
        if self.is(end, &[")"]) {
            let mut depth = 0;
            let opening = (0..=end).rev().find(|&at| {
                depth += i32::from(self.is(at, &[")"])) - i32::from(self.is(at, &["("]));
                depth == 0
            });
            let is_integer = opening.is_some_and(|at| self.is(at - 1, INTEGER_FUNCTIONS));
            return if is_integer { Usage::Integer } else { Usage::Expression };
        }
        if self.is(end - 1, &["COLLATE"]) {
            return Usage::Other;
        }
        self.operand_starting_at(if self.is(end - 1, &["."]) { end - 2 } else { end })
    }

    fn operand_starting_at(&self, start: isize) -> Usage {
        match (self.token(start), self.qualified_name(start)) {
            (Some(Token::Number(digits)), _) if digits.bytes().all(|b| b.is_ascii_digit()) => Usage::Integer,
            (_, Some((table, name, end))) if !self.is(end, &["("]) => Usage::Column { table, name },
            (_, Some(_)) if self.is(start, INTEGER_FUNCTIONS) => Usage::Integer,
            _ => Usage::Expression,
        }
    }

    /// The last two parts of a dotted name, and the position after it.
    fn qualified_name(&self, mut at: isize) -> Option<(Option<String>, String, isize)> {
        let (mut qualifier, mut name) = (None, self.name(at)?);
        while self.is(at + 1, &["."]) {
            at += 2;
            (qualifier, name) = (Some(name), self.name(at)?);
        }
        Some((qualifier, name, at + 1))
    }

    fn name(&self, at: isize) -> Option<String> {
        self.token(at)?.name(self.syntax)
    }

    fn is(&self, at: isize, texts: &[&str]) -> bool {
        self.token(at).is_some_and(|token| token.is_any(texts))
    }

    fn token(&self, at: isize) -> Option<&Token<'_>> {
        self.tokens.get(usize::try_from(at).ok()?)
    }
}
