//! One Lua state, which runs any number of scripts and keeps nothing of them but what its owner holds on to.

use std::rc::Rc;

use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Error, Function, Lua, LuaString, Table, Value, VmState};

use crate::bridge::{self, ErrorHandlers, Host, Inputs, PLAIN, Scalar};
use crate::dialect::{MOST_FUNCTIONS, TooMany};
use crate::meter::{Meter, NO_MEMORY, Watchdog};
use crate::native::{Library, Run};
use crate::{base, bit, dialect, json, msgpack, structs};

/// The compiler works outside the heap. It takes up to about this much, and these copies of the text.
const COMPILER_BYTES_PER_TOKEN: usize = 160;
const COMPILER_COPIES: usize = 6;
/// Compiling cannot be interrupted, so its input is bounded.
const MOST_TOKENS: usize = 500_000;
/// The optimizer hashes a constant at each use and follows each chain of jumps from every link, which is quadratic.
const LONGEST_OPTIMIZED: usize = 64 << 10;
/// Luau bounds the recursion of its parser and of calls through C, and this much stack holds either.
const STACK: usize = if cfg!(debug_assertions) { 16 << 20 } else { 3 << 19 };
/// Globals whose fields change between runs, or that replace functions which the compiler would inline.
const UNKNOWN_GLOBALS: [&str; 5] = ["KEYS", "ARGV", "pcall", "xpcall", "tostring"];

/// A compiled script, which any sandbox can load. Only [`compile`] makes one.
pub struct Bytecode(Box<[u8]>);

impl Bytecode {
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// Why a run gave no result.
#[derive(Debug)]
pub enum Failure {
    /// The script raised this value, at a place such as `@user_script:3`.
    Raised(Value, Option<String>),
    /// By its watchdog.
    Stopped,
    OutOfMemory,
    Other(String),
}

/// Compiles within about `memory` bytes. An error starts with its line, as in `3: why`.
pub fn compile(source: &[u8], memory: usize) -> Result<Bytecode, String> {
    let too_long = || format!("1: the script is too long to compile in {memory} bytes of memory");
    let left = memory.checked_sub(source.len() * COMPILER_COPIES).ok_or_else(too_long)?;
    let most_tokens = (left / COMPILER_BYTES_PER_TOKEN).min(MOST_TOKENS);
    let source = dialect::to_luau(source, most_tokens).map_err(|too_many| match too_many {
        TooMany::Tokens if most_tokens < MOST_TOKENS => too_long(),
        TooMany::Tokens => format!("1: the script has more than {MOST_TOKENS} tokens"),
        TooMany::Functions => format!("1: the script has more than {MOST_FUNCTIONS} functions"),
    })?;
    let level = u8::from(source.len() <= LONGEST_OPTIMIZED);
    let compiler = Compiler::new().set_mutable_globals(UNKNOWN_GLOBALS).set_optimization_level(level);
    match stacker::maybe_grow(4 * STACK, 4 * STACK, || compiler.compile(source)) {
        Ok(bytecode) => Ok(Bytecode(bytecode.into())),
        Err(Error::SyntaxError { message, .. }) => Err(message.trim_start_matches(':').into()),
        Err(other) => Err(format!("1: {other}")),
    }
}

pub(crate) fn load(lua: &Lua, bytecode: &Bytecode, name: &str) -> mlua::Result<Function> {
    lua.load(&*bytecode.0).set_mode(ChunkMode::Binary).set_name(name).into_function()
}

/// Loads a part of the sandbox itself. Its errors are reported at the line of the script that called it.
pub fn load_trusted(lua: &Lua, source: &str) -> mlua::Result<Function> {
    lua.load(source).set_name("=sandbox").into_function()
}

pub struct Sandbox {
    lua: Lua,
    run: Rc<Run>,
    globals: Table,
    handlers: ErrorHandlers,
    /// `KEYS` and `ARGV`.
    input_names: [LuaString; 2],
}

impl Sandbox {
    /// `extend` may add globals, before all of them become read-only.
    pub fn new<T>(extend: impl FnOnce(&Lua, &Rc<Meter>) -> mlua::Result<T>) -> mlua::Result<(Self, T)> {
        let lua = Lua::new();
        let run = Rc::new(Run::default());
        let library = |fill: fn(&Library) -> mlua::Result<()>| {
            let library = Library::new(&lua, &run)?;
            fill(&library).map(|()| library.table)
        };
        let (locate, report) = load_trusted(&lua, include_str!("prelude.lua"))?.call(library(base::fill)?)?;
        let globals = lua.globals();
        globals.raw_set("bit", library(bit::fill)?)?;
        globals.raw_set("cjson", library(json::fill)?)?;
        globals.raw_set("cmsgpack", library(msgpack::fill)?)?;
        globals.raw_set("struct", library(structs::fill)?)?;
        let extension = extend(&lua, &run.meter)?;
        freeze(&globals)?;
        lua.type_metatable::<LuaString>().iter().try_for_each(freeze)?;
        globals.set_safeenv(true);
        let interrupted = Rc::clone(&run);
        lua.set_interrupt(move |lua| {
            interrupted.meter.step()?;
            interrupted.meter.collect_if_due(lua).map(|()| VmState::Continue)
        });
        let input_names = [lua.create_string("KEYS")?, lua.create_string("ARGV")?];
        let handlers = ErrorHandlers { locate, report };
        Ok((Self { lua, run, globals, handlers, input_names }, extension))
    }

    pub fn lua(&self) -> &Lua {
        &self.lua
    }

    pub fn meter(&self) -> &Meter {
        &self.run.meter
    }

    /// Starts a run: the limits count from here, and cover all that is done with the state until the next.
    pub fn begin(&self, memory: usize, watchdog: Box<dyn Watchdog>) -> mlua::Result<()> {
        self.run.json.take();
        self.run.random.take();
        self.run.meter.start(&self.lua, memory, watchdog)
    }

    pub fn load(&self, bytecode: &Bytecode) -> mlua::Result<Function> {
        // Luau binds the globals that exist when a function is loaded, so the last run's inputs must be gone.
        self.clear_inputs()?;
        load(&self.lua, bytecode, "@user_script")
    }

    /// Runs a library's code with only the `visible` globals. The functions that it makes have all the usual ones
    /// afterwards.
    pub fn run_library(&self, bytecode: &Bytecode, visible: &Table) -> Result<(), Failure> {
        let failure = |error| self.failure(&error);
        let environment = self.lua.create_table().map_err(failure)?;
        let load = || {
            for name in dialect::HELPERS {
                environment.raw_set(name, self.globals.raw_get::<Value>(name)?)?;
            }
            environment.set_metatable(self.globals.metatable())?;
            copy_into_frozen(visible, &environment)?;
            let chunk = load(&self.lua, bytecode, "@user_function")?;
            chunk.set_environment(environment.clone()).map(|_| chunk)
        };
        self.call(&load().map_err(failure)?, Inputs::None, &mut NoHost)?;
        copy_into_frozen(&self.globals, &environment).map_err(failure)?;
        // Only now may the code use the globals that Luau bound when it was loaded, which are the usual ones.
        environment.set_safeenv(true);
        Ok(())
    }

    pub fn call(&self, script: &Function, inputs: Inputs, host: &mut dyn Host) -> Result<Value, Failure> {
        let outcome = stacker::maybe_grow(STACK, 2 * STACK, || {
            bridge::call(&self.lua, &self.handlers, script, inputs, host)
        });
        match outcome.map_err(|error| self.failure(&error))? {
            Ok(result) => Ok(result),
            Err(_) if self.run.meter.is_stopped() => Err(Failure::Stopped),
            Err((Value::String(text), _)) if text == NO_MEMORY => Err(Failure::OutOfMemory),
            Err((problem, place)) => Err(Failure::Raised(problem, place)),
        }
    }

    /// What an error from the state means for the run.
    pub fn failure(&self, error: &Error) -> Failure {
        match base::message(error) {
            _ if self.run.meter.is_stopped() => Failure::Stopped,
            text if text == NO_MEMORY => Failure::OutOfMemory,
            text => Failure::Other(text),
        }
    }

    /// Frees all that earlier runs left.
    pub fn collect(&self) -> mlua::Result<()> {
        self.clear_inputs()?;
        self.lua.gc_collect()
    }

    fn clear_inputs(&self) -> mlua::Result<()> {
        self.globals.set_readonly(false);
        let cleared = self.input_names.iter().try_for_each(|name| self.globals.raw_set(name, Value::Nil));
        self.globals.set_readonly(true);
        self.globals.set_safeenv(true);
        cleared
    }
}

/// A library that is loading can reach no host function.
struct NoHost;

impl Host for NoHost {
    fn serve(&mut self, _: u8, _: &[Scalar]) -> (Scalar<'_>, u8) {
        (Scalar::Nil, PLAIN)
    }
}

fn copy_into_frozen(from: &Table, to: &Table) -> mlua::Result<()> {
    to.set_readonly(false);
    let copied = from.for_each(|name: Value, value: Value| to.raw_set(name, value));
    to.set_readonly(true);
    copied
}

/// Makes a table read-only, with every table that can be reached from it.
fn freeze(table: &Table) -> mlua::Result<()> {
    if table.is_readonly() {
        return Ok(());
    }
    table.set_readonly(true);
    table.metatable().iter().try_for_each(freeze)?;
    table.for_each(|_: Value, value: Value| value.as_table().map_or(Ok(()), freeze))
}
