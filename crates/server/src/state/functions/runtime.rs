//! The one Lua state that all libraries live in. What a library keeps in its local variables lasts from call to
//! call, so each thread cannot have its own as it does for scripts. Threads take this one in turns.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tidewall_lua::mlua::{self, Function, Lua, LuaString, Table, Value};
use tidewall_lua::{Failure, Watchdog, compile, load_trusted, out_of_memory};
use tidewall_store::{Budget, Purpose, Store, heap_size};

use super::library::{BAD_NAME, Description, Library, split_header};
use crate::state::scripts::{Engine, FLAG_NAMES, SLOW, ScriptFlags, allowance};

/// Each takes one of the million handles that a state has.
const MOST_FUNCTIONS: usize = 100_000;
/// The records of a function or a library, and their places in the maps.
const BYTES_PER_RECORD: usize = 256;

pub(crate) struct Runtime {
    pub engine: Engine,
    /// By name, in lower case.
    pub callbacks: HashMap<Vec<u8>, Callback>,
    /// Shared with `register.lua`.
    loading: Table,
    /// The globals of a library that is loading.
    visible: Table,
}

// SAFETY: the state and its handles count references without atomics, and use no storage of the thread's between
// calls. Every handle that outlives a command is a field of this value, and all others are dropped while its mutex is
// held. So the state is only ever touched by one thread at a time.
#[allow(unsafe_code)]
unsafe impl Send for Runtime {}

pub(crate) struct Callback {
    pub function: Function,
    pub flags: ScriptFlags,
    pub library: Arc<Library>,
    /// Its place among the library's functions.
    pub index: usize,
}

/// A library that has run, and whose functions cannot be called yet.
pub(super) struct Staged {
    pub library: Arc<Library>,
    functions: Vec<Function>,
}

struct LoadTimer {
    store: Weak<Store>,
    limit: Duration,
}

impl Watchdog for LoadTimer {
    fn should_stop(&mut self, elapsed: Duration) -> bool {
        if elapsed >= SLOW
            && let Some(store) = std::mem::take(&mut self.store).upgrade()
        {
            store.announce_long_hold();
        }
        elapsed >= self.limit
    }
}

impl Runtime {
    pub(super) fn new(budget: &Arc<Budget>, total: &Arc<AtomicUsize>) -> Result<Self, String> {
        let (engine, (loading, visible)) = Engine::new(budget, total, install)?;
        Ok(Self { engine, callbacks: HashMap::new(), loading, visible })
    }

    /// The memory that a run may add. What the state holds past the limit counts against it, or a function that only
    /// reads could grow its library without end.
    pub(crate) fn allowance(&self, budget: &Budget) -> usize {
        let excess = budget.limit().map_or(0, |limit| budget.used().saturating_sub(limit));
        allowance(budget).saturating_sub(excess.min(self.engine.sandbox.lua().used_memory()))
    }

    /// Runs the libraries, which share the time and one run's memory. An error is a reply.
    pub(super) fn stage(
        &self,
        store: &Arc<Store>,
        codes: &[impl AsRef<[u8]>],
        time: Duration,
    ) -> Result<Vec<Staged>, String> {
        let sandbox = &self.engine.sandbox;
        let started = Instant::now();
        let mut ceiling = sandbox.lua().used_memory() + self.allowance(store.budget());
        let mut count = self.callbacks.len();
        let mut all = Vec::new();
        for code in codes.iter().map(AsRef::as_ref) {
            let limit = time.checked_sub(started.elapsed()).ok_or_else(|| self.explain(Failure::Stopped))?;
            let memory = ceiling.saturating_sub(sandbox.lua().used_memory());
            let (name, body) = split_header(code)?;
            let bytecode = compile(body, memory)
                .map_err(|why| format!("ERR Error compiling function: user_function:{why}"))?;
            let timer = LoadTimer { store: Arc::downgrade(store), limit };
            let failure = |error| self.explain(sandbox.failure(&error));
            sandbox.begin(memory, Box::new(timer)).map_err(failure)?;

            let entries = sandbox.lua().create_table().map_err(failure)?;
            self.loading.raw_set("functions", &entries).map_err(failure)?;
            let outcome = sandbox.run_library(&bytecode, &self.visible);
            self.loading.raw_set("functions", false).map_err(failure)?;
            outcome.map_err(|failure| self.explain(failure))?;

            count += entries.raw_len();
            if entries.raw_len() == 0 {
                return Err("ERR No functions registered".into());
            }
            if count > MOST_FUNCTIONS {
                return Err(format!("ERR There would be more than {MOST_FUNCTIONS} functions"));
            }
            let staged = self.gather(store.budget(), name, code, &entries).map_err(failure)?;
            ceiling = ceiling.saturating_sub(staged.library.memory());
            all.push(staged);
        }
        Ok(all)
    }

    /// Copies what a library registered out of the heap, where one long text may serve many functions.
    fn gather(
        &self,
        budget: &Arc<Budget>,
        name: String,
        code: &[u8],
        entries: &Table,
    ) -> mlua::Result<Staged> {
        let sandbox = &self.engine.sandbox;
        let mut bytes = BYTES_PER_RECORD + 2 * name.len() + heap_size(code.len());
        let mut descriptions = Vec::new();
        let mut functions = Vec::new();
        for entry in entries.sequence_values::<Table>() {
            let entry = entry?;
            let name: LuaString = entry.raw_get("function_name")?;
            let text: Option<LuaString> = entry.raw_get("description")?;
            let given: Table = entry.raw_get("flags")?;
            bytes += BYTES_PER_RECORD + 2 * name.as_bytes().len();
            bytes += text.as_ref().map_or(0, |text| text.as_bytes().len());
            if bytes > sandbox.meter().room(sandbox.lua()) {
                return Err(out_of_memory());
            }
            let is_given = |flag: &&str| matches!(given.raw_get(*flag), Ok(Value::Boolean(true)));
            descriptions.push(Description {
                name: name.to_string_lossy(),
                text: text.map(|text| text.as_bytes().to_vec()),
                flags: FLAG_NAMES.into_iter().filter(is_given).collect(),
            });
            functions.push(entry.raw_get("callback")?);
        }
        let charge = budget.charge(Purpose::Pending, bytes);
        let library = Library { name, code: code.into(), functions: descriptions, charge };
        Ok(Staged { library: Arc::new(library), functions })
    }

    fn explain(&self, failure: Failure) -> String {
        let why = match failure {
            Failure::Raised(value, _) => self.engine.error_of(&value),
            Failure::Stopped => "ERR FUNCTION LOAD timeout".into(),
            Failure::OutOfMemory => {
                format!("ERR it needs more than {} bytes of memory", self.engine.sandbox.meter().allowance())
            }
            Failure::Other(why) => format!("ERR {why}"),
        };
        format!("ERR Error registering functions: {why}")
    }

    pub(super) fn link(&mut self, Staged { library, functions }: Staged) {
        for (index, (function, description)) in functions.into_iter().zip(&library.functions).enumerate() {
            let flags = ScriptFlags::of(&description.flags);
            let callback = Callback { function, flags, library: Arc::clone(&library), index };
            self.callbacks.insert(description.name.as_bytes().to_ascii_lowercase(), callback);
        }
    }

    pub(super) fn unlink(&mut self, library: &Library) {
        for description in &library.functions {
            self.callbacks.remove(&description.name.as_bytes().to_ascii_lowercase());
        }
    }
}

fn install(lua: &Lua) -> mlua::Result<(Table, Table)> {
    let loading = lua.create_table_from([("bad_name", BAD_NAME)])?;
    let api: Table = load_trusted(lua, include_str!("register.lua"))?.call((&loading, FLAG_NAMES))?;
    api.set_readonly(true);
    Ok((loading, lua.create_table_from([("redis", &api), ("server", &api)])?))
}
