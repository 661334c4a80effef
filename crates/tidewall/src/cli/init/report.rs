//! What `init` wrote, and what to do next.

use std::io::{self, Write};

use super::Draft;
use super::changes::Changes;
use super::file::DASHBOARD;
use super::refusal::one_line;
use crate::cli::DEFAULT_FILE;

const AFTERWARDS: &str =
    "Then delete the file and run init again, or uncomment `follow-changes` and `bloom` in it.";

pub(super) fn print(Draft { address, sources, skipped, changes }: &Draft) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "Wrote {DEFAULT_FILE}, which serves:\n")?;
    for source in sources {
        writeln!(out, "  {}", one_line(&source.definition.key.to_string()))?;
        for note in &source.notes {
            writeln!(out, "      {note}")?;
        }
    }

    if !skipped.is_empty() {
        writeln!(out, "\nSkipped:\n\n  {}", skipped.join("\n  "))?;
    }
    match sources.iter().map(|source| source.offers.len()).sum::<usize>() {
        0 => {}
        count => {
            writeln!(out, "\nSources by unique and foreign keys are in the file, commented out: {count}.")?
        }
    }

    let delete = "so after writing a row, DEL its key";
    match changes {
        Changes::Followed => {
            writeln!(out, "\nChanges are followed, and the gate stops keys that have no row.")?;
            if address.options.url.split("//").next().is_some_and(|scheme| scheme.contains("postg")) {
                writeln!(
                    out,
                    "Once it serves, Tidewall sees to it that these tables are in the publication `tidewall`."
                )?;
            }
        }
        Changes::NeedSetup { problem, script } => {
            writeln!(out, "\nChanges cannot be followed yet ({problem}), {delete}.")?;
            writeln!(out, "To follow them:\n\n{}\n\n{AFTERWARDS}", script.join("\n"))?;
        }
        Changes::Blocked(blockers) => {
            writeln!(out, "\nChanges cannot be followed yet, {delete}. To follow them, mend this:\n")?;
            for blocker in blockers {
                writeln!(out, "  {blocker}")?;
            }
            writeln!(out, "\n{AFTERWARDS}")?;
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
