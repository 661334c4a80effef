//! What a statement in the log can have changed.

use super::alteration::{ColumnChange, column_changes};
use super::housekeeping::lone_table;
use super::lexer::{Token, qualified_name, tokens};
use crate::table_name::TableName;

const HARMLESS_VERBS: &[&str] =
    &["SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "RESET", "OPTIMIZE", "INSTALL", "UNINSTALL"];
/// What may stand between a verb and the kind of thing that it acts on.
const MODIFIERS: &[&str] = &[
    "OR",
    "REPLACE",
    "TEMPORARY",
    "ONLINE",
    "OFFLINE",
    "IGNORE",
    "UNIQUE",
    "FULLTEXT",
    "SPATIAL",
    "VECTOR",
    "NO_WRITE_TO_BINLOG",
    "LOCAL",
];
/// Things that no query's result depends on.
const INERT: &[&str] = &[
    "USER",
    "ROLE",
    "TRIGGER",
    "PROCEDURE",
    "PACKAGE",
    "EVENT",
    "SERVER",
    "SEQUENCE",
    "TABLESPACE",
    "INSTANCE",
    "UNDO",
    "LOGFILE",
    "RESOURCE",
];
/// Things that a query reads tables through.
const READERS: &[&str] = &["VIEW", "FUNCTION"];
/// The first words of the clauses that may stand before those two, and before some inert things.
const CLAUSES: &[&str] = &["AGGREGATE", "DEFINER", "ALGORITHM", "SQL"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Statement<'a> {
    Begin,
    /// COMMIT, or a ROLLBACK, which is logged only if something could not be rolled back.
    End,
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    /// It redefines or replaces tables, views or functions, all of which are among these.
    Ddl(Vec<TableName>),
    /// It keeps the table's rows, and the values of all columns but these.
    Alteration(TableName, Vec<ColumnChange>),
    /// A write in statement format to one table. Only that table's triggers can carry it further.
    LoneWrite(TableName),
    /// The table that it empties is among these.
    Truncate(Vec<TableName>),
    DropSchema(String),
    Harmless,
    /// A write in statement format, which triggers can carry to any table, or something unknown.
    Opaque,
}

impl<'a> Statement<'a> {
    pub fn parse(sql: &'a [u8]) -> Self {
        let Ok(sql) = str::from_utf8(sql) else { return Self::parse_beginning(sql) };
        // The server writes these itself.
        match sql.strip_prefix("XA ").and_then(|rest| rest.split_once(' ')) {
            Some(("START", _)) => return Self::Begin,
            Some(("END", id)) => return Self::XaEnd(id),
            Some(("COMMIT", id)) => return Self::XaCommit(id),
            Some(("ROLLBACK", id)) => return Self::XaRollback(id),
            _ => {}
        }
        let escaped = classify(sql, true).unwrap_or(Self::Opaque);
        if !sql.contains('\\') {
            return escaped;
        }
        // Where strings end depends on the writer's SQL mode, so both readings count.
        match (escaped, classify(sql, false)) {
            (one, Some(other)) if one == other => one,
            (one, Some(other)) => match (one.redefined(), other.redefined()) {
                (Some(some), Some(others)) => Self::Ddl([some, others].concat()),
                _ => Self::Opaque,
            },
            _ => Self::Opaque,
        }
    }

    fn redefined(self) -> Option<Vec<TableName>> {
        match self {
            Self::Ddl(names) => Some(names),
            Self::Alteration(name, _) => Some(vec![name]),
            _ => None,
        }
    }

    /// In the client's character set, a quote may be the second byte of a character. So only what comes before the
    /// first such character is read, which is enough for what is harmless by its first words.
    fn parse_beginning(sql: &'a [u8]) -> Self {
        let ascii = sql.split(|byte| !byte.is_ascii()).next().unwrap_or_default();
        if Self::parse(ascii) == Self::Harmless { Self::Harmless } else { Self::Opaque }
    }
}

fn classify(sql: &str, backslash_escapes: bool) -> Option<Statement<'static>> {
    let mut tokens = tokens(sql, backslash_escapes).peekable();
    let mut verb = tokens.next()?;
    while verb.is("SET") && tokens.next_if(|token| token.is("STATEMENT")).is_some() {
        tokens.find(|token| token.is("FOR"))?;
        verb = tokens.next()?;
    }
    let Token::Word(verb) = verb else { return None };
    let verb = verb.to_ascii_uppercase();
    let mut modifiers = Vec::new();
    while let Some(modifier) = tokens.next_if(|token| verb != "TRUNCATE" && token.is_any(MODIFIERS)) {
        modifiers.push(modifier);
    }
    let is_modified = |keyword| modifiers.iter().any(|modifier| modifier.is(keyword));
    let replaces = is_modified("REPLACE");
    let next = tokens.peek().cloned();
    let next_is = |keywords| next.as_ref().is_some_and(|token| token.is_any(keywords));
    Some(match verb.as_str() {
        "BEGIN" if next.is_none() => Statement::Begin,
        "COMMIT" => Statement::End,
        "ROLLBACK" if tokens.any(|token| token.is("TO")) => Statement::Harmless,
        "ROLLBACK" => Statement::End,
        "ANALYZE" if next_is(&["TABLE", "TABLES"]) => Statement::Harmless,
        "SET" if next_is(&["PASSWORD", "DEFAULT"]) => Statement::Harmless,
        "CREATE" | "ALTER" | "DROP" | "RENAME" if next_is(INERT) => Statement::Harmless,
        "DROP" if next_is(READERS) => Statement::Ddl(every_name(&tokens.skip(1).collect::<Vec<_>>())),
        "CREATE" | "ALTER" if next_is(READERS) || next_is(CLAUSES) => {
            let is_kind = |token: &Token| token.is_any(READERS) || token.is_any(INERT);
            let from_kind: Vec<_> = tokens.skip_while(|token| !is_kind(token)).collect();
            match from_kind.first()?.is_any(READERS) {
                true => Statement::Ddl(vec![name_after_keyword(&from_kind)?]),
                false => Statement::Harmless,
            }
        }
        "CREATE" | "ALTER" | "DROP" if next_is(&["DATABASE", "SCHEMA"]) => match verb == "DROP" || replaces {
            true => Statement::DropSchema(name_after_keyword(&tokens.collect::<Vec<_>>())?.name),
            false => Statement::Harmless,
        },
        "CREATE" if next_is(&["TABLE"]) => classify_create(&tokens.collect::<Vec<_>>())?,
        // IGNORE drops the rows that a new index or constraint refuses.
        "ALTER" if next_is(&["TABLE"]) && is_modified("IGNORE") => {
            classify_redefinition(&tokens.collect::<Vec<_>>())?
        }
        "ALTER" if next_is(&["TABLE"]) => classify_alter(&tokens.collect::<Vec<_>>())?,
        "CREATE" | "DROP" if next_is(&["INDEX"]) => {
            let from_on: Vec<_> = tokens.skip_while(|token| !token.is("ON")).collect();
            let name = name_after_keyword(&from_on)?;
            match from_on.iter().any(|token| token.is("PARSER")) {
                true => Statement::Ddl(vec![name]),
                false => Statement::Alteration(name, Vec::new()),
            }
        }
        "DROP" if next_is(&["TABLE", "TABLES"]) && is_modified("TEMPORARY") => Statement::Harmless,
        "INSERT" | "REPLACE" | "UPDATE" | "DELETE" => {
            Statement::LoneWrite(lone_table(&tokens.collect::<Vec<_>>())?)
        }
        "DROP" | "RENAME" | "REPAIR" if next_is(&["TABLE", "TABLES"]) => {
            Statement::Ddl(every_name(&tokens.collect::<Vec<_>>()))
        }
        "TRUNCATE" => Statement::Truncate(every_name(&tokens.collect::<Vec<_>>())),
        verb if HARMLESS_VERBS.contains(&verb) => Statement::Harmless,
        _ => return None,
    })
}

/// A CREATE TABLE with a SELECT was logged as a statement, and may have called functions that write.
fn classify_create(tokens: &[Token]) -> Option<Statement<'static>> {
    let has_query = tokens.iter().any(|token| token.is("SELECT"));
    let name = name_after_keyword(tokens).filter(|_| !has_query)?;
    // It leaves a table alone that exists. One that did not exist had no values.
    let is_conditional = tokens.get(1).is_some_and(|token| token.is("IF"));
    Some(if is_conditional { Statement::Alteration(name, Vec::new()) } else { Statement::Ddl(vec![name]) })
}

fn classify_alter(tokens: &[Token]) -> Option<Statement<'static>> {
    let (name, clauses) = split_name_after_keyword(tokens)?;
    match column_changes(clauses) {
        Some(changes) => Some(Statement::Alteration(name, changes)),
        None => classify_redefinition(tokens),
    }
}

/// ALTER TABLE can also rename the table, and exchange partitions with another table.
fn classify_redefinition(tokens: &[Token]) -> Option<Statement<'static>> {
    let mut names = vec![name_after_keyword(tokens)?];
    for index in 1..tokens.len() {
        let renames_table = |keyword: &Token| keyword.is("RENAME");
        names.extend(match &tokens[index..] {
            [keyword, part, ..] if renames_table(keyword) && part.is_any(&["COLUMN", "INDEX", "KEY"]) => None,
            [keyword, to, ..]
                if renames_table(keyword) && (to.is_any(&["TO", "AS"]) || *to == Token::Symbol('=')) =>
            {
                name_after_keyword(&tokens[index + 1..])
            }
            [keyword, ..] if keyword.is_any(&["RENAME", "TABLE"]) => name_after_keyword(&tokens[index..]),
            _ => None,
        });
    }
    Some(Statement::Ddl(names))
}

/// The name after the keyword that `tokens` start with.
fn name_after_keyword(tokens: &[Token]) -> Option<TableName> {
    Some(split_name_after_keyword(tokens)?.0)
}

/// The same, and what follows it.
fn split_name_after_keyword<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(TableName, &'t [Token<'a>])> {
    let index = 1 + tokens.iter().skip(1).position(|token| !token.is_any(&["IF", "NOT", "EXISTS"]))?;
    let (schema, name, rest) = qualified_name(&tokens[index..])?;
    Some((TableName { schema: schema.map(String::from), name: name.into() }, rest))
}

fn every_name(mut tokens: &[Token]) -> Vec<TableName> {
    let mut names = Vec::new();
    while let [first, others @ ..] = tokens {
        tokens = match qualified_name(tokens).filter(|_| !first.is_any(&["TABLE", "IF", "EXISTS", "TO"])) {
            Some((schema, name, rest)) => {
                names.push(TableName { schema: schema.map(String::from), name: name.into() });
                rest
            }
            None => others,
        };
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ddl_names_the_tables_that_it_changes() {
        for (sql, expected) in [
            ("truncate t", "t"),
            ("/* a */ -- b\n # c\n TRUNCATE TABLE `s` . `a``b`", "s.a`b"),
            ("/*!40000 DROP TABLE IF EXISTS a, s.\"b\" */ /* generated by server */", "a s.b"),
            ("RENAME TABLE a TO b, c TO a", "a b c a"),
            ("CREATE OR REPLACE TABLE a (b INT REFERENCES c (d)) COMMENT 'select'", "a"),
            ("CREATE TABLE a LIKE b", "a"),
            ("CREATE FULLTEXT INDEX a ON s.b (c) WITH PARSER ngram", "s.b"),
            ("ALTER IGNORE TABLE a ADD UNIQUE (b)", "a"),
            ("ALTER TABLE a ADD INDEX (b), ADD PRIMARY KEY (c)", "a"),
            ("ALTER TABLE a ADD CONSTRAINT b PRIMARY KEY (c)", "a"),
            ("ALTER TABLE a DROP FOREIGN KEY b", "a"),
            ("ALTER TABLE a COMMENT 'b' ENGINE = BLACKHOLE", "a"),
            ("ALTER TABLE a FORCE, CONVERT TO CHARACTER SET latin1", "a"),
            ("ALTER TABLE a ALGORITHM = INPLACE, DROP PARTITION p", "a"),
            ("ALTER TABLE a DISCARD TABLESPACE", "a"),
            ("ALTER TABLE a MODIFY b INT AFTER c", "a"),
            ("ALTER ONLINE IGNORE TABLE a RENAME COLUMN b TO c, RENAME TO s.d", "a s.d"),
            ("ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b", "a b"),
            ("ALTER TABLE a COMMENT '\\', RENAME b", "a a b"),
            ("SET STATEMENT lock_wait_timeout = 1 FOR ALTER TABLE a ADD b INT FIRST", "a"),
            (
                "CREATE OR REPLACE ALGORITHM=MERGE DEFINER=`event`@`%` SQL SECURITY INVOKER VIEW s.v AS SELECT 1",
                "s.v",
            ),
            ("ALTER VIEW v (a) AS SELECT 1 FROM t", "v"),
            ("DROP VIEW IF EXISTS v, s.w", "v s.w"),
            ("CREATE DEFINER=`a`@`%` FUNCTION IF NOT EXISTS `f`() RETURNS int RETURN 1", "f"),
            ("DROP FUNCTION s.f", "s.f"),
        ] {
            let (Statement::Ddl(names) | Statement::Truncate(names)) = Statement::parse(sql.as_bytes())
            else {
                panic!("{sql}")
            };
            assert_eq!(
                names.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
                expected,
                "{sql}"
            );
        }
    }

    #[test]
    fn an_alteration_names_the_columns_that_it_touches() {
        for (sql, expected) in [
            ("CREATE UNIQUE INDEX b ON a (c)", "[]"),
            ("DROP INDEX b ON a", "[]"),
            ("CREATE TABLE IF NOT EXISTS a LIKE b", "[]"),
            (
                "ALTER TABLE a ADD KEY (b, c), DROP INDEX d, RENAME KEY e TO f, ALGORITHM=INPLACE, LOCK=NONE",
                "[]",
            ),
            ("ALTER TABLE a ENGINE=InnoDB AUTO_INCREMENT 7 COMMENT = 'DROP b'", "[]"),
            ("/*!40000 ALTER TABLE `a` DISABLE KEYS */", "[]"),
            ("ALTER TABLE a ALTER b SET DEFAULT 1, ADD c INT, ADD (d INT, e INT)", "[]"),
            ("ALTER TABLE a ADD PARTITION (PARTITION p VALUES LESS THAN (9))", "[]"),
            (
                "ALTER TABLE a DROP COLUMN IF EXISTS `Key`, ADD b INT AFTER c",
                r#"[Dropped("key"), Followed("c")]"#,
            ),
            ("ALTER TABLE a CHANGE b c ENUM('d', 'e')", r#"[Redefined("b"), Redefined("c")]"#),
            ("ALTER TABLE a RENAME COLUMN b TO c", r#"[Redefined("b"), Redefined("c")]"#),
        ] {
            let Statement::Alteration(table, changes) = Statement::parse(sql.as_bytes()) else {
                panic!("{sql}")
            };
            assert_eq!((table.name.as_str(), format!("{changes:?}").as_str()), ("a", expected), "{sql}");
        }
    }

    #[test]
    fn a_write_is_lone_if_it_names_one_table_and_no_stored_function() {
        for (sql, is_lone) in [
            ("INSERT INTO s.a(id, value) values (1,7) ON DUPLICATE KEY UPDATE value = VALUES(value)", true),
            ("/* mark */ REPLACE a VALUE (NAME_CONST('b', 1), UTC_TIMESTAMP(6))", true),
            ("DELETE FROM s.a", true),
            ("UPDATE IGNORE `s`.`a` SET b = (b + 1) WHERE c IN (1, 2)", true),
            ("UPDATE a, b SET b.c = 1", false),
            ("UPDATE a JOIN b SET b.c = 1", false),
            ("DELETE a FROM a, b", false),
            ("DELETE FROM a USING b", false),
            ("INSERT INTO a (b) SELECT b FROM v", false),
            ("INSERT INTO a VALUES (writes())", false),
            ("INSERT INTO a VALUES (s.now())", false),
            ("INSERT INTO a VALUES (`now`())", false),
            ("UPDATE a SET b = value(1)", false),
        ] {
            assert_eq!(matches!(Statement::parse(sql.as_bytes()), Statement::LoneWrite(_)), is_lone, "{sql}");
        }
    }

    #[test]
    fn only_what_is_known_to_change_no_row_is_harmless() {
        for (sql, expected) in [
            (
                &b"CREATE DEFINER=`a`@`%` TRIGGER b AFTER INSERT ON c FOR EACH ROW DELETE FROM d"[..],
                Statement::Harmless,
            ),
            (b"ROLLBACK TO `a`", Statement::Harmless),
            (b"ANALYZE TABLE a", Statement::Harmless),
            (b"CREATE DATABASE a", Statement::Harmless),
            (b"CREATE OR REPLACE DATABASE a", Statement::DropSchema("a".into())),
            (b"ANALYZE UPDATE a SET b = 1", Statement::Opaque),
            (b"/* COMMIT */ REPLACE INTO a SELECT 1", Statement::Opaque),
            (b"RESET QUERY CACHE", Statement::Harmless),
            (b"DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `a`", Statement::Harmless),
            (b"ALTER USER a IDENTIFIED BY 'caf\xe9'", Statement::Harmless),
            (b"ALTER TABLE a ADD KEY caf\xe9 (b), DROP c", Statement::Opaque),
            (b"SELECT `s`.`writes`()", Statement::Opaque),
            (b"CREATE TABLE a SELECT writes()", Statement::Opaque),
            (b"BEGIN NOT ATOMIC DELETE FROM a; END", Statement::Opaque),
            (b"TRUNCATE caf\xe9", Statement::Opaque),
        ] {
            assert_eq!(Statement::parse(sql), expected, "{}", sql.escape_ascii());
        }
    }
}
