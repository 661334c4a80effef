//! The writes that hosts make for their own ends, and log as statements whatever the server's format.
//!
//! They go to tables in the schema `mysql`, such as RDS's `rds_heartbeat2`. The server allows no trigger there, so a
//! write that calls no stored function and reads no view changes that one table alone.

use super::lexer::{Token, qualified_name};
use crate::table_name::TableName;

const SYSTEM_SCHEMA: &str = "mysql";
/// They hold stored and loadable functions.
const FUNCTION_TABLES: &[&str] = &["proc", "func"];
const BEFORE_TABLE: &[&str] =
    &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM"];
const AFTER_TABLE: &[&str] = &["SET", "VALUES", "VALUE", "WHERE", "ORDER", "LIMIT"];
/// With one of these a statement reads further tables.
const READING: &[&str] = &["SELECT", "TABLE", "JOIN", "USING"];
/// The keywords and native functions that a parenthesis may follow. No stored function is called by such a name.
const CALLABLE: &[&str] = &[
    "AND",
    "COALESCE",
    "CONCAT",
    "CURRENT_TIMESTAMP",
    "DATE_FORMAT",
    "FLOOR",
    "FROM_UNIXTIME",
    "GREATEST",
    "IF",
    "IFNULL",
    "IN",
    "LEAST",
    "NAME_CONST",
    "NOT",
    "NOW",
    "OR",
    "ROUND",
    "SYSDATE",
    "UNIX_TIMESTAMP",
    "UTC_TIMESTAMP",
    "UUID",
    "VALUES",
    "VERSION",
    "WHERE",
];

/// The one table that an INSERT, REPLACE, UPDATE or DELETE names, if it names no function that could write.
/// `tokens` follow the verb.
pub(super) fn lone_table(tokens: &[Token]) -> Option<TableName> {
    let start = tokens.iter().position(|token| !token.is_any(BEFORE_TABLE))?;
    let (schema, name, rest) = qualified_name(&tokens[start..])?;
    let is_alone = rest.first().is_none_or(|next| next.is_any(AFTER_TABLE) || *next == Token::Symbol('('));
    let is_safe_call = |position: usize| match &rest[..position] {
        [.., Token::Symbol('.'), _] => false,
        [] | [.., Token::Symbol(_)] => true,
        // The singular is no reserved word, so it is the keyword only where a row must come.
        [value] | [.., Token::Symbol(')'), value] if value.is("VALUE") => true,
        [.., name] => name.is_any(CALLABLE),
    };
    let mut openers = (0..rest.len()).filter(|&position| rest[position] == Token::Symbol('('));
    let is_plain = is_alone && openers.all(is_safe_call) && !rest.iter().any(|token| token.is_any(READING));
    is_plain.then(|| TableName { schema: schema.map(String::from), name: name.into() })
}

/// `schema` is the database of the statement's session.
pub(super) fn is_hosts_own(table: &TableName, schema: &str) -> bool {
    table.schema.as_deref().unwrap_or(schema) == SYSTEM_SCHEMA
        && !FUNCTION_TABLES.iter().any(|name| name.eq_ignore_ascii_case(&table.name))
}
