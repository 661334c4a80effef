//! Greeting, authenticating and leaving.

use std::time::SystemTime;

use tidewall_resp::{Protocol, parse_integer};
use tidewall_spec::Routing::Local;
use tidewall_spec::{
    Args, BARRIER, FAST, Flags, NO_AUTH, NO_SCRIPT, Routing, SELECTS, UNQUEUED, WHILE_BUSY, WHILE_SUBSCRIBED,
};

use super::client::plain_name;
use super::keys::database;
use super::module::reply_with_modules;
use super::{pubsub, tracking};
use crate::exec::access;
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::exec::hooks::replies::ReplyMode;
use crate::exec::transaction::Transaction;
use crate::state::version::{REDIS_VERSION, TIDEWALL_VERSION};

const HANDSHAKE: Flags = FAST | NO_AUTH | NO_SCRIPT | WHILE_BUSY;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("ping", -1, FAST | WHILE_SUBSCRIBED, Plain(ping), Local, "Answers PONG, or its argument."),
    row("echo", 2, FAST, Plain(echo), Local, "Answers with its argument."),
    row("hello", -1, HANDSHAKE | BARRIER, Plain(hello), Local, "Chooses the protocol, and describes the server.").secrets(follows_auth),
    row("auth", -2, HANDSHAKE | BARRIER, Plain(auth), Local, "Authenticates the connection.").secrets(|_, position| position > 0),
    row("select", 2, FAST | BARRIER | SELECTS, Plain(select), Routing::Select, "Chooses the database."),
    row("reset", 1, HANDSHAKE | UNQUEUED | BARRIER | WHILE_SUBSCRIBED, Plain(reset), Routing::Reset, "Makes the connection as new."),
    row("quit", -1, HANDSHAKE | UNQUEUED | WHILE_SUBSCRIBED, Plain(quit), Local, "Closes the connection."),
];

/// Redis groups it with the others, but gives it no ACL category of theirs.
pub(super) const TIME: &[Command] = &[row("time", 1, FAST, Plain(time), Local, "Gives the server's time.")];

/// Whether the argument is the name or the password after HELLO's AUTH.
fn follows_auth(args: Args, position: usize) -> bool {
    let options = args[..position].iter().skip(1);
    options.rev().take(2).any(|option| option.eq_ignore_ascii_case(b"auth"))
}

fn ping(call: &mut Call) -> Done {
    match call.args[1..] {
        // It has to look like a message.
        [] | [_] if call.connection.is_in_subscriber_mode() => {
            call.out.array(2);
            call.out.bulk("pong");
            call.out.bulk(call.args.get(1).copied().unwrap_or_default());
        }
        [] => call.out.status("PONG"),
        [message] => call.out.bulk(message),
        _ => return Err(Fail::arity("ping")),
    }
    Ok(())
}

fn echo(call: &mut Call) -> Done {
    call.out.bulk(call.args[1]);
    Ok(())
}

fn auth(call: &mut Call) -> Done {
    match call.args[1..] {
        [_] if access::default_takes_any_password(call.server) => {
            return Err(Fail::fixed(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        [password] => access::log_in(call, b"default", password)?,
        [user, password] => access::log_in(call, user, password)?,
        _ => return Err(SYNTAX),
    }
    call.out.ok();
    Ok(())
}

fn set_protocol(call: &mut Call, protocol: Protocol) {
    call.connection.protocol = protocol;
    call.out.protocol = protocol;
    call.connection.client.profile.lock().protocol = protocol;
}

fn hello(call: &mut Call) -> Done {
    let protocol = match call.args.get(1).map(|version| parse_integer(version)) {
        None => call.connection.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Fail::fixed("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Fail::fixed("ERR Protocol version is not an integer or out of range")),
    };
    let mut options = call.args.get(2..).unwrap_or_default();
    let mut login = None;
    let mut name = None;
    while let [option, rest @ ..] = options {
        match (word(option).as_slice(), rest) {
            (b"auth", [user, password, rest @ ..]) => {
                login = Some((user, password));
                options = rest;
            }
            (b"setname", [given, rest @ ..]) => {
                name = Some(plain_name(given, "Client names")?);
                options = rest;
            }
            _ => return Err(Fail::new(format!("ERR Syntax error in HELLO option '{}'", quoted(option)))),
        }
    }
    if let Some((user, password)) = login {
        access::log_in(call, user, password)?;
    }
    if !call.connection.authenticated && call.server.has_password() {
        return Err(Fail::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
             AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol \
             version at the same time",
        ));
    }
    if let Some(name) = name {
        call.connection.client.profile.lock().name = name;
    }
    set_protocol(call, protocol);
    let out = &mut *call.out;
    out.map(8);
    for text in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        out.bulk(text);
    }
    out.integer(protocol as u8);
    out.bulk("id");
    out.integer(call.connection.client.id);
    for text in ["mode", "standalone", "role", "master", "modules"] {
        out.bulk(text);
    }
    reply_with_modules(out);
    for text in ["tidewall_version", TIDEWALL_VERSION] {
        out.bulk(text);
    }
    Ok(())
}

fn use_database(call: &mut Call, number: i64) -> Done {
    let database = database(call, number)?;
    call.connection.db = database.number;
    call.connection.space = database.space;
    call.connection.client.profile.lock().db = call.connection.db;
    Ok(())
}

fn select(call: &mut Call) -> Done {
    use_database(call, call.integer(1)?)?;
    call.out.ok();
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    Transaction::take(call);
    tracking::stop(call);
    pubsub::leave_all(call);
    call.connection.reply_mode = ReplyMode::On;
    call.connection.monitoring = None;
    call.connection.client.profile.lock().is_monitor = false;
    use_database(call, 0)?;
    set_protocol(call, Protocol::Resp2);
    call.connection.client.profile.lock().name.clear();
    access::log_out(call);
    call.out.status("RESET");
    Ok(())
}

fn quit(call: &mut Call) -> Done {
    call.connection.closing = true;
    call.out.ok();
    Ok(())
}

fn time(call: &mut Call) -> Done {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    call.out.array(2);
    call.out.bulk(now.as_secs().to_string());
    call.out.bulk(now.subsec_micros().to_string());
    Ok(())
}
