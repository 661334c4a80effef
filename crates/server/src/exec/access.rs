//! Who may run what: each connection's user, and the check before each command.

use std::sync::Arc;

use tidewall_acl::log::{Reason, Refusal};
use tidewall_acl::{DEFAULT_USER, Denial, User};
use tidewall_spec::{BLOCKS, Spec};

use crate::exec::call::Call;
use crate::exec::connection::Connection;
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::access::Access;
use crate::state::server::Server;

/// A connection's copy of its user.
#[derive(Clone)]
pub(crate) struct ClientAccess {
    user: Arc<User>,
    /// The version of the users from which the copy was taken. They start from 1.
    version: u64,
    /// The same if the user may do anything, and otherwise 0.
    unrestricted_version: u64,
}

impl ClientAccess {
    pub(crate) fn new(server: &Server) -> Self {
        Self::of(server.access.default_user())
    }

    fn of(user: Arc<User>) -> Self {
        Self { user, version: 0, unrestricted_version: 0 }
    }

    pub(crate) fn user(&self) -> &User {
        &self.user
    }

    /// Says whether the user still exists.
    fn refresh(&mut self, access: &Access) -> bool {
        let version = access.version();
        if version != self.version {
            let current = access.user(self.user.name.as_bytes());
            let Some(user) = current.filter(|user| user.id == self.user.id) else { return false };
            *self = Self {
                unrestricted_version: if user.is_unrestricted() { version } else { 0 },
                version,
                user,
            };
        }
        true
    }
}

/// Runs before every command of an authenticated client, also those of transactions and scripts.
#[inline]
pub(crate) fn check(call: &mut Call) -> Done {
    if is_unrestricted(call.server, call.connection) { Ok(()) } else { check_rules(call) }
}

#[inline(always)]
pub(crate) fn is_unrestricted(server: &Server, connection: &Connection) -> bool {
    connection.access.unrestricted_version == server.access.version()
}

/// Whether a command that is yet to run would pass [`check`]. Nothing is logged.
pub(crate) fn allows(server: &Server, connection: &mut Connection, command: &Spec, args: &[&[u8]]) -> bool {
    is_unrestricted(server, connection)
        || connection.access.refresh(&server.access) && connection.access.user.check(command, args).is_ok()
}

/// Keeps a command that may block in the shared Redis, so that it can be checked again when the rules change.
#[inline]
pub(crate) fn note_forwarded(call: &Call) {
    if call.command.has(BLOCKS) {
        let args = call.args.iter().map(|argument| argument.to_vec()).collect();
        call.connection.client.profile.lock().last_blocking = Some((&call.command.spec, args));
    }
}

#[inline(never)]
fn check_rules(call: &mut Call) -> Done {
    if !call.connection.access.refresh(&call.server.access) {
        call.connection.closing = true;
        return Err(Fail::fixed("NOPERM the user of this connection was deleted"));
    }
    let user = &call.connection.access.user;
    let command = call.command;
    let args = call.args;
    user.check(command, args).map_err(|denial| deny(call, denial))?;
    match command.unnamed_keys_option(args) {
        Some(option) if !user.may_read_any_key(command, args) => {
            Err(Fail::new(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.")))
        }
        _ => Ok(()),
    }
}

/// The shared Redis knows nothing of this node's users, so it would let a script do what its caller may not.
pub(crate) fn check_shared_script(call: &Call) -> Done {
    let access = &call.connection.access;
    if access.unrestricted_version != 0 || access.user.covers_scripts() {
        return Ok(());
    }
    Err(Fail::new(format!(
        "NOPERM User {} may not run scripts in the shared Redis, where its rules cannot be enforced; that takes \
         all keys, all channels and every command that a script can call",
        access.user.name
    )))
}

pub(crate) fn explain(denial: Denial, user: &User, command: &Spec, args: &[&[u8]]) -> String {
    let action = match denial {
        Denial::Command => format!("run the '{}' command", command.name),
        Denial::Key(position) => format!("access the '{}' key", quoted(args[position])),
        Denial::Channel(position) => format!("access the '{}' channel", quoted(args[position])),
    };
    format!("User {} has no permissions to {action}", user.name)
}

#[cold]
fn deny(call: &Call, denial: Denial) -> Fail {
    let user = &call.connection.access.user;
    let (reason, object) = match denial {
        Denial::Command => (Reason::Command, call.command.name.as_bytes()),
        Denial::Key(position) => (Reason::Key, call.args[position]),
        Denial::Channel(position) => (Reason::Channel, call.args[position]),
    };
    record(call, reason, object, user.name.as_bytes());
    let text = match denial {
        Denial::Command => explain(denial, user, call.command, call.args),
        Denial::Key(_) => "No permissions to access a key".into(),
        Denial::Channel(_) => "No permissions to access a channel".into(),
    };
    let text_in_exec = match denial {
        Denial::Command => "execute the command or subcommand",
        Denial::Key(_) => "touch the specified keys",
        Denial::Channel(_) => "access one of the channels used as arguments",
    };
    Fail::new(if call.connection.script.is_some() {
        format!("ERR ACL failure in script: {text}")
    } else if call.connection.is_atomic() {
        format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
             This command is no longer allowed for the following reason: no permission to {text_in_exec}"
        )
    } else {
        format!("NOPERM {text}")
    })
}

fn record(call: &Call, reason: Reason, object: &[u8], user: &[u8]) {
    let connection = &call.connection;
    let context = match connection.script.is_some() {
        true => "lua",
        false if connection.is_atomic() || connection.transaction.is_open() => "multi",
        false => "toplevel",
    };
    let refusal = Refusal::new(reason, context, object, user);
    let client =
        call.server.describe_client(&connection.client, Some(call.command), call.now).trim_end().into();
    let capacity = call.server.settings().acllog_max_len;
    call.server.access.log.lock().add(refusal, client, call.now, capacity);
}

/// Whether AUTH with a password alone would be meaningless.
pub(crate) fn default_takes_any_password(server: &Server) -> bool {
    server.access.default_user().takes_any_password()
}

pub(crate) fn log_in(call: &mut Call, name: &[u8], password: &[u8]) -> Done {
    let Some(user) = call.server.access.user(name).filter(|user| user.accepts(password)) else {
        record(call, Reason::Auth, b"AUTH", name);
        return Err(Fail::fixed("WRONGPASS invalid username-password pair or user is disabled."));
    };
    become_user(call, user);
    call.connection.authenticated = true;
    Ok(())
}

/// Makes the connection the default user's, as a new one is.
pub(crate) fn log_out(call: &mut Call) {
    become_user(call, call.server.access.default_user());
    call.connection.authenticated = !call.server.has_password();
}

fn become_user(call: &mut Call, user: Arc<User>) {
    call.connection.client.profile.lock().user =
        if user.name == DEFAULT_USER { String::new() } else { user.name.clone() };
    call.connection.access = ClientAccess::of(user);
}
