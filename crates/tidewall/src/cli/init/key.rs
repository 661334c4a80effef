//! A table's key pattern, with the narrowest placeholder that each column allows.
//!
//! A pattern takes every key that it matches from clients, so `users:{id}` would take `users:count` too.

use std::ops::ControlFlow;
use std::time::Duration;

use tidewall_connect::schema::{Key, KeyPart};
use tidewall_shield::{Listing, Loader, Pattern, PlaceholderKind};
use tokio::time::timeout;

use super::secrets::looks_secret;

/// How many keys are kept, to choose an example from.
const SAMPLED_KEYS: usize = 100;

/// A key's columns, each with its value in one row.
pub(super) type Row = Vec<(String, Vec<u8>)>;

/// The key's columns in a pattern's order, or why no pattern can have them.
pub(super) fn usable_parts(key: &Key) -> Result<Vec<KeyPart>, String> {
    let mut parts = key.parts.clone()?;
    if let Some(column) =
        key.columns.iter().find(|name| !name.chars().all(|c| c.is_alphanumeric() || c == '_'))
    {
        return Err(format!(
            "the key's column {column:?} cannot name a placeholder, which takes letters, digits and underscores"
        ));
    }
    put_colons_last(&mut parts)?;
    Ok(parts)
}

pub(super) fn is_secret(table: &str, key: &[KeyPart]) -> bool {
    key.iter().any(|part| looks_secret(table, &part.column))
}

/// Widens each guessed kind until it takes every value in the table, and gives some rows' keys.
pub(super) async fn fit_to_rows(
    parts: &mut Vec<KeyPart>,
    loader: &dyn Loader,
    time_limit: Duration,
) -> Result<Vec<Row>, String> {
    let must_read_all = parts.iter().any(|part| part.is_guess);
    let mut sample = Vec::new();
    let mut take = |values: &[&[u8]]| {
        for (part, value) in parts.iter_mut().zip(values) {
            widen(part, value);
        }
        if sample.len() < SAMPLED_KEYS {
            sample.push(
                parts.iter().zip(values).map(|(part, value)| (part.column.clone(), value.to_vec())).collect(),
            );
        } else if !must_read_all {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    match timeout(time_limit, loader.list(Listing::Warm, &mut take)).await {
        Ok(listed) => listed.map_err(|error| error.to_string())?,
        // The text that was left unread may hold colons.
        Err(_) => {
            let texts = parts.iter_mut().filter(|part| part.is_guess && part.kind == PlaceholderKind::Text);
            for part in texts {
                part.kind = PlaceholderKind::Rest;
            }
        }
    }
    put_colons_last(parts)?;
    Ok(sample)
}

fn widen(part: &mut KeyPart, value: &[u8]) {
    let text = part.kind.spell(value);
    if !part.is_guess || text.is_empty() {
        return;
    }
    if text.contains(&b':') {
        part.kind = PlaceholderKind::Rest;
        part.is_guess = false;
    } else if !part.kind.accepts(&text) {
        part.kind = PlaceholderKind::Text;
    }
}

/// Only a pattern's last placeholder can match colons. A column that is sure to hold them comes before a guess.
fn put_colons_last(parts: &mut Vec<KeyPart>) -> Result<(), String> {
    let with_colons = |is_guess| {
        let is_one =
            |&index: &usize| parts[index].kind == PlaceholderKind::Rest && parts[index].is_guess == is_guess;
        (0..parts.len()).filter(is_one).collect::<Vec<_>>()
    };
    let certain = with_colons(false);
    if let [first, second, ..] = certain[..] {
        let first = &parts[first].column;
        let second = &parts[second].column;
        return Err(format!("both {first:?} and {second:?} hold colons, which only a key's last part can"));
    }
    if let Some(index) = certain.first().copied().or(with_colons(true).pop()) {
        let last = parts.remove(index);
        parts.push(last);
    }
    Ok(())
}

/// `STEM:{column}:{column}`.
pub(super) fn pattern(stem: &str, parts: &[KeyPart]) -> Result<Pattern, String> {
    let mut text = stem.replace('{', "{{").replace('}', "}}");
    for (index, KeyPart { column, kind, .. }) in parts.iter().enumerate() {
        let kind = match kind {
            PlaceholderKind::Int => ":int",
            PlaceholderKind::Uuid => ":uuid",
            PlaceholderKind::Rest if index + 1 == parts.len() => ":rest",
            _ => "",
        };
        text += &format!(":{{{column}{kind}}}");
    }
    text.parse::<Pattern>().map_err(|error| error.to_string())
}
