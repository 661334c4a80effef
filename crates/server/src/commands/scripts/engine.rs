//! Each thread's Lua state, and one run of a script in it.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_lua::mlua::{self, Function, Lua, Value};
use tidewall_lua::{Failure, Sandbox};
use tidewall_resp::{Output, Protocol};
use tidewall_spec::READ;
use tidewall_store::{Charge, Purpose};

use super::host::{self, Host, Pending};
use super::to_reply::{Fields, Writer};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::scripts::{KILLED, Script, ScriptFlags, Sha, Timer, allowance};
use crate::state::server::Server;

/// Between runs, a heap is collected when it has grown by this much.
const MOST_GARBAGE: usize = 1 << 20;
/// A state that is larger after that, from loaded scripts or deep stacks, is replaced.
const LARGEST_KEPT: usize = 2 << 20;
/// Smaller changes of a heap are not worth a write to the shared budget.
const CHARGE_STEP: usize = 64 << 10;

thread_local!(static ENGINE: Cell<Option<Box<Engine>>> = const { Cell::new(None) });

struct Engine {
    sandbox: Sandbox,
    pending: Pending,
    fields: Fields,
    /// A name always means the same text, so SCRIPT FLUSH need not reach these.
    loaded: HashMap<Sha, Function>,
    replies: Output,
    heap: Heap,
    collect_at: usize,
}

/// The account of one state's heap.
pub(super) struct Heap {
    charge: Charge,
    of_all_threads: Arc<AtomicUsize>,
}

pub(super) fn run(
    call: &mut Call,
    script: &Script,
    keys: &[&[u8]],
    arguments: &[&[u8]],
    flags: ScriptFlags,
) -> Done {
    let mut engine = match ENGINE.take() {
        Some(engine) => engine,
        None => Engine::new(call.server).map_err(|why| Fail::new(format!("ERR Lua did not start: {why}")))?,
    };
    let server = call.server;
    let timeout = server.settings().script_timeout;
    let own_writes = usize::from(!call.command.has(READ));
    let timer = Timer {
        running: Arc::clone(&server.scripts.running),
        store: Arc::downgrade(server.shield.store()),
        timeout,
        is_among_writes: call.atomic_run().writers > own_writes,
        is_slow: false,
    };
    let run = server.scripts.running.begin();
    let done = engine.run(call, script, [keys, arguments], flags, timer);
    let done = done.map_err(|failure| engine.describe(failure, server, script.sha, timeout));
    drop(run);
    ENGINE.set(engine.tidy().then_some(engine));
    done
}

impl Engine {
    fn new(server: &Server) -> mlua::Result<Box<Self>> {
        let (sandbox, pending) = Sandbox::new(host::install)?;
        let heap = Heap {
            charge: server.budget().charge(Purpose::Pending, 0),
            of_all_threads: Arc::clone(&server.scripts.heaps),
        };
        let fields = Fields::new(sandbox.lua())?;
        let collect_at = sandbox.lua().used_memory() + MOST_GARBAGE;
        let loaded = HashMap::new();
        let replies = Output::default();
        Ok(Box::new(Self { sandbox, pending, fields, loaded, replies, heap, collect_at }))
    }

    fn run(
        &mut self,
        call: &mut Call,
        script: &Script,
        inputs: [&[&[u8]]; 2],
        flags: ScriptFlags,
        timer: Timer,
    ) -> Result<(), Failure> {
        let Self { sandbox, pending, fields, loaded, replies, heap, .. } = self;
        let lua = sandbox.lua();
        let meter = sandbox.meter();
        let failure = |error| sandbox.failure(&error);
        sandbox.begin(allowance(call.server.budget()), Box::new(timer)).map_err(failure)?;
        let function = match loaded.entry(script.sha) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(sandbox.load(&script.bytecode).map_err(failure)?),
        };
        let reserve = call.atomic_run().overdraft / 2;
        let mut host =
            Host { call, replies, pending, heap, lua, meter, flags, reserve, protocol: Protocol::Resp2 };
        let result = host.enter(|host| sandbox.call(function, inputs, host))?;
        let protocol = host.protocol;
        Writer::new(call.out, lua, fields, meter, protocol).write(&result, 0).map_err(failure)?;
        if let Some(Ok(error @ Value::String(_))) = result.as_table().map(|table| table.raw_get(&fields.err))
        {
            call.server.diagnostics.tally.count_failure(Some(&call.command.spec), &shown(&error));
        }
        Ok(())
    }

    #[cold]
    fn describe(&self, failure: Failure, server: &Server, sha: Sha, timeout: Duration) -> Fail {
        let running = &server.scripts.running;
        let stopped = |why: String| {
            let writes = if running.has_written() { "its earlier writes stay" } else { "it wrote nothing" };
            format!("ERR Script stopped: {why}; {writes}.")
        };
        let (text, place) = match failure {
            _ if running.was_killed() => (KILLED.into(), None),
            Failure::Stopped => (stopped(format!("it ran past 'script-timeout' ({timeout:?})")), None),
            Failure::OutOfMemory => {
                let bytes = self.sandbox.meter().allowance();
                (stopped(format!("it needs more than {bytes} bytes of memory")), None)
            }
            Failure::Other(why) => (format!("ERR {why}"), None),
            Failure::Raised(Value::Table(table), place) => match table.raw_get(&self.fields.err) {
                Ok(text @ Value::String(_)) => (shown(&text), place),
                _ => ("ERR unknown error".into(), place),
            },
            Failure::Raised(value, place) => (format!("ERR {}", shown(&value)), place),
        };
        Fail::new(match place {
            Some(place) => format!("{text} script: {sha}, on {place}."),
            None => format!("{text} script: {sha}"),
        })
    }

    /// Settles the heap's account after a run. Says whether the state is worth keeping.
    fn tidy(&mut self) -> bool {
        let lua = self.sandbox.lua();
        if lua.used_memory() > self.collect_at {
            if self.sandbox.collect().is_err() || lua.used_memory() > LARGEST_KEPT {
                return false;
            }
            self.collect_at = lua.used_memory() + MOST_GARBAGE;
        }
        self.heap.measure(lua);
        true
    }
}

/// A raised value as text, cut to a length that suits an error.
fn shown(value: &Value) -> String {
    const LONGEST: usize = 64 << 10;
    match value {
        Value::String(text) => {
            let text = text.as_bytes();
            String::from_utf8_lossy(&text[..text.len().min(LONGEST)]).into()
        }
        other => other.to_string().unwrap_or_else(|_| other.type_name().into()),
    }
}

impl Heap {
    pub(super) fn measure(&mut self, lua: &Lua) {
        if lua.used_memory().abs_diff(self.charge.bytes()) >= CHARGE_STEP {
            self.set(lua.used_memory());
        }
    }

    fn set(&mut self, bytes: usize) {
        self.of_all_threads.fetch_add(bytes.wrapping_sub(self.charge.bytes()), Relaxed);
        self.charge.set(bytes);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.set(0);
    }
}
