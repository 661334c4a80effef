//! How a source fetches its values, and which settings go with each way.

use std::collections::BTreeMap;

use tidewall_connect::{Columns, Definition, Fetch, Format, Render};
use tidewall_shield::{Listing, Loader, SourceOptions};
use toml::de::DeValue;

use super::origin::OriginKind;
use super::section::Section;
use super::value;

const FETCH_SETTINGS: [&str; 3] = ["table", "query", "path"];
/// Each setting that needs another, and the one that it needs.
const DEPENDENT_SETTINGS: [(&str, &str); 3] =
    [("columns", "table"), ("where", "table"), ("keys-query", "query")];

pub(super) fn read(section: &mut Section) -> Option<Fetch> {
    let table = section.get("table", value::text);
    let columns = section.get("columns", columns);
    let condition = section.get("where", value::text);
    let query = section.get("query", value::text);
    let keys_query = section.get("keys-query", value::text);
    let path = section.get("path", value::text);
    match (table, query, path) {
        (Some(table), None, None) => Some(Fetch::Table { table, columns: columns?, condition }),
        (None, Some(query), None) => Some(Fetch::Query { query, keys_query }),
        (None, None, Some(path)) => Some(Fetch::Path(path)),
        _ => None,
    }
}

/// Requires exactly one way to fetch, with the settings that go with it.
pub(super) fn require(section: &Section) {
    let methods: Vec<_> = FETCH_SETTINGS.into_iter().filter(|method| section.has(method)).collect();
    match methods[..] {
        [] => {
            section.require("table", "give `table` or `query` for a database, or `path` for an HTTP origin")
        }
        [first, second, ..] => section.refuse(second, format!("cannot go with `{first}`; keep one of them")),
        [method] => {
            if method == "table" {
                section.require("columns", "list those to expose, or write columns = \"*\" for all of them");
            }
            for (name, owner) in
                DEPENDENT_SETTINGS.into_iter().filter(|&(name, owner)| owner != method && section.has(name))
            {
                section.refuse(name, format!("goes with `{owner}`, not `{method}`; remove it"));
            }
        }
    }
}

/// Whether the way of fetching suits the origin, if its kind is known, and the source's other settings.
pub(super) fn suits(
    section: &Section,
    definition: &Definition,
    options: &SourceOptions,
    origin: Option<OriginKind>,
) -> bool {
    let mut suits = true;
    let mut refuse_if = |wrong: bool, name: &str, message: &str| {
        if wrong {
            section.refuse(name, message);
            suits = false;
        }
    };
    let is_gated = options.gate.is_some();
    let is_http = origin == Some(OriginKind::Http);
    let is_database = origin == Some(OriginKind::Database);
    let needs_database = "needs a database, and this origin is HTTP; use `path`";
    match &definition.fetch {
        Fetch::Table { .. } => refuse_if(is_http, "table", needs_database),
        Fetch::Query { .. } => refuse_if(is_http, "query", needs_database),
        _ => {
            refuse_if(
                is_database,
                "path",
                "needs an HTTP origin, and this is a database; use `table` or `query`",
            );
            let cannot_list = "needs a list of keys, which an HTTP origin cannot give; remove it";
            refuse_if(is_gated, "bloom", cannot_list);
            refuse_if(options.warm, "warm", cannot_list);
        }
    }
    suits
}

/// Whether the loader may be able to list the keys that the options need. `check` asks the database.
pub(super) fn can_list(section: &Section, loader: &dyn Loader, options: &SourceOptions) -> bool {
    let mut can_list = true;
    for (name, is_set, listing) in
        [("bloom", options.gate.is_some(), Listing::All), ("warm", options.warm, Listing::Warm)]
    {
        if is_set && !loader.lists(listing) {
            section.refuse(
                name,
                "needs a list of every key; add a `keys-query` that gives their placeholders as columns",
            );
            can_list = false;
        }
    }
    can_list
}

pub(super) fn format(value: &DeValue) -> Result<Format, String> {
    match value::text(value)?.to_ascii_lowercase().as_str() {
        "json" => Ok(Format::Json),
        "json-rows" => Ok(Format::JsonRows),
        "value" => Ok(Format::Value),
        "hash" => Ok(Format::Hash),
        _ => Err("must be json, json-rows, value or hash".into()),
    }
}

pub(super) fn render(value: &DeValue) -> Result<BTreeMap<String, Render>, String> {
    let table = value.as_table().ok_or("must be a table such as { id = \"string\", details = \"json\" }")?;
    let mut forms = BTreeMap::new();
    for (column, form) in table {
        let column = column.get_ref().to_string();
        let name = value::text(form.get_ref()).unwrap_or_default();
        let form =
            [Render::String, Render::Json].into_iter().find(|form| form.name().eq_ignore_ascii_case(&name));
        let form = form.ok_or_else(|| format!("the form of {column:?} must be \"string\" or \"json\""))?;
        forms.insert(column, form);
    }
    Ok(forms)
}

fn columns(value: &DeValue) -> Result<Columns, String> {
    if value.as_str() == Some("*") {
        return Ok(Columns::All);
    }
    let items = value.as_array().filter(|items| !items.is_empty());
    let mut names = Vec::new();
    for item in items.ok_or("must be a list such as [\"id\", \"name\"], or \"*\" for every column")? {
        let name = value::text(item.get_ref()).map_err(|rule| format!("a column's name {rule}"))?;
        if name == "*" {
            return Err("`*` is not a column's name; write columns = \"*\", without brackets".into());
        }
        if names.contains(&name) {
            return Err(format!("`{name}` is listed twice; remove one"));
        }
        names.push(name);
    }
    Ok(Columns::Named(names))
}
