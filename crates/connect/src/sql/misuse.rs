//! Refuses a placeholder that cannot do what it seems to.
//!
//! A placeholder is bound as one value. Written as if it were a name, a keyword or a list, it is often
//! valid SQL all the same, and gives wrong rows with no error.

use tidewall_shield::{Pattern, PlaceholderKind};

use super::Outline;
use super::lexer::Token;
use super::outline::Span;
use super::usage::COMPARISONS;
use crate::DefinitionError;

/// Words that may stand in an expression and are no column.
const KEYWORDS: &[&str] = &[
    "AND", "AS", "ASC", "BETWEEN", "BINARY", "CASE", "COLLATE", "DESC", "ELSE", "FALSE", "IN", "INTERVAL",
    "IS", "LIKE", "NOT", "NULL", "NULLS", "OR", "THEN", "TRUE", "WHEN",
];
/// Functions that differ from row to row without naming a column.
const ROW_FUNCTIONS: &[&str] =
    &["COUNT", "DENSE_RANK", "NTILE", "RAND", "RANDOM", "RANK", "ROW_NUMBER", "UUID"];
const AGGREGATES: &[&str] = &["AVG", "COUNT", "MAX", "MIN", "SUM"];
const CHOOSE: &str = "choose with CASE, or write a source for each";

struct Misuse {
    problem: String,
    remedy: String,
}

struct Inspection<'a> {
    sql: &'a Outline<'a>,
    key: &'a Pattern,
}

pub(super) fn refuse(setting: &'static str, sql: &Outline, key: &Pattern) -> Result<(), DefinitionError> {
    let inspection = Inspection { sql, key };
    let found = sql.all().find_map(|position| {
        inspection
            .in_quotes(position)
            .or_else(|| inspection.as_constant_key(position))
            .or_else(|| inspection.as_name(position))
            .or_else(|| inspection.as_selected_column(position))
            .or_else(|| inspection.as_list(position))
    });
    found.map_or(Ok(()), |misuse| Err(DefinitionError::new(setting, misuse.problem, misuse.remedy)))
}

impl Inspection<'_> {
    /// The name of the placeholder that stands here.
    fn placeholder(&self, position: usize) -> Option<&str> {
        match self.sql.tokens.get(position)? {
            Token::Placeholder(inside) => inside.split(':').next(),
            _ => None,
        }
    }

    fn is_only_use(&self, position: usize) -> bool {
        let name = self.placeholder(position);
        name.is_some() && self.sql.all().filter(|&other| self.placeholder(other) == name).count() == 1
    }

    fn is_argument_of(&self, position: usize, function: &str) -> bool {
        let sql = self.sql;
        (0..position).any(|call| {
            sql.is(call, &[function]) && sql.is(call + 1, &["("]) && sql.inside(call + 1).contains(&position)
        })
    }

    fn in_quotes(&self, position: usize) -> Option<Misuse> {
        let sql = self.sql;
        let (text, place, remedy) = match &sql.tokens[position] {
            // PostgreSQL writes the path for `#>`, `#>>` and `#-` in braces.
            Token::String(_)
                if sql.follows(position, &[">", ">>", "-"]) && sql.follows(position - 1, &["#"]) =>
            {
                return None;
            }
            Token::String(text) => (
                *text,
                "a string",
                "remove the quotes, since values are bound, and join it to other text with CONCAT or ||; \
                 if the braces are meant as text, rename the key's placeholder",
            ),
            Token::QuotedName(name) => (name.as_str(), "a quoted name", CHOOSE),
            _ => return None,
        };
        let holds = |name: &&str| {
            ["", ":int", ":uuid", ":rest"].iter().any(|kind| text.contains(&format!("{{{name}{kind}}}")))
        };
        let name = self.key.placeholders().iter().map(|placeholder| placeholder.name()).find(holds)?;
        let problem = format!("{{{name}}} is inside {place}, where it is plain text");
        Some(Misuse { problem, remedy: remedy.into() })
    }

    /// Looks at the list that the keyword here begins.
    fn as_constant_key(&self, position: usize) -> Option<Misuse> {
        let sql = self.sql;
        let list = if sql.is(position, &["ORDER", "GROUP", "PARTITION"]) && sql.is(position + 1, &["BY"]) {
            sql.clause(position + 2)
        } else if sql.is(position, &["DISTINCT"]) && sql.is(position + 1, &["ON"]) {
            sql.inside(position + 2)
        } else {
            return None;
        };
        let clause = format!("{} {}", sql.text(position..position + 1), sql.text(position + 1..position + 2));
        let clause = clause.to_ascii_uppercase();
        let mut items = sql.items(list);
        while let Some(item) = items.pop() {
            let opener = item.start + usize::from(sql.is(item.start, &["ROLLUP", "CUBE"]));
            if sql.is(opener, &["("])
                && sql.inside(opener).end + 1 == item.end
                && !sql.starts_query(opener + 1)
            {
                items.extend(sql.items(sql.inside(opener)));
                continue;
            }
            let Some(name) = item.clone().find_map(|position| self.placeholder(position)) else { continue };
            if self.ends_in_direction(item.clone()) {
                return Some(Misuse {
                    problem: format!("in {clause}, {{{name}}} is a value and cannot stand for ASC or DESC"),
                    remedy: format!(
                        "write CASE WHEN {{{name}}} = 'asc' THEN x END, x DESC, or a source for each"
                    ),
                });
            }
            if !item.clone().any(|position| self.differs_by_row(position, &item)) {
                return Some(Misuse {
                    problem: format!(
                        "{clause} {{{name}}} has no effect, since a placeholder is a value and never a column"
                    ),
                    remedy: format!(
                        "write {clause} CASE WHEN {{{name}}} = 'x' THEN x END, or a source for each column"
                    ),
                });
            }
        }
        None
    }

    /// Whether the item is an operand, and then a placeholder with no operator between them.
    fn ends_in_direction(&self, item: Span) -> bool {
        let sql = self.sql;
        let last = item.end - 1;
        let follows_column =
            sql.dotted_name(item.start) == Some(item.start..last) && !sql.is(item.start, KEYWORDS);
        self.placeholder(last).is_some()
            && last > item.start
            && (follows_column || sql.follows(last, &[")", "END"]) || self.placeholder(last - 1).is_some())
    }

    fn differs_by_row(&self, position: usize, item: &Span) -> bool {
        let sql = self.sql;
        if sql.is(position + 1, &["("]) {
            return sql.is(position, ROW_FUNCTIONS);
        }
        let ends_case = sql.is(position, &["END"]) && item.clone().any(|other| sql.is(other, &["CASE"]));
        // A type, a collation, FIRST or LAST.
        let is_modifier = sql.follows(position, &[":", "AS", "COLLATE", "NULLS"]);
        sql.name(position).is_some() && !sql.is(position, KEYWORDS) && !ends_case && !is_modifier
    }

    fn as_name(&self, position: usize) -> Option<Misuse> {
        let sql = self.sql;
        let name = self.placeholder(position)?;
        let place = sql.byte_range(position..position + 1);
        let is_part_of_name = sql.sql[..place.start].ends_with('_') || sql.sql[place.end..].starts_with('_');
        let is_in_table = sql
            .table_positions()
            .into_iter()
            .any(|start| position == sql.dotted_name(start).map_or(start, |table| table.end));
        let is_aggregated = position > 1
            && sql.is(position - 2, AGGREGATES)
            && sql.follows(position, &["("])
            && sql.is(position + 1, &[")"]);
        // As in `{column} = {value}`. With a further use, one of them may well be a value.
        let is_compared_with_placeholder = sql.is(position + 1, COMPARISONS)
            && self.is_only_use(position)
            && self.is_only_use(position + 2)
            && sql.follows(position, &["WHERE", "AND", "OR", "ON"])
            && (sql.clause(position).end == position + 3 || sql.is(position + 3, &["AND", "OR"]));
        let is_name = is_part_of_name
            || is_in_table
            || is_aggregated
            || is_compared_with_placeholder
            || sql.follows(position, &[".", "AS", "COLLATE"])
            || sql.is(position + 1, &[".", "("]);
        is_name.then(|| Misuse {
            problem: format!("{{{name}}} stands for a name, but a placeholder is only ever a value"),
            remedy: CHOOSE.into(),
        })
    }

    /// Looks at the SELECT here, for a placeholder that serves nothing but to be selected with no name.
    fn as_selected_column(&self, position: usize) -> Option<Misuse> {
        let sql = self.sql;
        if !sql.is(position, &["SELECT"]) || !sql.level(0).any(|outermost| outermost == position) {
            return None;
        }
        // Later branches of a UNION take their names from the first.
        if sql.level(0).any(|earlier| earlier < position && sql.is(earlier, &["SELECT"])) {
            return None;
        }
        let start = position + 1 + usize::from(sql.is(position + 1, &["DISTINCT"]));
        let items = sql.items(start..sql.table_clause_of(position)?);
        let item = items.into_iter().find(|item| item.len() == 1 && self.is_only_use(item.start))?;
        let name = self.placeholder(item.start)?;
        Some(Misuse {
            problem: format!("SELECT {{{name}}} gives the key's own text, and not a column of that name"),
            remedy: format!("{CHOOSE}; if the text is meant, name it with AS"),
        })
    }

    fn as_list(&self, position: usize) -> Option<Misuse> {
        let sql = self.sql;
        let name = self.placeholder(position)?;
        let kind = self.key.placeholders().iter().find(|placeholder| placeholder.name() == name)?.kind();
        let may_hold_commas = !matches!(kind, PlaceholderKind::Int | PlaceholderKind::Uuid);
        let is_alone = sql.follows(position, &["(", "["]) && sql.is(position + 1, &[")", "]"]);
        let is_whole_list = is_alone
            && (sql.follows(position - 1, &["IN"])
                || (position > 3
                    && sql.is(position - 2, &["ARRAY"])
                    && sql.is(position - 4, &["ANY", "ALL"])));
        let lacks_brackets = sql.follows(position, &["IN"]) && !self.is_argument_of(position, "POSITION");
        (lacks_brackets || (is_whole_list && may_hold_commas)).then(|| Misuse {
            problem: format!("IN takes {{{name}}} as one value, and never as a list"),
            remedy: format!(
                "write = {{{name}}} and read several keys with MGET, or split it with FIND_IN_SET, string_to_array or json_each"
            ),
        })
    }
}

#[cfg(all(test, feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod tests {
    use crate::sql::{Driver, Syntax, Template};

    const SYNTAXES: [&Syntax; 3] =
        [crate::mysql::MySql::SYNTAX, crate::postgres::Postgres::SYNTAX, crate::sqlite::Sqlite::SYNTAX];

    fn problem(sql: &str, syntax: &Syntax) -> Option<String> {
        Template::query(sql, &"k:{a}:{b}:{n:int}".parse().unwrap(), syntax).err().map(|error| error.problem)
    }

    #[test]
    fn a_placeholder_that_cannot_do_what_it_seems_to_is_refused() {
        for (sql, expected) in [
            ("SELECT x FROM t ORDER BY {a}", "ORDER BY {a} has no effect"),
            ("SELECT x FROM t order by x, ({n}) DESC NULLS LAST LIMIT 5", "ORDER BY {n}"),
            ("SELECT x FROM t ORDER BY lower({a}) COLLATE c", "ORDER BY {a}"),
            ("SELECT x FROM t ORDER BY CAST({a} AS char) FOR UPDATE", "ORDER BY {a}"),
            ("SELECT x FROM t ORDER BY CASE {a} WHEN 'x' THEN 'x' ELSE 'y' END", "ORDER BY {a}"),
            ("SELECT group_concat(x ORDER BY {a} SEPARATOR ',') FROM t", "ORDER BY {a}"),
            ("SELECT x FROM (SELECT x FROM t ORDER BY {a}) s WHERE y", "ORDER BY {a}"),
            ("SELECT x FROM t ORDER BY t.x {a}", "ASC or DESC"),
            ("SELECT count(*) FROM t GROUP BY {a} HAVING x > 1", "GROUP BY {a}"),
            ("SELECT count(*) FROM t GROUP BY ROLLUP (x, {a})", "GROUP BY {a}"),
            ("SELECT rank() OVER (PARTITION BY {a} ORDER BY x) FROM t", "PARTITION BY {a}"),
            ("SELECT DISTINCT ON ({a}) x FROM t", "DISTINCT ON {a}"),
            ("SELECT x FROM t WHERE x = {a} OR y LIKE '%{a}%'", "inside a string"),
            ("SELECT x FROM t WHERE x = '{n:int}'", "inside a string"),
            ("SELECT \"{a}\" FROM t", "plain text"),
            ("SELECT x FROM {a}", "a name"),
            ("SELECT x FROM t JOIN u{n} USING (x)", "a name"),
            ("SELECT t.{a} FROM t", "a name"),
            ("SELECT title_{a} FROM t", "a name"),
            ("SELECT sum({a}) FROM t", "a name"),
            ("SELECT x FROM t WHERE {a} = {b}", "a name"),
            ("SELECT x, {a} FROM t WHERE id = {n}", "own text"),
            ("SELECT x FROM t WHERE x NOT IN ({a})", "never as a list"),
            ("SELECT x FROM t WHERE x IN {a}", "never as a list"),
        ] {
            for syntax in SYNTAXES {
                let problem = problem(sql, syntax).unwrap_or_default();
                assert!(problem.contains(expected), "{sql}: {problem}");
            }
        }
        assert!(problem("SELECT x FROM t WHERE x = ANY(ARRAY[{a}])", SYNTAXES[1]).is_some());
        assert!(problem("SELECT x FROM t ORDER BY {a}::text", SYNTAXES[1]).is_some());
    }

    #[test]
    fn a_placeholder_that_is_a_value_is_accepted() {
        for sql in [
            "SELECT x FROM t ORDER BY CASE WHEN {a} = 'x' THEN x END DESC, y",
            "SELECT x FROM t ORDER BY abs(x - {n}), x = {a} DESC, x * {n}, {n} * rows, abs(end - {n})",
            "SELECT x FROM t ORDER BY rand({n}), count(*) * {n}, x LIKE {a}, field(x, {a}, {b})",
            "SELECT x FROM t ORDER BY (SELECT y FROM u WHERE z = {a}) LIMIT {n} OFFSET {n}",
            "SELECT x FROM t GROUP BY x / {n} HAVING count(*) > {n}",
            "SELECT sum(x) OVER (ORDER BY x ROWS {n} PRECEDING) FROM t",
            "SELECT {a} AS asked, {n}, x FROM t WHERE id = {n} UNION SELECT {b}, 1, 2 FROM t",
            "SELECT x FROM t WHERE x IN ({n}) AND y IN ({a}, {b}) AND ({a} = 'all' OR {a} = {b})",
            "SELECT x FROM t WHERE EXISTS (SELECT {a} FROM u) AND position({a} IN {b}) > 0",
            "SELECT extract(year FROM {a}), substring(x FROM {n}) FROM t WHERE x IS DISTINCT FROM {b}",
            "SELECT x FROM json_each({a}) WHERE x = '{other}'",
        ] {
            for syntax in SYNTAXES {
                assert_eq!(problem(sql, syntax), None, "{sql}");
            }
        }
        let sql = "SELECT j #>> '{a}' FROM t WHERE x = ANY({a}) ORDER BY v <-> {b}::vector";
        assert_eq!(problem(sql, SYNTAXES[1]), None);
    }
}
