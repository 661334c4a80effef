//! Making a command such as BLPOP wait, and running it again for its client once a key has something.

use std::sync::Arc;
use std::time::Duration;

use tidewall_resp::{Output, Protocol, parse_double};
use tidewall_spec::READ;
use tidewall_store::Locked;

use crate::exec::access::{self, ClientAccess};
use crate::exec::atomic::AtomicRun;
use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::connection::Connection;
use crate::exec::execute::run;
use crate::exec::fail::{Done, Fail};
use crate::exec::hooks::Hooks;
use crate::exec::nested::Context;
use crate::exec::wait::Wait;
use crate::state::blocked::{Awaited, BlockedClient, BlockedCommand, Request};
use crate::state::clients::Client;
use crate::state::server::Server;

/// A blocking command's timeout, in seconds; `None` is for ever.
pub(crate) fn timeout(argument: &[u8]) -> Result<Option<Duration>, Fail> {
    match parse_double(argument) {
        None => Err(Fail::fixed("ERR timeout is not a float or out of range")),
        Some(..0.0) => Err(Fail::fixed("ERR timeout is negative")),
        Some(9e15..) => Err(Fail::fixed("ERR timeout is out of range")),
        Some(seconds) => Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds))),
    }
}

/// A command, with what it needs of its connection to run on another thread.
struct Saved {
    command: &'static Command,
    args: Vec<Vec<u8>>,
    client: Arc<Client>,
    access: ClientAccess,
    db: usize,
    protocol: Protocol,
}

impl Call<'_, '_> {
    /// Waits until one of the first `awaited_keys` has what is awaited, and then runs the command again.
    /// Call it under their locks, having found that none has. A transaction or a script times out at once.
    pub(crate) fn block(
        &mut self,
        awaited_keys: usize,
        awaited: Awaited,
        timeout: Option<Duration>,
        on_timeout: fn(&mut Output),
    ) -> Done {
        self.block_as(self.owned_args(), awaited_keys, awaited, timeout, on_timeout)
    }

    pub(crate) fn owned_args(&self) -> Vec<Vec<u8>> {
        self.args.iter().map(|argument| argument.to_vec()).collect()
    }

    /// As [`block`](Self::block), but it runs again with `args`, which name the same keys.
    pub(crate) fn block_as(
        &mut self,
        args: Vec<Vec<u8>>,
        awaited_keys: usize,
        awaited: Awaited,
        timeout: Option<Duration>,
        on_timeout: fn(&mut Output),
    ) -> Done {
        let connection = &*self.connection;
        if connection.is_atomic() {
            on_timeout(self.out);
            return Ok(());
        }
        let command = Saved {
            command: self.command,
            args,
            client: Arc::clone(&connection.client),
            access: connection.access.clone(),
            db: connection.db,
            protocol: connection.protocol,
        };
        let request = Request {
            client: Arc::clone(&connection.client),
            protocol: connection.protocol,
            db: connection.db,
            keys: self.keys.iter().map(|key| key.bytes().to_vec()).collect(),
            awaited_keys,
            awaited,
            timeout,
            on_timeout,
            command: Box::new(command),
        };
        // A key is held as an argument, in the request and in its queue.
        let bytes = self.args.iter().map(|argument| 3 * (argument.len() + 64)).sum();
        Err(Wait::Blocked(Box::new(BlockedClient::new(self.server, request, bytes))).into())
    }
}

impl BlockedCommand for Saved {
    fn run<'s>(&self, server: &'s Server, locked: &mut Locked<'s>, out: &mut Output) {
        let mut connection = Connection::new(server, Arc::clone(&self.client));
        connection.space = server.shield.store().database(self.db).expect("the client chose it");
        connection.db = self.db;
        connection.protocol = self.protocol;
        connection.access = self.access.clone();
        let args: Vec<&[u8]> = self.args.iter().map(Vec::as_slice).collect();
        let mark = out.begin_reply(if self.command.has(READ) { server.longest_reply() } else { usize::MAX });
        let now = locked.now();
        let context = Context { server, connection: &mut connection, out, held: Some(locked), now };
        let done = context.call(self.command, &args, |call| {
            // The rules may have changed during the wait.
            if let Err(fail) = access::check(call) {
                if let Fail::Error(text) = &fail {
                    server.diagnostics.tally.count_refusal(Some(&call.command.spec), text);
                }
                return Err(fail);
            }
            call.connection.atomic = Some(AtomicRun::default());
            run(call, Hooks::active(server, call.connection), mark)
        });
        if let Err(Fail::Error(text)) = done {
            out.rewind(mark);
            out.error(&text);
        }
    }
}
