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
    /// The usage of the placeholder at position `position`.
    pub fn usage(&self, position: usize) -> Usage {
        let mut first = position as isize;
        let mut last = position as isize;
        while self.is(first - 1, &["("]) && self.is(last + 1, &[")"]) && self.is(first - 2, COMPARISONS) {
            first -= 1;
            last += 1;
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

    /// The position of the BETWEEN or IN to which the operand at `position` belongs.
    fn range_or_list_keyword(&self, mut position: isize) -> Option<isize> {
        if self.is(position - 1, &["BETWEEN"]) {
            return Some(position - 1);
        }
        if self.is(position - 1, &["AND"]) && self.is(position - 3, &["BETWEEN"]) {
            return Some(position - 3);
        }
        while self.is(position - 1, &[","]) {
            position -= 2;
        }
        (self.is(position - 1, &["("]) && self.is(position - 2, &["IN"])).then_some(position - 2)
    }

    fn operand_ending_at(&self, end: isize) -> Usage {
        if self.is(end, &[")"]) {
            let mut depth = 0;
            let opening = (0..=end).rev().find(|&position| {
                depth += i32::from(self.is(position, &[")"])) - i32::from(self.is(position, &["("]));
                depth == 0
            });
            let is_integer = opening.is_some_and(|position| self.is(position - 1, INTEGER_FUNCTIONS));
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
    fn qualified_name(&self, mut position: isize) -> Option<(Option<String>, String, isize)> {
        let mut qualifier = None;
        let mut name = self.name(position)?;
        while self.is(position + 1, &["."]) {
            position += 2;
            qualifier = Some(name);
            name = self.name(position)?;
        }
        Some((qualifier, name, position + 1))
    }

    fn name(&self, position: isize) -> Option<String> {
        self.token(position)?.name(self.syntax)
    }

    fn is(&self, position: isize, texts: &[&str]) -> bool {
        self.token(position).is_some_and(|token| token.is_any(texts))
    }

    fn token(&self, position: isize) -> Option<&Token<'_>> {
        self.tokens.get(usize::try_from(position).ok()?)
    }
}
