//! What `init` wrote, and what to do next.

use std::io::{self, Write};

use super::file::DASHBOARD;
use super::{Changes, Draft};
use crate::cli::DEFAULT_FILE;

pub(super) fn print(Draft { address, sources, changes }: &Draft) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "Wrote {DEFAULT_FILE}, which serves:\n")?;
    for source in sources {
        writeln!(out, "  {}", source.definition.key.to_string().replace(char::is_control, " "))?;
        for note in &source.notes {
            writeln!(out, "      {note}")?;
        }
    }

    let delete = "so after writing a row, DEL its key";
    match changes {
        Changes::Followed => {
            writeln!(out, "\nChanges are followed, and the gate stops keys that have no row.")?;
            if address.options.url.split("//").next().is_some_and(|scheme| scheme.contains("postg")) {
                writeln!(
                    out,
                    "Once it serves, Tidewall adds these tables to a publication named `tidewall`."
                )?;
            }
        }
        Changes::Blocked(blockers) => {
            writeln!(out, "\nChanges cannot be followed yet, {delete}. To follow them, mend this:\n")?;
            for blocker in blockers {
                writeln!(out, "  {blocker}")?;
            }
            writeln!(out, "\nThen uncomment `follow-changes` and `bloom` in the file, and check it again.")?;
        }
        Changes::NotLogged => writeln!(
            out,
            "\nSQLite has no change log, {delete}. If you do so after inserts too, uncomment `bloom`."
        )?,
    }

    writeln!(out, "\nNext:\n")?;
    for (variable, content) in &address.exports {
        writeln!(out, "  export {variable}='...'    # {content}")?;
    }
    writeln!(out, "  tidewall check {DEFAULT_FILE}")?;
    writeln!(out, "  tidewall serve {DEFAULT_FILE}    # the dashboard is at http://{DASHBOARD}")?;
    if let Some(key) = sources.iter().find_map(|source| source.example.as_deref()) {
        writeln!(out, "  redis-cli GET {}", shell_word(key))?;
    }
    Ok(())
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "_-.:@".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
