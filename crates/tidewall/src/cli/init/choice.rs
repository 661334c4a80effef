//! Which tables to serve: all, those named by flags, or picked at a prompt.

use std::collections::HashSet;
use std::io::{self, IsTerminal};

use dialoguer::MultiSelect;
use dialoguer::console::Term;
use tidewall_connect::schema::ListedTable;
use tidewall_settings::nearest;

use super::refusal::one_line;

pub(super) const INTERRUPTED: &str = "interrupted; nothing was written";

/// Gives each table once, as the `table` setting takes it.
pub(super) fn choose(listed: &[ListedTable], named: &[String]) -> Result<Vec<String>, String> {
    if named.is_empty() {
        ensure_any(listed)?;
        return prompt_for_tables(listed);
    }
    let mut seen = HashSet::new();
    Ok(named.iter().map(|name| resolve(name, listed)).filter(|table| seen.insert(table.clone())).collect())
}

/// Every table that no exclusion names. One that names none is refused, since its table would be served.
pub(super) fn all_except(listed: &[ListedTable], exclusions: &[String]) -> Result<Vec<String>, String> {
    ensure_any(listed)?;
    let mut excluded = HashSet::new();
    for exclusion in
        exclusions.iter().map(|exclusion| exclusion.trim()).filter(|exclusion| !exclusion.is_empty())
    {
        let tables = named_by(exclusion, listed);
        if tables.is_empty() {
            return Err(hint(format!("--exclude {exclusion:?} names no table"), exclusion, listed));
        }
        excluded.extend(tables);
    }
    let kept: Vec<_> =
        listed.iter().map(ListedTable::setting).filter(|table| !excluded.contains(table)).collect();
    if kept.is_empty() { Err("--exclude leaves no table".into()) } else { Ok(kept) }
}

/// An exclusion is a name or a glob, with or without the schema, in either case.
fn named_by(exclusion: &str, listed: &[ListedTable]) -> Vec<String> {
    let glob = glob::Pattern::new(exclusion).ok();
    let any_case = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    let fits =
        |name: &str| name == exclusion || glob.as_ref().is_some_and(|glob| glob.matches_with(name, any_case));
    let named =
        listed.iter().filter(|table| fits(&table.name) || fits(&format!("{}.{}", table.schema, table.name)));
    named.map(ListedTable::setting).collect()
}

/// Adds to a refusal the table that may have been meant.
pub(super) fn hint(reason: String, table: &str, listed: &[ListedTable]) -> String {
    let known: Vec<_> = listed.iter().map(ListedTable::setting).collect();
    match nearest(table, known.iter().map(String::as_str)) {
        Some(near) if !listed.iter().any(|listed| has_name(listed, table)) => {
            format!("{reason}; did you mean {near:?}?")
        }
        _ => reason,
    }
}

fn has_name(table: &ListedTable, name: &str) -> bool {
    table.setting() == name || format!("{}.{}", table.schema, table.name) == name
}

/// A name may lack its schema or its case, if only one table fits. Any other is left to the database.
fn resolve(name: &str, listed: &[ListedTable]) -> String {
    let fits = |table: &&ListedTable| table.name == name || table.setting().eq_ignore_ascii_case(name);
    match listed.iter().filter(fits).collect::<Vec<_>>()[..] {
        [only] if !listed.iter().any(|table| has_name(table, name)) => only.setting(),
        _ => name.into(),
    }
}

fn ensure_any(listed: &[ListedTable]) -> Result<(), String> {
    if listed.is_empty() {
        let remedy = "check that the URL names the right database, and GRANT SELECT to its user";
        return Err(format!("this user sees no table; {remedy}"));
    }
    Ok(())
}

fn prompt_for_tables(listed: &[ListedTable]) -> Result<Vec<String>, String> {
    let shown: Vec<_> = listed.iter().map(|table| one_line(&table.setting())).collect();
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        let tables = shown.join(", ");
        return Err(format!(
            "there is no terminal to ask at; give --all, or --table NAME for any of: {tables}"
        ));
    }
    let prompt =
        MultiSelect::new().with_prompt("Tables to serve (Space picks one, Enter ends)").items(&shown);
    match prompt.interact_opt() {
        Ok(Some(picked)) if !picked.is_empty() => {
            Ok(picked.iter().map(|&index| listed[index].setting()).collect())
        }
        Ok(_) => Err("no table was picked; press Space on each that you want, and then Enter".into()),
        Err(_) => {
            let _best_effort = Term::stderr().show_cursor();
            Err(INTERRUPTED.into())
        }
    }
}
