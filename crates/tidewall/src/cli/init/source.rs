//! The source for one table: its key, which of its columns it serves, and in what form.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewall_connect::schema::{Column, Content, Key, KeyKind, KeyPart};
use tidewall_connect::{Columns, Connector, Definition, Fetch, Render};
use tidewall_shield::{Pattern, PlaceholderKind};

use super::key::{Row, fit_to_rows, is_secret, pattern, usable_parts};
use super::names::Names;
use super::offer::Offer;
use super::refusal::Refusal;
use super::secrets::looks_secret;
use crate::cli::keys;

const BY_HAND: &str = "or write a source with a `query` by hand";
/// How long a table's keys are read, where their types do not tell what they hold.
const MAX_SCAN_TIME: Duration = Duration::from_secs(10);
/// Past it, JavaScript rounds.
const MAX_SAFE_INTEGER: u128 = (1 << 53) - 1;

pub(super) struct Source {
    pub name: String,
    pub table: String,
    pub columns: Vec<String>,
    pub definition: Definition,
    /// Forms that may suit, beside those in the definition.
    pub offered_render: BTreeMap<String, Render>,
    /// What the user should know of its key and its columns.
    pub notes: Vec<String>,
    /// The key of some row.
    pub example: Option<String>,
    /// The table's keys that are yet to become offers.
    pub other_keys: Vec<Key>,
    pub offers: Vec<Offer>,
}

impl Source {
    pub async fn read(connector: &Connector, table: &str, names: &mut Names) -> Result<Self, Refusal> {
        let described = connector.describe(table).await?;
        let mut other_keys = described.keys;
        let (position, mut parts) = best_key(table, &other_keys)?;
        let mut notes = Vec::new();
        if other_keys.remove(position).kind != KeyKind::Primary {
            notes.push("The key is a unique one, for want of a primary key that fits.".into());
        }
        let columns = servable_columns(table, described.columns, &mut notes);
        if columns.is_empty() {
            let reason = "each column looks like a secret or cannot be rendered; write its source by hand";
            return Err(Refusal::Unfit(reason.into()));
        }
        let fetch =
            Fetch::Table { table: table.into(), columns: Columns::Named(columns.clone()), condition: None };
        let mut definition = Definition::new(pattern(table, &parts)?, fetch);
        connector.check(&definition).await?;

        let sample = fit_to_rows(&mut parts, &*connector.loader(definition.clone())?, MAX_SCAN_TIME).await?;
        let (name, key) = names.take(table, &parts)?;
        definition.key = key;

        let mut offered_render = BTreeMap::new();
        for (column, content) in described.contents {
            match content {
                Content::CheckedJson => definition.render.insert(column, Render::Json),
                Content::UncheckedJson => offered_render.insert(column, Render::Json),
                Content::BigInteger => offered_render.insert(column, Render::String),
            };
        }
        let rounded = parts.iter().filter(|part| would_be_rounded(part, &sample));
        definition.render.extend(rounded.map(|part| (part.column.clone(), Render::String)));
        definition.render.retain(|column, _| columns.contains(column));
        offered_render
            .retain(|column, _| columns.contains(column) && !definition.render.contains_key(column));

        let example = if is_secret(table, &parts) {
            notes.push("The key looks like a secret, and the dashboard and the log can show keys.".into());
            None
        } else {
            sample.iter().find_map(|row| spell(&definition.key, &parts, row))
        };
        let table = table.into();
        Ok(Self {
            name,
            table,
            columns,
            definition,
            offered_render,
            notes,
            example,
            other_keys,
            offers: Vec::new(),
        })
    }
}

/// The key's position and its parts. Among keys other than the primary one, one that is no secret is preferred.
fn best_key(table: &str, keys: &[Key]) -> Result<(usize, Vec<KeyPart>), String> {
    let unique = keys.iter().enumerate().filter(|(_, key)| key.kind != KeyKind::Foreign);
    let tried = unique.map(|(position, key)| match usable_parts(key) {
        Ok(parts) => Ok((position, parts)),
        Err(problem) => Err(format!("{problem}; add another unique key, {BY_HAND}")),
    });
    let best = tried.min_by_key(|key| match key {
        Ok((position, parts)) => {
            u8::from(keys[*position].kind != KeyKind::Primary && is_secret(table, parts))
        }
        Err(_) => u8::MAX,
    });
    best.unwrap_or_else(|| {
        Err(format!("it has no primary or unique key to find a row by; add one, {BY_HAND}"))
    })
}

fn value_in<'a>(row: &'a Row, part: &KeyPart) -> Option<&'a [u8]> {
    Some(&row.iter().find(|(column, _)| *column == part.column)?.1)
}

fn would_be_rounded(part: &KeyPart, sample: &[Row]) -> bool {
    let number = |row| str::from_utf8(value_in(row, part)?).ok()?.parse::<i128>().ok();
    part.kind == PlaceholderKind::Int
        && sample.iter().filter_map(number).any(|number| number.unsigned_abs() > MAX_SAFE_INTEGER)
}

/// The row's key, if it can be typed.
fn spell(pattern: &Pattern, parts: &[KeyPart], row: &Row) -> Option<String> {
    let values = parts.iter().map(|part| value_in(row, part).map(Vec::from)).collect::<Option<_>>()?;
    let key = String::from_utf8(keys::build(pattern, &values)?.as_bytes().into()).ok()?;
    (!key.contains(char::is_control)).then_some(key)
}

fn servable_columns(table: &str, columns: Vec<Column>, notes: &mut Vec<String>) -> Vec<String> {
    let mut servable = Vec::new();
    let mut secret = Vec::new();
    let mut unrenderable = Vec::new();
    for Column { name, unrenderable: type_name } in columns {
        match type_name {
            _ if looks_secret(table, &name) => secret.push(format!("{name:?}")),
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
