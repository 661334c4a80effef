//! The source for one table: its key, and which of its columns it serves.

use tidewall_connect::schema::{Column, KeyPart, UniqueKey};
use tidewall_connect::{Columns, Connector, Definition, Fetch};

use super::file::MAX_NAME_LEN;
use super::key::{fit_to_rows, pattern, put_colons_last};
use super::one_line;
use super::secrets::looks_secret;
use crate::cli::keys;

pub(super) const BY_HAND: &str = "or write a source with a `query` by hand";

pub(super) struct Source {
    pub name: String,
    pub table: String,
    pub columns: Vec<String>,
    pub definition: Definition,
    /// What the user should know of its key and its columns.
    pub notes: Vec<String>,
    /// The key of some row.
    pub example: Option<String>,
}

impl Source {
    /// The error is why the table cannot be served, and its remedy.
    pub async fn read(connector: &Connector, table: &str, earlier: &[Self]) -> Result<Self, String> {
        let described = connector.describe(table).await.map_err(one_line)?;
        let (is_primary, mut parts) = best_key(table, described.unique_keys)?;
        let mut notes = Vec::new();
        if !is_primary {
            notes.push("The key is a unique one, for want of a primary key that fits.".into());
        }
        let columns = servable_columns(described.columns, &mut notes);
        if columns.is_empty() {
            return Err(
                "each column looks like a secret or cannot be rendered; write its source by hand".into()
            );
        }
        let fetch =
            Fetch::Table { table: table.into(), columns: Columns::Named(columns.clone()), condition: None };
        let mut definition = Definition::new(pattern(table, &parts)?, fetch);
        connector.check(&definition).await.map_err(one_line)?;

        let loader = connector.loader(definition.clone()).map_err(one_line)?;
        let sample = fit_to_rows(&mut parts, &*loader).await?;
        definition.key = pattern(table, &parts)?;

        let is_secret = is_secret(&parts);
        if is_secret {
            notes.push("The key looks like a secret, and the dashboard and the log can show keys.".into());
        }
        let example = sample.iter().filter(|_| !is_secret).find_map(|row| {
            let value =
                |part: &KeyPart| Some(row.iter().find(|(column, _)| *column == part.column)?.1.clone());
            let values = parts.iter().map(value).collect::<Option<_>>()?;
            let key = String::from_utf8(keys::build(&definition.key, &values)?.as_bytes().into()).ok()?;
            (!key.contains(char::is_control)).then_some(key)
        });
        Ok(Self {
            name: unused_name(table, earlier),
            table: table.into(),
            columns,
            definition,
            notes,
            example,
        })
    }
}

/// Whether it is the primary key, and its columns. Among other keys, one that is no secret is preferred.
fn best_key(table: &str, keys: Vec<UniqueKey>) -> Result<(bool, Vec<KeyPart>), String> {
    let mut tried: Vec<_> = keys
        .into_iter()
        .map(|key| {
            let mut parts =
                key.parts.map_err(|problem| format!("{problem}; add another unique key, {BY_HAND}"))?;
            put_colons_last(&mut parts)?;
            pattern(table, &parts).map(|_| (key.is_primary, parts))
        })
        .collect();
    tried.sort_by_key(|key| match key {
        Ok((is_primary, parts)) => u8::from(!is_primary && is_secret(parts)),
        Err(_) => u8::MAX,
    });
    let none = || Err(format!("it has no primary or unique key to find a row by; add one, {BY_HAND}"));
    tried.into_iter().next().unwrap_or_else(none)
}

fn is_secret(key: &[KeyPart]) -> bool {
    key.iter().any(|part| looks_secret(&part.column))
}

fn servable_columns(columns: Vec<Column>, notes: &mut Vec<String>) -> Vec<String> {
    let mut servable = Vec::new();
    let mut secret = Vec::new();
    let mut unrenderable = Vec::new();
    for Column { name, unrenderable: type_name } in columns {
        match type_name {
            _ if looks_secret(&name) => secret.push(format!("{name:?}")),
            Some(type_name) => unrenderable.push(format!("{name:?} ({})", type_name.escape_debug())),
            None => servable.push(name),
        }
    }
    for (names, reason) in [(secret, "as likely secrets"), (unrenderable, "since JSON has no form for them")]
    {
        if !names.is_empty() {
            notes.push(format!("Left out {reason}: {}", names.join(", ")));
        }
    }
    servable
}

fn unused_name(table: &str, earlier: &[Source]) -> String {
    let mut stem = table.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    stem.truncate(stem.floor_char_boundary(MAX_NAME_LEN));
    let mut names = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}_{number}") });
    names.find(|name| earlier.iter().all(|source| source.name != *name)).expect("numbers do not run out")
}
