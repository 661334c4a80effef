//! Who may run what: each connection's user, and the check before each command.

mod commands;
mod file;
mod log;
mod selector;
mod user;
mod users;
mod web;

use std::sync::Arc;

use tidewall_settings::Settings;
use tidewall_spec::BLOCKS;

pub(crate) use self::commands::COMMANDS;
use self::log::{Reason, Refusal};
use self::selector::Denial;
use self::user::{DEFAULT, User};
pub(crate) use self::users::Access;
use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::connection::Connection;
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::server::Server;

/// A connection's copy of its user.
#[derive(Clone)]
pub(crate) struct ClientAccess {
    user: Arc<User>,
    /// The version of the users at which the copy was taken. They start from 1.
    version: u64,
    /// The same if the user may do anything, and otherwise 0.
    unrestricted_at: u64,
}

impl ClientAccess {
    pub(crate) fn new(server: &Server) -> Self {
        Self::of(server.access.default_user())
    }

    fn of(user: Arc<User>) -> Self {
        Self { user, version: 0, unrestricted_at: 0 }
    }

    /// Says whether the user still exists.
    fn refresh(&mut self, access: &Access) -> bool {
        let version = access.version();
        if version != self.version {
            let current = access.user(self.user.name.as_bytes());
            let Some(user) = current.filter(|user| user.id == self.user.id) else { return false };
            *self = Self { unrestricted_at: if user.is_unrestricted() { version } else { 0 }, version, user };
        }
        true
    }
}

impl Server {
    /// Gives the position of each of the settings' users that is not valid, with its fault.
    pub fn check_users(settings: &Settings) -> Result<(), Vec<(usize, String)>> {
        file::define(&settings.users, settings.acl_all_channels).map(drop)
    }

    /// Makes an ACL file's users those of the settings, or gives each fault with its line.
    pub fn read_users(acl_file: &[u8], settings: &mut Settings) -> Result<(), Vec<(usize, String)>> {
        file::parse(acl_file, settings.acl_all_channels).map(|users| settings.users = users)
    }

    /// Whether these valid settings let a client in without a password.
    pub fn is_open_under(settings: &Settings) -> bool {
        !Access::new(settings).has_password()
    }
}

/// Runs before every command of an authenticated client, also those of transactions and scripts.
#[inline(always)]
pub(crate) fn check(call: &mut Call) -> Done {
    if is_unrestricted(call.server, call.connection) { Ok(()) } else { check_rules(call) }
}

#[inline(always)]
pub(crate) fn is_unrestricted(server: &Server, connection: &Connection) -> bool {
    connection.access.unrestricted_at == server.access.version()
}

/// Whether a command that is yet to run would pass [`check`]. Nothing is logged.
pub(crate) fn allows(
    server: &Server,
    connection: &mut Connection,
    command: &Command,
    args: &[&[u8]],
) -> bool {
    is_unrestricted(server, connection)
        || connection.access.refresh(&server.access) && connection.access.user.judge(command, args).is_ok()
}

/// Keeps a command that may block in the shared Redis, so that it can be judged again when the rules change.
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
    user.judge(command, args).map_err(|denial| deny(call, denial))?;
    match command.unnamed_keys_option(args) {
        Some(option) if !user.may_read_beyond(command, args) => {
            Err(Fail::new(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.")))
        }
        _ => Ok(()),
    }
}

/// The shared Redis knows nothing of this node's users, so it would let a script do what its caller may not.
pub(crate) fn check_shared_script(call: &Call) -> Done {
    let access = &call.connection.access;
    if access.unrestricted_at != 0 || access.user.covers_scripts() {
        return Ok(());
    }
    Err(Fail::new(format!(
        "NOPERM User {} may not run scripts in the shared Redis, where its rules cannot be enforced; that takes \
         all keys, all channels and every command that a script can call",
        access.user.name
    )))
}

fn explain(denial: Denial, user: &User, command: &Command, args: &[&[u8]]) -> String {
    let action = match denial {
        Denial::Command => format!("run the '{}' command", command.name),
        Denial::Key(at) => format!("access the '{}' key", quoted(args[at])),
        Denial::Channel(at) => format!("access the '{}' channel", quoted(args[at])),
    };
    format!("User {} has no permissions to {action}", user.name)
}

#[cold]
fn deny(call: &Call, denial: Denial) -> Fail {
    let user = &call.connection.access.user;
    let (reason, object, text, text_in_exec) = match denial {
        Denial::Command => (
            Reason::Command,
            call.command.name.as_bytes(),
            explain(denial, user, call.command, call.args),
            "execute the command or subcommand",
        ),
        Denial::Key(at) => {
            (Reason::Key, call.args[at], "No permissions to access a key".into(), "touch the specified keys")
        }
        Denial::Channel(at) => (
            Reason::Channel,
            call.args[at],
            "No permissions to access a channel".into(),
            "access one of the channels used as arguments",
        ),
    };
    record(call, reason, object, user.name.as_bytes());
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
    let refusal = Refusal { reason, context, object: quoted(object).into(), user: quoted(user).into() };
    let client = call.describe_caller();
    let most = call.server.settings().acllog_max_len;
    call.server.access.log.lock().add(refusal, client, call.now, most);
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
        if user.name == DEFAULT { String::new() } else { user.name.clone() };
    call.connection.access = ClientAccess::of(user);
}
