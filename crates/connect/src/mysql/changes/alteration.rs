//! The clauses of an ALTER TABLE that keep every row, and the values of all columns but those that they name.

use super::lexer::Token;

/// Table options, and the first words of other clauses, that bear only on how rows are stored or found.
const INERT_CLAUSES: &[&str] = &[
    "ALGORITHM",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "COMMENT",
    "COMPRESSION",
    "DISABLE",
    "ENABLE",
    "ENGINE",
    "FORCE",
    "KEY_BLOCK_SIZE",
    "LOCK",
    "MAX_ROWS",
    "MIN_ROWS",
    "PAGE_COMPRESSED",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
];
const INDEXES: &[&str] = &["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL"];
/// They stand after ADD or DROP, where a column's name could.
const NOT_COLUMNS: &[&str] = &["PRIMARY", "FOREIGN", "CONSTRAINT", "PARTITION", "PERIOD", "SYSTEM", "VECTOR"];

/// What is done to a column. Names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ColumnChange {
    /// Its values or its name may differ.
    Redefined(String),
    /// Those after it move too.
    Dropped(String),
    /// Those after it move.
    Followed(String),
}

/// `tokens` follow the table's name. `None` if any value may have changed.
pub(super) fn column_changes(tokens: &[Token]) -> Option<Vec<ColumnChange>> {
    // Clauses for partitions may follow another without a comma, and can drop rows. A parser decides what MATCH finds.
    if tokens.iter().any(|token| token.is_any(&["PARTITION", "PARTITIONING", "PARSER", "VERSIONING"])) {
        return keeps_partitions_rows(tokens).then(Vec::new);
    }
    let mut changes = Vec::new();
    for clause in clauses(tokens) {
        add_changes(&clause, &mut changes)?;
    }
    Some(changes)
}

fn keeps_partitions_rows(tokens: &[Token]) -> bool {
    let is_kept = |verb: &Token| verb.is_any(&["ADD", "ANALYZE", "CHECK", "OPTIMIZE", "REBUILD"]);
    matches!(tokens, [verb, noun, ..] if is_kept(verb) && noun.is("PARTITION"))
}

fn add_changes(clause: &[&Token], changes: &mut Vec<ColumnChange>) -> Option<()> {
    let [verb, rest @ ..] = clause else { return None };
    let next_is = |keywords| rest.first().is_some_and(|token| token.is_any(keywords));
    let has = |keywords| rest.iter().any(|token| token.is_any(keywords));
    let name = |nth: usize| {
        let mut names = rest.iter().skip_while(|token| token.is_any(&["COLUMN", "IF", "NOT", "EXISTS"]));
        let name = names.nth(nth)?.name()?;
        // Other letters may be in the client's character set, or equal to others for the server.
        name.is_ascii().then(|| name.to_ascii_lowercase())
    };
    let Token::Word(verb) = verb else { return None };
    match verb.to_ascii_uppercase().as_str() {
        // A primary key turns NULLs into zeros.
        "ADD" if next_is(&["CONSTRAINT", "FOREIGN", "CHECK"]) && !has(&["PRIMARY"]) => {}
        "ADD" | "DROP" | "RENAME" | "ALTER" if next_is(INDEXES) || next_is(&["CHECK"]) => {}
        "ADD" | "DROP" if next_is(NOT_COLUMNS) => return None,
        "ADD" if has(&["FIRST"]) => return None,
        // Whether a source reads the new column shows when its rules are derived again.
        "ADD" => {
            if let Some(position) = rest.iter().rposition(|token| token.is("AFTER")) {
                changes.push(ColumnChange::Followed(rest.get(position + 1)?.name()?.to_lowercase()));
            }
        }
        "DROP" => changes.push(ColumnChange::Dropped(name(0)?)),
        "ALTER" if has(&["DEFAULT"]) => {}
        "MODIFY" | "CHANGE" if has(&["FIRST", "AFTER"]) => return None,
        "MODIFY" => changes.push(ColumnChange::Redefined(name(0)?)),
        "CHANGE" => changes.extend([name(0)?, name(1)?].map(ColumnChange::Redefined)),
        "RENAME" if next_is(&["COLUMN"]) => changes.extend([name(0)?, name(2)?].map(ColumnChange::Redefined)),
        _ => return are_inert_options(clause).then_some(()),
    }
    Some(())
}

/// Several options may follow each other without a comma, each with at most one value.
fn are_inert_options(clause: &[&Token]) -> bool {
    let words: Vec<_> = clause.iter().filter(|token| ***token != Token::Symbol('=')).collect();
    words.chunks(2).all(|option| match option {
        // Another engine may keep no rows.
        [name, value] if name.is("ENGINE") => {
            value.name().is_some_and(|name| name.eq_ignore_ascii_case("InnoDB"))
        }
        _ => option[0].is_any(INERT_CLAUSES),
    })
}

/// The tokens between commas, without what is in parentheses.
fn clauses<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<Vec<&'t Token<'a>>> {
    let mut clauses = Vec::new();
    let mut clause = Vec::new();
    let mut depth = 0;
    for token in tokens {
        match token {
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => depth -= 1,
            _ if depth > 0 => {}
            Token::Symbol(',') => clauses.push(std::mem::take(&mut clause)),
            Token::Symbol(';') => {}
            _ => clause.push(token),
        }
    }
    clauses.push(clause);
    clauses
}
