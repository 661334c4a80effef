//! The `render` setting: columns whose values take another form than their type gives them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::Cell;
use crate::{DefinitionError, Render};

const NOT_JSON: &str = "its text is not JSON; mend the row, or take the column out of `render`";

/// The form of each of the columns. There are none if the setting is empty.
pub(super) fn forms<'a>(
    render: &BTreeMap<String, Render>,
    columns: impl Iterator<Item = &'a String>,
) -> Result<Vec<Option<Render>>, DefinitionError> {
    if render.is_empty() {
        return Ok(Vec::new());
    }
    let columns: Vec<_> = columns.map(String::as_str).collect();
    let mut forms = vec![None; columns.len()];
    for (name, &form) in render {
        let exactly = columns.iter().position(|column| column == name);
        let Some(position) = exactly.or_else(|| columns.iter().position(|it| it.eq_ignore_ascii_case(name)))
        else {
            let problem = format!("the source serves no column `{name}`");
            return Err(DefinitionError::new(
                "render",
                problem,
                format!("name one of {}", columns.join(", ")),
            ));
        };
        if forms[position].replace(form).is_some() {
            let problem = format!("the column `{}` is named twice", columns[position]);
            return Err(DefinitionError::new("render", problem, "remove one"));
        }
    }
    Ok(forms)
}

/// The value in that form. An array's elements each take it.
pub(super) fn apply<'a>(form: Option<Render>, cell: &'a Cell<'_>) -> Cell<'a> {
    match (form, cell) {
        (_, Cell::Array(items)) => Cell::Array(items.iter().map(|item| apply(form, item)).collect()),
        (Some(Render::Json), Cell::Text(text)) => as_json(text),
        (Some(Render::Json), Cell::Padded(text) | Cell::Binary(text)) => as_json(text),
        (
            Some(Render::String),
            Cell::Bool(_) | Cell::Int(_) | Cell::Single(_) | Cell::Double(_) | Cell::Json(_),
        ) => cell.raw().map_or_else(Cell::Unreadable, Cell::Text),
        (_, Cell::Text(text)) => Cell::Text(Cow::Borrowed(text)),
        _ => cell.clone(),
    }
}

/// The text is only verified, so its numbers keep every digit.
fn as_json(text: &[u8]) -> Cell<'_> {
    let is_json = str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    if is_json { Cell::Json(text) } else { Cell::Unreadable(NOT_JSON) }
}
