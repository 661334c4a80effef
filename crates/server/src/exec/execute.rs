//! Running one command: the checks, the locks that its row asks for, and the bound on its reply.

use std::fmt::Write;

use tidewall_resp::Mark;
use tidewall_spec::{NO_AUTH, PARTIAL, READ, UNQUEUED, WRITE};

use crate::commands::Transaction;
use crate::commands::scripts;
use crate::exec::busy;
use crate::exec::call::{Call, NOT_LOADED};
use crate::exec::command::{Command, Handler};
use crate::exec::fail::{Done, Fail, quoted};
use crate::{access, diagnostics, events, forward, persistence};

/// A read may copy this much into its reply before room has to be found for it.
pub(crate) const FREE_REPLY: usize = 1 << 20;

/// Writes the command's reply or its error. Says whether it ran, and is not waiting.
#[inline(always)]
pub(crate) fn execute(call: &mut Call, authenticated: bool) -> bool {
    let mark = call.out.begin_reply(if call.command.has(READ) { FREE_REPLY } else { usize::MAX });
    let done = match check(call, authenticated) {
        Ok(()) if call.connection.transaction.is_open() && !call.command.has(UNQUEUED) => {
            Transaction::enqueue(call).map_err(|fail| refuse(call, fail))
        }
        Ok(()) => run(call, mark),
        Err(fail) => Err(refuse(call, fail)),
    };
    if let Err(fail) = done {
        call.out.rewind(mark);
        let Fail::Error(text) = fail else { return false };
        call.out.error(&text);
    }
    events::after_command(call, mark);
    true
}

#[inline(always)]
fn check(call: &mut Call, authenticated: bool) -> Done {
    if !call.command.accepts(call.args.len()) {
        return Err(Fail::arity(call.command.name));
    }
    if !authenticated && !call.command.has(NO_AUTH) {
        return Err(Fail::fixed("NOAUTH Authentication required."));
    }
    if call.connection.transaction.is_open()
        && matches!(call.command.handler, Handler::Parent(..))
        && call.args.len() > 1
    {
        check_subcommand(call)?;
    }
    access::check(call)?;
    persistence::check(call)?;
    busy::check(call)?;
    scripts::check(call)?;
    events::before_command(call)
}

/// A command that is refused spoils the transaction that it was meant for.
#[cold]
fn refuse(call: &mut Call, fail: Fail) -> Fail {
    let Fail::Error(text) = &fail else { return fail };
    diagnostics::refused(call, text);
    call.connection.preloaded = None;
    if call.command.name == "exec" && call.connection.transaction.is_open() {
        Transaction::take(call);
        return Fail::new(format!(
            "EXECABORT Transaction discarded because of: {}",
            text.trim_start_matches("ERR ")
        ));
    }
    call.connection.transaction.spoil();
    fail
}

#[inline(always)]
pub(crate) fn run(call: &mut Call, mark: Mark) -> Done {
    let started = diagnostics::before_handler(call);
    let mut done = handle(call);
    while let (Ok(()), Some(bytes)) = (&done, call.out.overflow(mark)) {
        call.out.rewind(mark);
        done = handle_with_room(call, bytes + bytes / 16);
    }
    match &done {
        Ok(()) => {
            call.connection.client.note_writes(call.command.has(WRITE).into());
            diagnostics::after_handler(call, started, None);
        }
        Err(Fail::Error(text)) => diagnostics::after_handler(call, started, Some(text)),
        Err(Fail::Waits) if call.connection.is_atomic() => return Err(NOT_LOADED),
        Err(Fail::Waits) => {}
    }
    done
}

#[inline(always)]
fn handle(call: &mut Call) -> Done {
    if call.connection.relay.is_some() && !forward::is_source_read(call.command, call.routes) {
        access::note_forwarded(call);
        return forward::handle(call);
    }
    handle_here(call)
}

/// Calls the command's handler under the locks that its row asks for.
#[inline(always)]
pub(crate) fn handle_here(call: &mut Call) -> Done {
    if call.command.has(PARTIAL)
        && let Some(source) = call.routes.iter().flatten().find_map(|route| route.source())
    {
        return Err(refuse_partial_write(call.command, source.name()));
    }
    match call.command.handler {
        Handler::Keyed(_, handler) => {
            let mut locked = call.lock_keys()?;
            handler(call, &mut locked)
        }
        Handler::Whole(handler) | Handler::Anywhere(_, handler) => {
            let mut locked = call.lock_all()?;
            handler(call, &mut locked)
        }
        Handler::Plain(handler) | Handler::Unlocked(_, handler) => handler(call),
        Handler::Parent(_, Some(handler)) if call.args.len() == 1 => handler(call),
        Handler::Parent(..) => help(call),
    }
}

/// Runs a read again, once its long reply has a place among the clients' buffers.
#[cold]
fn handle_with_room(call: &mut Call, bytes: usize) -> Done {
    let _room = call.server.make_buffer_room(&call.connection.client, bytes).map_err(|_| {
        Fail::new(format!(
            "OOM a reply of about {bytes} bytes does not fit in the clients' share of 'maxmemory'"
        ))
    })?;
    call.out.reserve(bytes);
    call.out.begin_reply(bytes);
    handle(call)
}

/// For a request that named a parent and none of its subcommands.
#[cold]
fn check_subcommand(call: &Call) -> Done {
    if call.args[1].eq_ignore_ascii_case(b"help") {
        return Ok(());
    }
    let name = call.command.name.to_ascii_uppercase();
    Err(Fail::new(format!("ERR unknown subcommand '{}'. Try {name} HELP.", quoted(call.args[1]))))
}

#[cold]
fn help(call: &mut Call) -> Done {
    check_subcommand(call)?;
    if call.args.len() > 2 {
        return Err(Fail::arity(&format!("{}|help", call.command.name)));
    }
    let subcommands = call.command.subcommands();
    call.out.array(1 + 2 * subcommands.len());
    call.out.status(&format!(
        "{} <subcommand> [<arg> ...], where the subcommand is one of:",
        call.command.name.to_ascii_uppercase()
    ));
    for subcommand in subcommands {
        call.out.status(&subcommand.name.to_ascii_uppercase().replace('|', " "));
        call.out.status(&format!("    {}", subcommand.summary));
    }
    Ok(())
}

#[cold]
pub(crate) fn refuse_partial_write(command: &Command, source: &str) -> Fail {
    let name = command.name.to_ascii_uppercase();
    Fail::new(format!(
        "ERR {name} cannot be used on a key of source '{source}', whose values come from its origin; \
         write to the database, then DEL the key"
    ))
}

#[cold]
pub(crate) fn unknown_command(args: &[&[u8]]) -> String {
    let mut shown = String::new();
    for argument in &args[1..] {
        let Some(room) = 128_usize.checked_sub(shown.len()).filter(|&room| room > 0) else { break };
        let _ = write!(shown, "'{}' ", quoted(&argument[..argument.len().min(room)]));
    }
    format!("ERR unknown command '{}', with args beginning with: {shown}", quoted(args[0]))
}
