//! The user's SQL, with its `{name}` placeholders turned into bound parameters.

use tidewall_shield::{Pattern, PlaceholderKind};

use super::lexer::{Token, tokenize};
use super::references::TableUse;
use super::usage::Reader;
use super::{KeyType, Outline, Parameter, Syntax, TableName, Usage, misuse};
use crate::DefinitionError;
use crate::definition::find_placeholder;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// The setting that it came from.
    pub setting: &'static str,
    /// One statement with the dialect's markers, and no comment or semicolon at its end.
    pub sql: String,
    /// One for each marker. A placeholder that is used twice has two, which may differ in type.
    pub slots: Vec<Slot>,
    pub tables: Vec<TableUse>,
}

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    /// The placeholder's position in the key.
    pub part: usize,
    pub kind: PlaceholderKind,
    pub usage: Usage,
}

/// A column that a slot may be compared with.
pub(crate) struct Compared<'a, T> {
    pub table: TableName,
    pub column: &'a str,
    pub column_type: &'a T,
}

impl Slot {
    /// How to bind it when it is not compared with a known column.
    pub fn default_parameter(&self, text: KeyType) -> Parameter {
        if self.kind == PlaceholderKind::Int || self.usage == Usage::Integer {
            Parameter::exact(KeyType::Signed)
        } else {
            Parameter::loose(text)
        }
    }
}

impl Template {
    /// A query that loads a key.
    pub fn query(sql: &str, key: &Pattern, syntax: &Syntax) -> Result<Self, DefinitionError> {
        Self::parse("query", sql, key, syntax)?.only_if_reading(syntax)
    }

    /// A query that lists keys.
    pub fn listing(
        setting: &'static str,
        sql: &str,
        key: &Pattern,
        syntax: &Syntax,
    ) -> Result<Self, DefinitionError> {
        Self::fixed(setting, sql, key, syntax)?.only_if_reading(syntax)
    }

    /// SQL that is the same for every key.
    pub fn fixed(
        setting: &'static str,
        sql: &str,
        key: &Pattern,
        syntax: &Syntax,
    ) -> Result<Self, DefinitionError> {
        let template = Self::parse(setting, sql, key, syntax)?;
        if !template.slots.is_empty() {
            let problem = "it holds a placeholder, but applies to every key at once";
            return Err(DefinitionError::new(setting, problem, "name the column without braces"));
        }
        Ok(template)
    }

    /// A query of Tidewall's own that has no parameters.
    pub fn internal(sql: String) -> Self {
        Self { setting: "url", sql, slots: Vec::new(), tables: Vec::new() }
    }

    pub fn uses(&self, part: usize) -> bool {
        self.slots.iter().any(|slot| slot.part == part)
    }

    /// The type of the column that `slot` is compared with, if every column that it could be agrees.
    pub fn compared_type<'a, T: PartialEq>(
        &self,
        slot: &Slot,
        columns: &'a [Vec<(String, T)>],
    ) -> Option<&'a T> {
        let candidates = self.compared_columns(slot, columns);
        let first = candidates.first()?.column_type;
        candidates.iter().all(|other| other.column_type == first).then_some(first)
    }

    /// Every column that `slot` could be compared with.
    ///
    /// `columns` holds the names and types of each of [`tables`](Self::tables).
    pub fn compared_columns<'a, T>(
        &self,
        slot: &Slot,
        columns: &'a [Vec<(String, T)>],
    ) -> Vec<Compared<'a, T>> {
        let Usage::Column { table: qualifier, name } = &slot.usage else { return Vec::new() };
        let is_named = |table: &TableUse| {
            let mut names = table.alias.iter().chain([&table.name.name]);
            qualifier.as_ref().is_some_and(|qualifier| names.any(|name| name.eq_ignore_ascii_case(qualifier)))
        };
        let mut named = Vec::new();
        let mut others = Vec::new();
        for (table, columns) in self.tables.iter().zip(columns) {
            if let Some((column, column_type)) =
                columns.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))
            {
                let found = if is_named(table) { &mut named } else { &mut others };
                found.push(Compared { table: table.name.clone(), column, column_type });
            }
        }
        // A subquery's alias names no table, but its columns usually keep their names.
        if named.is_empty() { others } else { named }
    }

    fn parse(
        setting: &'static str,
        sql: &str,
        key: &Pattern,
        syntax: &Syntax,
    ) -> Result<Self, DefinitionError> {
        let refuse = |problem: &str, remedy: &str| DefinitionError::new(setting, problem, remedy);
        let outline = Outline::parse(sql, syntax)
            .map_err(|what| refuse(&format!("{what} is never closed"), "close it"))?;
        if outline.tokens.is_empty() {
            return Err(refuse("it is empty", "write some SQL, or remove the setting"));
        }
        let reader = Reader { tokens: &outline.tokens, syntax };
        let mut slots = Vec::new();
        let mut markers = Vec::new();
        for (position, token) in outline.tokens.iter().enumerate() {
            match token {
                Token::Symbol(";") => return Err(refuse("it holds several statements", "keep one")),
                Token::Marker(marker) => {
                    let remedy = "write the name of a key's placeholder in braces, such as {id}";
                    return Err(refuse(&format!("nothing fills the parameter `{marker}`"), remedy));
                }
                Token::Placeholder(inside) => {
                    let part = find_placeholder(key, inside, setting)?;
                    slots.push(Slot {
                        part,
                        kind: key.placeholders()[part].kind(),
                        usage: reader.usage(position),
                    });
                    let marker = if syntax.dollars { format!("${}", slots.len()) } else { "?".into() };
                    markers.push((position..position + 1, marker));
                }
                _ => {}
            }
        }
        misuse::refuse(setting, &outline, key)?;
        Ok(Self { setting, sql: outline.replace(markers), slots, tables: outline.tables() })
    }

    fn only_if_reading(self, syntax: &Syntax) -> Result<Self, DefinitionError> {
        match tokenize(&self.sql, syntax).as_deref() {
            Ok([(first, _), ..]) if first.is_any(&["SELECT", "WITH", "VALUES", "TABLE", "("]) => Ok(self),
            _ => Err(DefinitionError::new(self.setting, "it is not a query", "start it with SELECT or WITH")),
        }
    }
}

#[cfg(all(test, feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::sql::Driver;

    const MYSQL: &Syntax = crate::mysql::MySql::SYNTAX;
    const POSTGRES: &Syntax = crate::postgres::Postgres::SYNTAX;
    const SQLITE: &Syntax = crate::sqlite::Sqlite::SYNTAX;

    fn parse(sql: &str, syntax: &Syntax) -> Result<Template, DefinitionError> {
        Template::query(sql, &"k:{a}".parse().unwrap(), syntax)
    }

    #[test]
    fn strings_names_and_comments_hold_no_placeholders() {
        for (syntax, inert) in [
            (MYSQL, r#"'it\'s {b}', "{b}", `{b}` /* {b} */ # {b}"#),
            (POSTGRES, r#"'\', 'it''s {b}', E'\'{b}', $x$ $$ {b} $x$, "{b}" /* /* */ {b} */, j ? 'k' --{b}"#),
            (SQLITE, r#"'\', [{b}], "{b}", `{b}` /* /* {b} */ --{b}"#),
        ] {
            let template = parse(&format!("SELECT {inert}\n, {{a}}; -- {{b}}"), syntax).unwrap();
            let marker = if syntax.dollars { "$1" } else { "?" };
            assert_eq!(template.sql, format!("SELECT {inert}\n,  {marker} "));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (sql, problem) in [
            ("SELECT 1 WHERE x = '{a}'", "inside a string"),
            ("SELECT {b}", "not a placeholder"),
            ("SELECT ?", "`?`"),
            ("SELECT :a", "`:a`"),
            ("SELECT {a}; SELECT 2", "several"),
            ("SELECT '", "never closed"),
            ("DELETE FROM t WHERE x = {a}", "not a query"),
            (" -- nothing", "empty"),
        ] {
            assert!(parse(sql, MYSQL).unwrap_err().problem.contains(problem), "{sql}");
        }
    }

    #[test]
    fn a_placeholder_takes_the_type_of_what_it_is_compared_with() {
        let columns = [vec![("id".into(), "int"), ("x".into(), "date")], vec![("id".into(), "text")]];
        for (condition, expected) in [
            ("u.id = {a}", Some("int")),
            ("{a} <= `o`.id", Some("text")),
            ("shop.users.id = ({a})", Some("int")),
            ("x NOT BETWEEN 1 AND {a}", Some("date")),
            ("x IN (1, {a})", Some("date")),
            ("derived.x = {a}", Some("date")),
            ("id = {a}", None),
            ("x = lower({a})", None),
            ("x = {a} + 1", None),
            ("x LIKE {a}", None),
        ] {
            let template =
                parse(&format!("SELECT 1 FROM shop.users AS u, orders o WHERE {condition}"), MYSQL).unwrap();
            assert_eq!(
                template.compared_type(&template.slots[0], &columns).copied(),
                expected,
                "{condition}"
            );
        }
        for tail in ["LIMIT {a}", "LIMIT 5, {a}", "HAVING count(*) > {a}", "WHERE id % 10 = {a}"] {
            assert_eq!(parse(&format!("SELECT 1 {tail}"), MYSQL).unwrap().slots[0].usage, Usage::Integer);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn whatever_parses_has_one_marker_for_each_slot(
            tail in r#"(\{a\}|FROM |IN|[-'"`$#/*\\(),.=\[\]éE1 \n]){0,12}"#
        ) {
            for syntax in [MYSQL, POSTGRES, SQLITE] {
                if let Ok(template) = parse(&format!("SELECT {tail}"), syntax) {
                    let tokens = tokenize(&template.sql, syntax).unwrap();
                    let markers = tokens.iter().filter(|(token, _)| matches!(token, Token::Marker(_)));
                    prop_assert_eq!(markers.count(), template.slots.len());
                }
            }
        }
    }
}
