//! A script's first write decides whether it runs to its end.

use tidewall_spec::WRITE;

use crate::exec::atomic::Writes;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::scripts::KILLED;

pub(super) fn check(call: &mut Call) -> Done {
    let Some(flags) = call.connection.script.filter(|_| call.command.has(WRITE)) else { return Ok(()) };
    let is_growing = Writes::of(call) == Writes::Grow && !flags.allows_oom;
    call.admit(if is_growing { Writes::Grow } else { Writes::MayGrow })?;
    if !call.server.scripts.running.begin_writing() {
        return Err(Fail::fixed(KILLED));
    }
    Ok(())
}
