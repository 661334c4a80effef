//! Running one command: the checks, the locks that its row asks for, and the bound on its reply.

use std::fmt::Write;

use tidewall_resp::Mark;
use tidewall_shield::internal::Route;
use tidewall_spec::{
    COUNTS_OWN_WRITES, LOADS, LONG_REPLY, PARENT, PARTIAL, READ, RUNS_TRANSACTION, UNQUEUED, WRITE,
};

use crate::exec::access;
use crate::exec::call::{Call, NOT_LOADED};
use crate::exec::command::{Command, Handler};
use crate::exec::fail::{Done, Fail, quoted};
use crate::exec::hooks::{Hooks, diagnostics};
use crate::exec::lock::Shards;
use crate::exec::transaction::Transaction;
use crate::exec::wait::Wait;

/// A read may copy this much into its reply before room has to be found for it.
const FREE_REPLY: usize = 1 << 20;

/// Writes the command's reply or its error, or says what it must wait for.
#[inline]
pub(crate) fn execute(call: &mut Call) -> Option<Wait> {
    let hooks = Hooks::of_call(call);
    let mark = begin_reply(call);
    let is_queued = hooks.contains(Hooks::QUEUE) && !call.command.has(UNQUEUED);
    let mut has_run = false;
    let done = match check(call, hooks) {
        Ok(()) if is_queued => Transaction::enqueue(call).map_err(|fail| refuse(call, fail)),
        Ok(()) => {
            has_run = true;
            hooks.before_run(call);
            run(call, hooks, mark)
        }
        Err(fail) => Err(refuse(call, fail)),
    };
    let has_succeeded = has_run && done.is_ok();
    if let Err(fail) = done {
        call.out.rewind(mark);
        match fail {
            Fail::Error(text) => call.out.error(&text),
            Fail::Wait(wait) => return Some(wait),
        }
    }
    if has_run {
        hooks.after_run(call);
    }
    if !call.connection.is_atomic() {
        hooks.after_reply(call, mark, has_succeeded);
    }
    None
}

#[inline(always)]
pub(crate) fn begin_reply(call: &mut Call) -> Mark {
    call.out.begin_reply(if call.command.has(READ | LONG_REPLY) { FREE_REPLY } else { usize::MAX })
}

#[inline]
fn check(call: &mut Call, hooks: Hooks) -> Done {
    if !call.command.accepts(call.args.len()) {
        return Err(Fail::arity(call.command.name));
    }
    if call.command.has(PARENT) && call.args.len() > 1 {
        return Err(unknown_subcommand(call));
    }
    if hooks.is_empty() {
        return Ok(());
    }
    hooks.check_login(call)?;
    hooks.check(call)
}

/// A command that is refused makes the transaction that it was meant for fail.
#[cold]
fn refuse(call: &mut Call, fail: Fail) -> Fail {
    let Fail::Error(text) = &fail else { return fail };
    call.server.diagnostics.tally.count_refusal(Some(&call.command.spec), text);
    call.connection.preloaded = None;
    if call.command.has(RUNS_TRANSACTION) && call.connection.transaction.is_open() {
        Transaction::take(call);
        let cause = text.trim_start_matches("ERR ");
        return Fail::new(format!("EXECABORT Transaction discarded because of: {cause}"));
    }
    call.connection.transaction.note_error();
    fail
}

/// Runs a command that has passed its checks. Its reply starts at `mark`.
#[inline]
pub(crate) fn run(call: &mut Call, hooks: Hooks, mark: Mark) -> Done {
    let timer = diagnostics::before_handler(call, hooks);
    let mut done = handle(call);
    while let (Ok(()), Some(bytes)) = (&done, call.out.overflow(mark)) {
        call.out.rewind(mark);
        done = handle_with_room(call, bytes + bytes / 16);
    }
    match &done {
        Ok(()) => {
            count_writes(call, 1);
            diagnostics::after_handler(call, hooks, timer, None);
        }
        Err(Fail::Error(text)) => diagnostics::after_handler(call, hooks, timer, Some(text)),
        Err(Fail::Wait(_)) if call.connection.is_atomic() => return Err(NOT_LOADED),
        Err(Fail::Wait(_)) => {}
    }
    done
}

/// Follows `calls` successful runs of the command, on the fast path too. The `save` rules go by this count.
#[inline(always)]
pub(crate) fn count_writes(call: &Call, calls: u64) {
    let is_counted = call.command.flags & (WRITE | COUNTS_OWN_WRITES) == WRITE;
    call.connection.client.note_writes(if is_counted { calls } else { 0 });
}

/// A read of one source key, which is what a fleet's node is for, and needs no plan.
#[inline(always)]
pub(crate) fn is_source_read(command: &Command, routes: &[Option<&Route>]) -> bool {
    command.has(READ) && command.has(LOADS) && matches!(routes, [Some(Route::Origin(_))])
}

#[inline]
fn handle(call: &mut Call) -> Done {
    match call.connection.forwarder {
        Some(forwarder) if !is_source_read(call.command, call.routes) => {
            access::note_forwarded(call);
            (forwarder.handle)(call)
        }
        _ => handle_here(call),
    }
}

/// Calls the command's handler under the locks that its row asks for.
#[inline]
pub(crate) fn handle_here(call: &mut Call) -> Done {
    if call.command.has(PARTIAL)
        && let Some(source) = call.routes.iter().flatten().find_map(|route| route.source())
    {
        return Err(refuse_partial_write(call.command, source.name()));
    }
    match call.command.handler {
        Handler::Keyed(_, handler) => call.with_lock(Shards::OfKeys, |call, locked| handler(call, locked)),
        Handler::Whole(handler) | Handler::Anywhere(_, handler) => {
            call.with_lock(Shards::All, |call, locked| handler(call, locked))
        }
        Handler::Plain(handler) | Handler::Unlocked(_, handler) => handler(call),
        Handler::Parent(_, Some(handler)) => handler(call),
        Handler::Parent(_, None) => Err(unknown_subcommand(call)),
        Handler::NotOffered(remedy) => {
            Err(Fail::not_offered(&call.command.name.to_ascii_uppercase().replace('|', " "), remedy))
        }
    }
}

/// Runs a read again, once its long reply has a place among the clients' buffers.
#[cold]
fn handle_with_room(call: &mut Call, bytes: usize) -> Done {
    let _room = call.server.make_buffer_room(&call.connection.client, bytes).map_err(|_| {
        Fail::new(format!("OOM a reply of about {bytes} bytes does not fit in the clients' share of memory"))
    })?;
    call.out.reserve(bytes);
    call.out.begin_reply(bytes);
    handle(call)
}

/// For a request that named a parent and none of its subcommands.
#[cold]
fn unknown_subcommand(call: &Call) -> Fail {
    let name = call.command.name.to_ascii_uppercase();
    Fail::new(format!("ERR unknown subcommand '{}'. Try {name} HELP.", quoted(call.args[1])))
}

#[cold]
pub(crate) fn refuse_partial_write(command: &Command, source: &str) -> Fail {
    let name = command.name.to_ascii_uppercase().replace('|', " ");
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
