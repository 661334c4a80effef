//! The server's side of the `redis` library: running a script's commands.

use smallvec::SmallVec;
use tidewall_lua::mlua::Lua;
use tidewall_lua::{Meter, PLAIN, Scalar};
use tidewall_resp::{Output, Protocol, Spelling};
use tidewall_spec::{ADMIN, NO_SCRIPT, PARENT, PUBLISHES, WRITE};

use crate::commands::table;
use crate::exec::access;
use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::nested::Context;
use crate::state::scripts::api::{CHECK_ACCESS, ERROR, PENDING, Pending, STATUS, USE_RESP2, USE_RESP3};
use crate::state::scripts::{Heap, ScriptFlags, scalar};

/// What passing an argument takes outside the heap.
const BYTES_PER_ARGUMENT: usize = 128;

type Answer<'a> = (Scalar<'a>, u8);

pub(super) struct Host<'h, 'a, 's> {
    pub call: &'h mut Call<'a, 's>,
    /// Takes each command's reply.
    pub replies: &'h mut Output,
    /// The last error of a command. It is not counted again if the script ends with it.
    pub counted_error: &'h mut Vec<u8>,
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
            (_, None) => self.refuse(None, "ERR Unknown Redis command called from script"),
            (_, Some(command)) => match self.objection(command, args.len()) {
                Some(why) => self.refuse(Some(command), why),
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

    fn refuse(&mut self, command: Option<&Command>, why: &'static str) -> Answer<'static> {
        self.call.server.diagnostics.tally.count_refusal(command.map(|command| &command.spec), why);
        why.as_bytes().clone_into(self.counted_error);
        refusal(why)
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
            Some((b'-', Scalar::Text(text))) => {
                text.clone_into(self.counted_error);
                (Scalar::Text(text), ERROR)
            }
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
    table::resolve(args).filter(|command| !command.has(PARENT) || args.len() == 1)
}
