//! Commands that a lone node lacks and the shared Redis may have. With a row each, their keys are checked and
//! routed like any others. Nothing that administers Redis or changes what a connection is has a row here.

use tidewall_spec::{ANY, BLOCKS, Flags, KeySpec, NO_SCRIPT, NONE, Routing, SHARED_ONLY};

use crate::exec::call::Call;
use crate::exec::command::Handler::Unlocked;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

const fn shared(name: &'static str, arity: i8, flags: Flags, keys: KeySpec, routing: Routing) -> Command {
    row(name, arity, flags | SHARED_ONLY, Unlocked(keys, refuse), routing, "")
}

pub(super) const REPLICATION: &[Command] =
    &[shared("wait", 3, BLOCKS | NO_SCRIPT, NONE.needs(ANY), Routing::WaitForReplicas)];

/// It is reached only for a source's keys.
fn refuse(call: &mut Call) -> Done {
    let name = call.command.name.to_ascii_uppercase().replace('|', " ");
    Err(Fail::new(format!("ERR {name} runs only in the shared Redis, and cannot be used on a source's key")))
}
