//! The HELP subcommand that every parent has, made from the rows of the others.

use tidewall_spec::HELPS;
use tidewall_spec::Routing::Local;

use super::reference::Reference;
use super::table;
use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;

pub(super) fn row_for(parent: &Command) -> Command {
    row(format!("{}|help", parent.name).leak(), 2, HELPS, Plain(help), Local, "Lists the subcommands.")
}

fn help(call: &mut Call) -> Done {
    let is_parent =
        |command: &&Command| command.subcommands().iter().any(|sub| sub.index == call.command.index);
    let parent = table::with_subcommands().find(is_parent).expect("a subcommand has a parent");
    let title = parent.name.to_ascii_uppercase();
    call.out.array(1 + 2 * parent.subcommands().len());
    call.out.status(&format!("{title} <subcommand> [<arg> ...], where the subcommand is one of:"));
    for subcommand in parent.subcommands() {
        let name = subcommand.name[title.len() + 1..].to_ascii_uppercase();
        call.out.status(format!("{name} {}", Reference::of(subcommand).usage()).trim_end());
        call.out.status(&format!("    {}", subcommand.summary));
    }
    Ok(())
}
