//! What a URL asks to be done on each new connection.

use crate::DefinitionError;
use crate::remote::{UrlOptions, refuse};

pub(super) fn take_statements(options: &mut UrlOptions) -> Result<Vec<String>, DefinitionError> {
    let mut statements = Vec::new();
    if let Some(zone) = take_zone(options)? {
        statements.push(format!("SET time_zone = '{zone}'"));
    }
    if let Some(mode) = options.take(&["sqlmode"]) {
        let mode = unquoted(&mode);
        if !mode.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,".contains(&byte)) {
            return Err(refuse("its sql_mode is malformed", "list the modes with commas between them"));
        }
        statements.push(format!("SET sql_mode = '{mode}'"));
    }
    for assignments in options.take_all(&["sessionvariables"]) {
        statements.push(format!("SET {}", with_commas(assignments.trim_end_matches(';'))));
    }
    statements.extend(options.take_all(&["initcommand", "initsql"]));
    Ok(statements)
}

fn take_zone(options: &mut UrlOptions) -> Result<Option<String>, DefinitionError> {
    // Unless it is forced on the session, it only tells JDBC how to convert times.
    let jdbc_zone = options.take(&["connectiontimezone", "servertimezone"]);
    let sets_jdbc_zone = options.take_bool(&["forceconnectiontimezonetosession"])? == Some(true);
    let Some(zone) = options.take(&["timezone"]).or(jdbc_zone.filter(|_| sets_jdbc_zone)) else {
        return Ok(None);
    };
    let zone = unquoted(&zone);
    if zone.is_empty() || !zone.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-:/_".contains(&byte)) {
        let remedy = "write an offset such as %2B08:00, or a name such as Europe/Paris";
        return Err(refuse("its time zone is malformed", remedy));
    }
    // A server knows no zone by name until its tables of zones are loaded, and never knows Java's `GMT+8`.
    let upper = zone.to_ascii_uppercase();
    let offset = upper.strip_prefix("GMT").or(upper.strip_prefix("UTC")).unwrap_or(&upper);
    Ok(match offset {
        "" | "Z" => Some("+00:00".into()),
        "SERVER" | "DISABLE" => None,
        "LOCAL" | "AUTO" => {
            let problem = "its time zone is that of the application's machine";
            return Err(refuse(problem, "name the zone, as in timezone=Europe/Paris"));
        }
        _ if !offset.starts_with(['+', '-']) => Some(zone.into()),
        _ if offset.contains(':') => Some(offset.into()),
        _ => Some(format!("{offset}:00")),
    })
}

/// JDBC also takes semicolons between assignments.
fn with_commas(assignments: &str) -> String {
    let mut open_quote = None;
    let replace = |character| {
        match (open_quote, character) {
            (None, ';') => return ',',
            (None, '\'' | '"') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
        character
    };
    assignments.chars().map(replace).collect()
}

fn unquoted(value: &str) -> &str {
    value.trim_matches(['\'', '"'])
}
