//! The table of all commands. Rows are written beside their handlers, and are gathered and numbered here.

mod families;
mod names;
mod renames;

use std::sync::LazyLock;

use tidewall_spec::{Catalogue, SHARED_ONLY};

use self::families::{FAMILIES, Family};
pub(crate) use self::names::{find, find_short, resolve, resolve_in_fleet};
pub(crate) use self::renames::{rename, rename_faults};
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
    let spec = row.spec.registered(*next_index, family.group, family.category);
    *next_index += 1;
    let mut handler = row.handler;
    if let Handler::Parent(subcommands, _) = &mut handler {
        let registered: Vec<_> = subcommands.iter().map(|row| register(row, family, next_index)).collect();
        *subcommands = registered.leak();
    }
    Command { spec, handler }
}

pub(crate) fn catalogue() -> &'static Catalogue {
    &CATALOGUE
}

/// The commands that a lone node has, without their subcommands.
pub(crate) fn local() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().filter(|command| !command.has(SHARED_ONLY))
}

/// Every command and subcommand, in the order of their indexes.
pub(crate) fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().flat_map(|command| std::iter::once(command).chain(command.subcommands()))
}
