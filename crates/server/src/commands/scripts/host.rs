//! The server's side of the `redis` library: running a script's commands.

use std::cell::Cell;
use std::rc::Rc;

use smallvec::SmallVec;
use tidewall_lua::mlua::{self, Lua, LuaString};
use tidewall_lua::{Meter, PLAIN, Scalar, host_functions, load_trusted, out_of_memory};
use tidewall_resp::{Output, Protocol, Spelling};
use tidewall_spec::{ADMIN, NO_SCRIPT, PUBLISHES, WRITE};

use super::engine::Heap;
use super::from_reply::{Reader, scalar};
use super::to_reply::Fields;
use crate::commands::table;
use crate::exec::access;
use crate::exec::call::Call;
use crate::exec::command::{Command, Handler};
use crate::exec::nested::Context;
use crate::state::scripts::{ScriptFlags, Sha};
use crate::state::version::REDIS_VERSION;

/// What `redis.lua` asks for.
const CALL: u8 = 0;
const CHECK_ACCESS: u8 = 1;
const USE_RESP2: u8 = 2;
const USE_RESP3: u8 = 3;

/// How `redis.lua` is to take an answer that is not plain.
const STATUS: u8 = 1;
const ERROR: u8 = 2;
const PENDING: u8 = 3;

/// What passing an argument takes outside the heap.
const BYTES_PER_ARGUMENT: usize = 128;

type Answer<'a> = (Scalar<'a>, u8);

/// A reply that is no scalar, and that Lua is about to ask for. There is none if it, or its request, did not fit in memory.
pub(super) type Pending = Rc<Cell<Option<Output>>>;

/// Adds the library.
pub(super) fn install(lua: &Lua, meter: &Rc<Meter>) -> mlua::Result<Pending> {
    let pending = Pending::default();
    let fields = Fields::new(lua)?;
    let meter = Rc::clone(meter);
    let taken = Rc::clone(&pending);
    let take_reply = lua.create_function(move |lua, ()| {
        // A reply that refers to long values is copied only if it can fit.
        let fits = |reply: &Output| reply.contiguous().is_some() || reply.len() <= meter.room(lua) / 2;
        let reply = taken.take().filter(fits).ok_or_else(out_of_memory)?.take_bytes();
        Reader { lua, fields: &fields, meter: &meter, rest: &reply }.value()
    })?;
    let sha1hex = lua.create_function(|lua, text: LuaString| lua.create_string(Sha::of(&text.as_bytes())))?;
    let log = lua.create_function(|_, (level, text): (u8, LuaString)| {
        let text = text.to_string_lossy();
        match level {
            0 | 1 => tracing::debug!("script: {text:?}"),
            2 => tracing::info!("script: {text:?}"),
            _ => tracing::warn!("script: {text:?}"),
        }
        Ok(())
    })?;
    let library = load_trusted(lua, include_str!("redis.lua"))?;
    let codes = [CALL, CHECK_ACCESS, USE_RESP2, USE_RESP3, STATUS, ERROR];
    library.call::<()>((host_functions(lua)?, take_reply, REDIS_VERSION, sha1hex, log, codes))?;
    Ok(pending)
}

pub(super) struct Host<'h, 'a, 's> {
    pub call: &'h mut Call<'a, 's>,
    /// Takes each command's reply.
    pub replies: &'h mut Output,
    pub pending: &'h Pending,
    pub heap: &'h mut Heap,
    pub lua: &'h Lua,
    pub meter: &'h Meter,
    pub flags: ScriptFlags,
    /// Bytes that the heap may grow by besides, once the script has written and so must not be stopped.
    pub reserve: usize,
    /// The script's own choice, whatever its client speaks.
    pub protocol: Protocol,
}

enum Argument<'a> {
    Text(&'a [u8]),
    Number(Spelling),
}

impl<'a> Argument<'a> {
    fn of(value: &Scalar<'a>) -> Option<Self> {
        match *value {
            Scalar::Text(text) => Some(Self::Text(text)),
            // Adding zero turns -0 into 0.
            Scalar::Number(number) => Some(Self::Number(Spelling::of(number + 0.0))),
            Scalar::Nil | Scalar::Boolean(_) => None,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Number(spelling) => spelling.as_ref(),
        }
    }
}

impl tidewall_lua::Host for Host<'_, '_, '_> {
    fn serve(&mut self, request: u8, values: &[Scalar]) -> Answer<'_> {
        if let USE_RESP2 | USE_RESP3 = request {
            self.protocol = if request == USE_RESP2 { Protocol::Resp2 } else { Protocol::Resp3 };
            return (Scalar::Nil, PLAIN);
        }
        // One string may be passed many times, and a command may copy all of its arguments.
        let size =
            |value: &Scalar| BYTES_PER_ARGUMENT + if let Scalar::Text(text) = value { text.len() } else { 0 };
        if values.iter().map(size).sum::<usize>() > self.meter.ceiling() {
            self.pending.set(None);
            return (Scalar::Nil, PENDING);
        }
        let mut arguments = SmallVec::<[_; 8]>::new();
        for value in values {
            let Some(argument) = Argument::of(value) else {
                return refusal("ERR Lua redis lib command arguments must be strings or integers");
            };
            arguments.push(argument);
        }
        let mut args = SmallVec::<[&[u8]; 8]>::new();
        for argument in &arguments {
            args.push(argument.bytes());
        }
        if args.is_empty() {
            return refusal("ERR Please specify at least one argument for this redis lib call");
        }
        match (request, resolve(&args)) {
            (CHECK_ACCESS, None) => refusal("ERR Invalid command passed to redis.acl_check_cmd()"),
            (CHECK_ACCESS, Some(command)) if !command.accepts(args.len()) => {
                refusal("ERR Wrong number of args for redis.acl_check_cmd()")
            }
            (CHECK_ACCESS, Some(command)) => (Scalar::Boolean(self.may_run(command, &args)), PLAIN),
            (_, None) => refusal("ERR Unknown Redis command called from script"),
            (_, Some(command)) => match self.objection(command, args.len()) {
                Some(why) => refusal(why),
                None => self.run(command, &args),
            },
        }
    }
}

impl Host<'_, '_, '_> {
    /// Lends the connection to the script. A SELECT does not outlast it.
    pub(super) fn enter<T>(&mut self, script: impl FnOnce(&mut Self) -> T) -> T {
        let db = self.call.connection.db;
        let space = self.call.connection.space;
        self.call.connection.script = Some(self.flags);
        let result = script(self);
        self.forget_reply();
        self.pending.set(None);
        let connection = &mut *self.call.connection;
        connection.script = None;
        if (connection.db, connection.space) != (db, space) {
            connection.db = db;
            connection.space = space;
            connection.client.profile.lock().db = db;
        }
        result
    }

    fn objection(&self, command: &Command, arguments: usize) -> Option<&'static str> {
        if !command.accepts(arguments) {
            Some("ERR Wrong number of args calling Redis command from script")
        } else if command.has(NO_SCRIPT | ADMIN) {
            Some("ERR This Redis command is not allowed from script")
        } else if self.flags.is_read_only && (command.has(WRITE) || command.has(PUBLISHES)) {
            Some("ERR Write commands are not allowed from read-only scripts.")
        } else {
            None
        }
    }

    fn may_run(&mut self, command: &'static Command, args: &[&[u8]]) -> bool {
        Context { out: self.replies, ..self.call.context() }.call(command, args, access::check).is_ok()
    }

    fn run(&mut self, command: &'static Command, args: &[&[u8]]) -> Answer<'_> {
        self.heap.measure(self.lua);
        self.forget_reply();
        let clients_protocol = std::mem::replace(&mut self.call.connection.protocol, self.protocol);
        self.replies.protocol = self.protocol;
        Context { out: self.replies, ..self.call.context() }.run(command, args);
        self.call.connection.protocol = clients_protocol;
        if self.reserve > 0 && self.call.server.scripts.running.has_written() {
            self.meter.extend(self.lua, std::mem::take(&mut self.reserve));
        }
        if self.replies.contiguous().and_then(scalar).is_none() {
            self.pending.set(Some(std::mem::take(self.replies)));
        }
        match self.replies.contiguous().and_then(scalar) {
            Some((b'+', text)) => (text, STATUS),
            Some((b'-', text)) => (text, ERROR),
            Some((_, value)) => (value, PLAIN),
            None => (Scalar::Nil, PENDING),
        }
    }

    fn forget_reply(&mut self) {
        self.replies.drain(self.replies.contiguous().map_or(0, <[u8]>::len), drop);
    }
}

fn refusal(why: &'static str) -> Answer<'static> {
    (Scalar::Text(why.as_bytes()), ERROR)
}

/// As [`table::resolve`], but an unknown subcommand is an unknown command.
fn resolve(args: &[&[u8]]) -> Option<&'static Command> {
    table::resolve(args).filter(|command| {
        !matches!(command.handler, Handler::Parent(..))
            || args.get(1).is_none_or(|sub| sub.eq_ignore_ascii_case(b"help"))
    })
}
