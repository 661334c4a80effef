//! `rename-command`: commands that requests reach by another name, or by none.

use std::collections::HashMap;
use std::sync::OnceLock;

use tidewall_settings::Rename;

use super::local;
use crate::exec::command::Command;

/// Like the table of names, it belongs to the process.
static RENAMED: OnceLock<Vec<Renamed>> = OnceLock::new();

struct Renamed {
    command: &'static Command,
    new_name: Option<String>,
}

/// Gives the position of each `rename-command` that cannot be followed, with its fault.
pub(crate) fn rename_faults(renames: &[Rename]) -> Vec<(usize, &'static str)> {
    follow(renames).1
}

/// Call it before the first request is looked up.
pub(crate) fn rename(renames: &[Rename]) {
    if !renames.is_empty() {
        RENAMED.get_or_init(|| follow(renames).0);
    }
}

pub(super) fn is_renamed(command: &Command) -> bool {
    RENAMED.get().into_iter().flatten().any(|renamed| renamed.command.index == command.index)
}

pub(crate) fn is_removed(command: &Command) -> bool {
    let mut renamed = RENAMED.get().into_iter().flatten();
    renamed.any(|renamed| renamed.command.index == command.index && renamed.new_name.is_none())
}

#[cold]
pub(super) fn find(name: &[u8]) -> Option<&'static Command> {
    let is_named = |new_name: &String| new_name.as_bytes().eq_ignore_ascii_case(name);
    let renamed = RENAMED.get()?.iter().find(|renamed| renamed.new_name.as_ref().is_some_and(is_named))?;
    Some(renamed.command)
}

/// Each rename sees the names that the earlier ones left. No fault shows a new name, which is a secret.
fn follow(renames: &[Rename]) -> (Vec<Renamed>, Vec<(usize, &'static str)>) {
    let mut by_name: HashMap<_, _> = local().map(|command| (command.name.to_owned(), command)).collect();
    let mut faults = Vec::new();
    for (position, rename) in renames.iter().enumerate() {
        let from = rename.from.to_ascii_lowercase();
        let to = rename.to.to_ascii_lowercase();
        match by_name.remove(&from) {
            None => faults.push((position, "there is no such command; correct the name, or remove it")),
            Some(_) if by_name.contains_key(&to) => {
                faults.push((position, "another command has the new name; choose a free one"));
            }
            Some(_) if to.is_empty() => {}
            Some(command) => _ = by_name.insert(to, command),
        }
    }
    let mut renamed = Vec::new();
    for command in local() {
        let name = by_name.iter().find(|(_, named)| named.index == command.index).map(|(name, _)| name);
        if name.is_none_or(|name| name != command.name) {
            renamed.push(Renamed { command, new_name: name.cloned() });
        }
    }
    (renamed, faults)
}
