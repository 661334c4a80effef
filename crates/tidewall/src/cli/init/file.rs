//! The text of the file.

use std::collections::BTreeMap;

use tidewall_connect::{Format, Render};

use super::Draft;
use super::changes::Changes;
use super::offer::Offer;
use super::source::Source;

/// For origins and sources. It leaves room for a number within what a section's name may be.
pub(super) const MAX_NAME_LEN: usize = 56;
pub(super) const DASHBOARD: &str = "127.0.0.1:9379";
const MAX_LINE_LEN: usize = 100;
const TTL: &str = "ttl = \"5m\"";
const STALE_IF_ERROR: &str = "stale-if-error = \"10m\"";

/// `address` has the lines that say where the origin is, and how to log in.
pub(super) fn text(draft: &Draft, address: &str) -> String {
    let origin = &draft.address.name;
    let changes = match &draft.changes {
        Changes::Followed => {
            "follow-changes = true    # a committed write invalidates its row's key\n".into()
        }
        Changes::NeedSetup { script, .. } => format!(
            "# After writing a row, DEL its key. Or run this, and turn on follow-changes and bloom:\n{}\
             # follow-changes = true\n",
            comments("  ", script)
        ),
        Changes::Blocked(blockers) => format!(
            "# After writing a row, DEL its key. Or mend this, and turn on follow-changes and bloom:\n{}\
             # follow-changes = true\n",
            comments("  ", blockers)
        ),
        Changes::NotLogged => {
            "# SQLite has no change log to follow. After writing a row, DEL its key.\n".into()
        }
    };
    let sources: String = draft.sources.iter().map(|source| section(source, draft)).collect();
    let skipped = comments("Skipped ", &draft.skipped);
    format!(
        r#"# After an edit, run `tidewall check` on this file.
{skipped}
[server]
port = 6379
maxmemory = "256mb"      # rows are evicted to stay within it
save = "300 1"           # dump.rdb keeps the names of cached keys, so a restart loads them again
http = "{DASHBOARD}"  # the dashboard and /metrics

[origins.{origin}]
{address}max-concurrency = 16     # queries at once; `tidewall drill` finds the right number
{changes}{sources}"#
    )
}

fn section(source: &Source, draft: &Draft) -> String {
    let name = name(&source.name);
    let key = string(&source.definition.key.to_string());
    let table = string(&source.table);
    let origin = &draft.address.name;
    let columns = match list(&source.columns, ", ") {
        line if line.len() <= MAX_LINE_LEN => format!("[{line}]"),
        _ => format!("[\n    {},\n]", list(&source.columns, ",\n    ")),
    };
    let notes = comments("", &source.notes);
    let render = render(source);
    let following = match (&draft.changes, source.definition.ignore_changes.is_empty()) {
        (Changes::Followed, true) => "bloom = true             # keys that have no row never reach the database".into(),
        (Changes::Followed, false) => format!("ignore-changes = [{table}]"),
        (_, true) => {
            "# bloom = true           # stops keys that have no row; needs follow-changes, or a DEL after each insert".into()
        }
        (_, false) => format!("# ignore-changes = [{table}]    # follow-changes needs it"),
    };
    let offers: String = source.offers.iter().map(|offer| offered_section(offer, source, draft)).collect();
    format!(
        r#"
[sources.{name}]
key = {key}
origin = "{origin}"
table = {table}
columns = {columns}
{notes}{render}{TTL}
{STALE_IF_ERROR}   # how long past its ttl a row is served while the database fails
{following}
{offers}"#
    )
}

/// Its prose comes first, so that all from its heading on can be uncommented.
fn offered_section(
    Offer { name: own_name, definition, warnings }: &Offer,
    source: &Source,
    draft: &Draft,
) -> String {
    let is_followed = matches!(draft.changes, Changes::Followed);
    let is_list = definition.format == Format::JsonRows;
    let what = if is_list {
        "All rows that have a foreign key's value, in no set order."
    } else {
        "A row by another unique key."
    };
    let duty = if is_followed { "" } else { " Unless changes are followed, DEL this key too." };
    let table = string(&source.table);
    let mut lines = vec![format!("{what}{duty}")];
    lines.extend(warnings.iter().map(|warning| format!("Before you use it: {warning}")));
    lines.extend([
        format!("[sources.{}]", name(own_name)),
        format!("key = {}", string(&definition.key.to_string())),
        format!("origin = \"{}\"", draft.address.name),
        format!("table = {table}"),
        format!("columns = [{}]", list(&source.columns, ", ")),
    ]);
    if is_list {
        lines.push("format = \"json-rows\"".into());
    }
    if !definition.render.is_empty() {
        lines.push(format!("render = {{ {} }}", forms(&definition.render)));
    }
    if is_followed && !definition.ignore_changes.is_empty() {
        lines.push(format!("ignore-changes = [{table}]"));
    }
    lines.extend([TTL.into(), STALE_IF_ERROR.into()]);
    format!("\n{}", comments("", &lines))
}

fn render(Source { definition, offered_render, .. }: &Source) -> String {
    let has_big_integers = offered_render.values().any(|&form| form == Render::String);
    let reason =
        if has_big_integers { "JavaScript rounds numbers past 2^53" } else { "if every row holds JSON" };
    let written = forms(&definition.render);
    let offered = forms(offered_render);
    match (written.is_empty(), offered.is_empty()) {
        (true, true) => String::new(),
        (true, false) => format!("# render = {{ {offered} }}    # {reason}\n"),
        (false, true) => format!("render = {{ {written} }}\n"),
        (false, false) => format!("render = {{ {written} }}    # you may add {offered}: {reason}\n"),
    }
}

fn forms(render: &BTreeMap<String, Render>) -> String {
    let pairs: Vec<_> =
        render.iter().map(|(column, form)| format!("{} = \"{}\"", name(column), form.name())).collect();
    pairs.join(", ")
}

/// A TOML key. No variable is read in one.
fn name(text: &str) -> String {
    let is_bare = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { text.into() } else { quoted(text) }
}

fn comments(start: &str, lines: &[String]) -> String {
    lines.iter().map(|line| format!("# {start}{line}\n")).collect()
}

fn list(items: &[String], separator: &str) -> String {
    items.iter().map(|item| string(item)).collect::<Vec<_>>().join(separator)
}

/// A value that reads back as `text`.
pub(super) fn string(text: &str) -> String {
    quoted(&literal(text))
}

/// Keeps `${` from being read as a variable.
pub(super) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// A JSON string is also a TOML string, once the DEL character is escaped.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
