//! The table of all commands. Rows are written beside their handlers, and are gathered and numbered here.

mod description;
mod families;
pub(crate) mod learned;
mod names;
mod renames;

use std::sync::LazyLock;

use tidewall_spec::{Catalogue, Category, HELPS};

use self::families::{FAMILIES, Family};
pub(crate) use self::names::{find, find_short, resolve, resolve_in_fleet};
pub(crate) use self::renames::{is_removed, rename, rename_faults};
use crate::commands::help;
use crate::exec::command::{Command, Handler};

static COMMANDS: LazyLock<Vec<Command>> = LazyLock::new(|| {
    let mut commands = Vec::new();
    let mut next_index = 0;
    for family in FAMILIES {
        commands.extend(family.commands.iter().map(|row| register(row, family, &mut next_index)));
    }
    commands
});

static CATALOGUE: LazyLock<Catalogue> =
    LazyLock::new(|| Catalogue::new(with_subcommands().map(|command| &command.spec).collect()));

/// Numbers a row, and then its subcommands.
fn register(row: &Command, family: &Family, next_index: &mut usize) -> Command {
    // As in Redis, a row that does none of its family's work is not in its category.
    let category = match row.handler {
        Handler::Parent(_, None) => None,
        _ => family.category.filter(|&category| category != Category::PubSub || !row.has(HELPS)),
    };
    let spec = row.spec.registered(*next_index, category);
    *next_index += 1;
    let mut handler = row.handler;
    if let Handler::Parent(subcommands, _) = &mut handler {
        let help = (!subcommands.iter().any(|row| row.has(HELPS))).then(|| help::row_for(row));
        let rows = subcommands.iter().chain(&help);
        *subcommands = rows.map(|row| register(row, family, next_index)).collect::<Vec<_>>().leak();
    }
    Command { spec, handler }
}

pub(crate) fn catalogue() -> &'static Catalogue {
    &CATALOGUE
}

/// The commands that a lone node has, without their subcommands.
pub(crate) fn local() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter()
}

/// Every command and subcommand, in the order of their indexes.
pub(crate) fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().flat_map(Command::with_subcommands)
}
