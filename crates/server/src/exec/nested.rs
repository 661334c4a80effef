//! Calls whose arguments did not come from the connection's input: those of transactions, scripts and forwarding.

use smallvec::SmallVec;
use tidewall_resp::Output;
use tidewall_store::{Key, Locked};

use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::connection::Connection;
use crate::exec::execute::execute;
use crate::state::server::Server;

/// What a call needs besides its command and arguments.
pub(crate) struct Context<'a, 's> {
    pub server: &'s Server,
    pub connection: &'a mut Connection<'s>,
    pub out: &'a mut Output,
    pub held: Option<&'a mut Locked<'s>>,
    pub now: u64,
}

impl<'s> Call<'_, 's> {
    /// For a call on behalf of this one, whose reply goes to the same output.
    pub(crate) fn context(&mut self) -> Context<'_, 's> {
        let held = self.held.as_deref_mut();
        Context { server: self.server, connection: self.connection, out: self.out, held, now: self.now }
    }
}

impl<'s> Context<'_, 's> {
    /// Routes the command's keys, and gives the call to `act`.
    pub(crate) fn call<T>(
        self,
        command: &'static Command,
        args: &[&[u8]],
        act: impl FnOnce(&mut Call<'_, 's>) -> T,
    ) -> T {
        let Self { server, connection, out, held, now } = self;
        let route_table = server.shield.routes();
        let mut keys = SmallVec::<[Key; 4]>::new();
        let mut routes = SmallVec::<[_; 4]>::new();
        if command.accepts(args.len()) {
            for position in command.key_positions(args) {
                let (key, route) = connection.locate(server, &route_table, args[position]);
                keys.push(key);
                routes.push(route);
            }
        }
        act(&mut Call {
            command,
            args,
            keys: &keys,
            routes: &routes,
            route_table: &route_table,
            pins: &[],
            held,
            out,
            server,
            connection,
            now,
        })
    }

    /// Runs one command of a transaction or a script, with all of its checks, and writes its reply or error.
    pub(crate) fn run(self, command: &'static Command, args: &[&[u8]]) {
        self.call(command, args, |call| {
            let wait = execute(call);
            debug_assert!(wait.is_none(), "nothing waits in a transaction or a script");
            // A read that was refused as too large must not pass for the enclosing reply being so.
            call.out.begin_reply(usize::MAX);
        });
    }
}
