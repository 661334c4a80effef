//! The text of the file.

use super::source::Source;
use super::{Changes, Draft};

/// For origins and sources. It leaves room for a number within what a section's name may be.
pub(super) const MAX_NAME_LEN: usize = 56;
pub(super) const DASHBOARD: &str = "127.0.0.1:9379";
const MAX_LINE_LEN: usize = 100;

/// `address` has the lines that say where the origin is, and how to log in.
pub(super) fn text(draft: &Draft, address: &str) -> String {
    let origin = &draft.address.name;
    let changes = match &draft.changes {
        Changes::Followed => {
            "follow-changes = true    # a committed write invalidates its row's key\n".into()
        }
        Changes::Blocked(blockers) => format!(
            "# After writing a row, DEL its key. Or mend this, and turn on follow-changes and bloom:\n{}\
             # follow-changes = true\n",
            blockers.iter().map(|blocker| format!("#   {blocker}\n")).collect::<String>()
        ),
        Changes::NotLogged => {
            "# SQLite has no change log to follow. After writing a row, DEL its key.\n".into()
        }
    };
    let sources: String = draft.sources.iter().map(|source| section(source, draft)).collect();
    format!(
        r#"# After an edit, run `tidewall check` on this file.

[server]
port = 6379
maxmemory = "256mb"      # rows are evicted to stay within it
http = "{DASHBOARD}"  # the dashboard and /metrics

[origins.{origin}]
{address}max-concurrency = 16     # queries at once; `tidewall drill` finds the right number
{changes}{sources}"#
    )
}

fn section(source: &Source, draft: &Draft) -> String {
    let name = if source.name.is_ascii() { source.name.clone() } else { quoted(&source.name) };
    let key = string(&source.definition.key.to_string());
    let table = string(&source.table);
    let origin = &draft.address.name;
    let columns = list(&source.columns);
    let notes: String = source.notes.iter().map(|note| format!("# {note}\n")).collect();
    let gate = match draft.changes {
        Changes::Followed => "bloom = true             # keys that have no row never reach the database",
        _ => {
            "# bloom = true           # stops keys that have no row; needs follow-changes, or a DEL after each insert"
        }
    };
    format!(
        r#"
[sources.{name}]
key = {key}
origin = "{origin}"
table = {table}
columns = {columns}
{notes}ttl = "5m"
stale-if-error = "10m"   # how long past its ttl a row is served while the database fails
{gate}
"#
    )
}

fn list(items: &[String]) -> String {
    let items: Vec<_> = items.iter().map(|item| string(item)).collect();
    match items.join(", ") {
        line if line.len() <= MAX_LINE_LEN => format!("[{line}]"),
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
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
