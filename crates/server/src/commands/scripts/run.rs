//! One run of a script, in its thread's Lua state, or of a function, in the state that libraries share.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::sync::Arc;

use smallvec::SmallVec;
use tidewall_lua::mlua::{self, Function, Value};
use tidewall_lua::{Failure, Inputs, Sandbox};
use tidewall_resp::Protocol;
use tidewall_spec::READ;

use super::host::Host;
use crate::exec::atomic::Writes;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::scripts::{Engine, KILLED, Script, ScriptFlags, Sha, Timer, Writer, allowance};
use crate::state::server::Server;

pub(super) const UNKNOWN_FUNCTION: Fail = Fail::fixed("ERR Function not found");

/// A thread's state that is larger after a collection, from loaded scripts or deep stacks, is replaced.
const LARGEST_KEPT: usize = 2 << 20;

thread_local!(static STATE: Cell<Option<Box<ThreadState>>> = const { Cell::new(None) });

struct ThreadState {
    engine: Engine,
    /// A name always means the same text, so SCRIPT FLUSH need not reach these.
    loaded: HashMap<Sha, Function>,
}

struct Job<'a> {
    /// For errors.
    name: &'a dyn Display,
    inputs: Inputs<'a>,
    flags: ScriptFlags,
    memory: usize,
}

/// `inputs` are the keys and the other arguments. The store must be owned.
pub(super) fn script(call: &mut Call, script: &Script, inputs: [&[&[u8]]; 2]) -> Done {
    let server = call.server;
    let flags = match script.shebang {
        Some(flags) => admit(call, flags)?,
        None => ScriptFlags { is_read_only: call.command.has(READ), allows_oom: false },
    };
    let mut state = match STATE.take() {
        Some(state) => state,
        None => {
            let (engine, ()) =
                Engine::new(server.budget(), &server.scripts.heaps, |_| Ok(())).map_err(Fail::new)?;
            Box::new(ThreadState { engine, loaded: HashMap::new() })
        }
    };
    let ThreadState { engine, loaded } = &mut *state;
    let job =
        Job { name: &script.sha, inputs: Inputs::Globals(inputs), flags, memory: allowance(server.budget()) };
    let entry = loaded.entry(script.sha);
    let running = server.scripts.running.begin_script();
    run(call, engine, &job, |sandbox| match entry {
        Entry::Occupied(entry) => Ok(&*entry.into_mut()),
        Entry::Vacant(entry) => Ok(&*entry.insert(sandbox.load(&script.bytecode)?)),
    });
    drop(running);
    let is_kept = engine.tidy().is_none_or(|bytes| bytes <= LARGEST_KEPT);
    STATE.set(is_kept.then_some(state));
    Ok(())
}

/// As [`script`], for the function that the command names.
pub(super) fn function(call: &mut Call, inputs: [&[&[u8]]; 2]) -> Done {
    let server = call.server;
    let mut runtime = server.functions.runtime.lock();
    let runtime = runtime.as_mut().ok_or(UNKNOWN_FUNCTION)?;
    let name: SmallVec<[u8; 64]> = call.args[1].iter().map(u8::to_ascii_lowercase).collect();
    let memory = runtime.allowance(server.budget());
    let callback = runtime.callbacks.get(name.as_slice()).ok_or(UNKNOWN_FUNCTION)?;
    let name = &callback.library.functions[callback.index].name;
    let job = Job { name, inputs: Inputs::Arguments(inputs), flags: admit(call, callback.flags)?, memory };
    let running = server.scripts.running.begin_function(name, call.args);
    run(call, &mut runtime.engine, &job, |_| Ok(&callback.function));
    drop(running);
    runtime.engine.tidy();
    Ok(())
}

/// Checks declared flags against the command and the memory.
fn admit(call: &mut Call, flags: ScriptFlags) -> Result<ScriptFlags, Fail> {
    if flags.is_read_only {
        return Ok(flags);
    }
    if call.command.has(READ) {
        return Err(Fail::fixed("ERR Can not execute a script with write flag using *_ro command."));
    }
    if !flags.allows_oom {
        call.admit(Writes::Grow)?;
    }
    Ok(flags)
}

/// Writes the reply, which may be an error. `find` gives the code, within the run's limits.
fn run<'f>(
    call: &mut Call,
    engine: &mut Engine,
    job: &Job,
    find: impl FnOnce(&Sandbox) -> mlua::Result<&'f Function>,
) {
    // A script's reply is bounded as it is written, since it could not be run again for a longer one.
    let mark = call.out.begin_reply(usize::MAX);
    let mut counted_error = Vec::new();
    let error = match evaluate(call, engine, job, find, &mut counted_error) {
        Ok(result) => match result.as_table().map(|table| table.raw_get(&engine.fields.err)) {
            Some(Ok(Value::String(_))) => engine.error_of(&result),
            _ => return,
        },
        Err(failure) => {
            let (error, place) = describe(failure, engine, call.server);
            let place = place.map(|place| format!(", on {place}.")).unwrap_or_default();
            call.out.rewind(mark);
            call.out.error(&format!("{error} script: {}{place}", job.name));
            error
        }
    };
    let tally = &call.server.diagnostics.tally;
    if error.as_bytes() == counted_error {
        tally.count_failed_call(call.command);
    } else {
        tally.count_failure(Some(&call.command.spec), &error);
    }
}

/// Gives the result, once it has been written as the reply.
fn evaluate<'f>(
    call: &mut Call,
    engine: &mut Engine,
    job: &Job,
    find: impl FnOnce(&Sandbox) -> mlua::Result<&'f Function>,
    counted_error: &mut Vec<u8>,
) -> Result<Value, Failure> {
    let Engine { sandbox, pending, fields, replies, heap, .. } = engine;
    let lua = sandbox.lua();
    let meter = sandbox.meter();
    let failure = |error| sandbox.failure(&error);
    sandbox.begin(job.memory, Box::new(timer(call))).map_err(failure)?;
    let function = find(sandbox).map_err(failure)?;
    let reserve = call.atomic_run().overdraft / 2;
    let flags = job.flags;
    let protocol = Protocol::Resp2;
    let mut host = Host { call, replies, counted_error, pending, heap, lua, meter, flags, reserve, protocol };
    let result = host.enter(|host| sandbox.call(function, job.inputs, host))?;
    let protocol = host.protocol;
    Writer::new(call.out, lua, fields, meter, protocol).write(&result, 0).map_err(failure)?;
    Ok(result)
}

fn timer(call: &mut Call) -> Timer {
    let server = call.server;
    let settings = server.settings();
    let own_writes = usize::from(!call.command.has(READ));
    Timer {
        running: Arc::clone(&server.scripts.running),
        store: Arc::downgrade(server.shield.store()),
        timeout: settings.script_timeout,
        busy_after: settings.busy_after(),
        is_among_writes: call.atomic_run().writers > own_writes,
        is_slow: false,
    }
}

/// The error, and the place in the script that raised it.
#[cold]
fn describe(failure: Failure, engine: &Engine, server: &Server) -> (String, Option<String>) {
    let running = &server.scripts.running;
    let why = match failure {
        _ if running.was_killed() => return (KILLED.into(), None),
        Failure::Raised(value, place) => return (engine.error_of(&value), place),
        Failure::Other(why) => return (format!("ERR {why}"), None),
        Failure::Stopped => format!("it ran past 'script-timeout' ({:?})", server.settings().script_timeout),
        Failure::OutOfMemory => {
            format!("it needs more than {} bytes of memory", engine.sandbox.meter().allowance())
        }
    };
    let writes = if running.has_written() { "its earlier writes stay" } else { "it wrote nothing" };
    (format!("ERR Script stopped: {why}; {writes}."), None)
}
