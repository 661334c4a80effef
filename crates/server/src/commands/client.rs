//! CLIENT: naming, listing and closing connections.

use std::sync::Arc;

use tidewall_resp::parse_integer;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, Flags, KEEPS_CACHING, NO_MULTI, NO_SCRIPT, Routing, WHILE_PAUSED};

use super::{flow, tracking};
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::state::clients::Client;

pub(super) const COMMANDS: &[Command] =
    &[row("client", -2, 0, Parent(SUBCOMMANDS, None), Local, "Manages connections.")];

const CLIENT: Flags = NO_SCRIPT | KEEPS_CACHING;

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("client|id", 2, CLIENT, Plain(id), Local, "Gives this connection's number."),
    row("client|getname", 2, CLIENT, Plain(getname), Local, "Gives this connection's name."),
    row("client|setname", 3, CLIENT, Plain(setname), Local, "Names this connection."),
    row("client|setinfo", 4, CLIENT, Plain(setinfo), Local, "Records the client's LIB-NAME or LIB-VER."),
    row("client|info", 2, CLIENT, Plain(info), Local, "Describes this connection."),
    row("client|list", -2, ADMIN | CLIENT, Plain(list), Local, "Describes all connections, or those of a TYPE, USER or ID."),
    row("client|kill", -3, ADMIN | CLIENT, Plain(kill), Local, "Closes connections by ID, ADDR, LADDR, TYPE, USER or MAXAGE."),
    row("client|unblock", -3, ADMIN | CLIENT, Plain(unblock), Routing::Unblock, "Ends a connection's wait, with a TIMEOUT or an ERROR."),
    row("client|pause", -3, ADMIN | CLIENT, Plain(flow::pause), Local, "Holds back ALL commands, or those that WRITE."),
    row("client|unpause", 2, ADMIN | CLIENT | WHILE_PAUSED, Plain(flow::unpause), Local, "Ends a pause."),
    row("client|reply", 3, CLIENT | NO_MULTI, Plain(flow::reply), Local, "Turns replies ON or OFF, or SKIPs the next."),
    row("client|no-evict", 3, ADMIN | CLIENT, Plain(accept_switch), Local, "Has no effect: any client may be closed for memory."),
    row("client|no-touch", 3, CLIENT, Plain(accept_switch), Local, "Has no effect: every read counts as a use."),
    row("client|tracking", -3, CLIENT, Plain(tracking::tracking), Routing::Tracking, "Turns invalidation messages ON or OFF."),
    row("client|caching", 3, CLIENT, Plain(tracking::caching), Local, "Says whether the next command's keys are tracked."),
    row("client|getredir", 2, CLIENT, Plain(tracking::getredir), Local, "Gives the connection to which invalidations go."),
    row("client|trackinginfo", 2, CLIENT, Plain(tracking::trackinginfo), Local, "Describes this connection's tracking."),
];

const LONGEST_NAME: usize = 1024;

/// Text that can stand as one field of a CLIENT LIST line.
pub(super) fn plain_name(text: &[u8], what: &str) -> Result<String, Fail> {
    if text.len() > LONGEST_NAME {
        return Err(Fail::new(format!("ERR {what} cannot be longer than {LONGEST_NAME} bytes.")));
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Fail::new(format!("ERR {what} cannot contain spaces, newlines or special characters.")));
    }
    Ok(String::from_utf8_lossy(text).into_owned())
}

fn id(call: &mut Call) -> Done {
    call.out.integer(call.connection.client.id);
    Ok(())
}

fn getname(call: &mut Call) -> Done {
    match call.connection.client.profile.lock().name.as_str() {
        "" => call.out.null(),
        name => call.out.bulk(name),
    }
    Ok(())
}

fn setname(call: &mut Call) -> Done {
    call.connection.client.profile.lock().name = plain_name(call.args[2], "Client names")?;
    call.out.ok();
    Ok(())
}

fn setinfo(call: &mut Call) -> Done {
    let mut profile = call.connection.client.profile.lock();
    let attribute = quoted(call.args[2]);
    let field = match word(call.args[2]).as_slice() {
        b"lib-name" => &mut profile.library,
        b"lib-ver" => &mut profile.library_version,
        _ => return Err(Fail::new(format!("ERR Unrecognized option '{attribute}'"))),
    };
    *field = plain_name(call.args[3], &attribute)?;
    call.out.ok();
    Ok(())
}

fn accept_switch(call: &mut Call) -> Done {
    if !matches!(word(call.args[2]).as_slice(), b"on" | b"off") {
        return Err(SYNTAX);
    }
    call.out.ok();
    Ok(())
}

fn unblock(call: &mut Call) -> Done {
    let error = match &call.args[3..] {
        [] => None,
        [reason] if reason.eq_ignore_ascii_case(b"timeout") => None,
        [reason] if reason.eq_ignore_ascii_case(b"error") => {
            Some("UNBLOCKED client unblocked via CLIENT UNBLOCK")
        }
        [_] => return Err(Fail::fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => return Err(SYNTAX),
    };
    let was_blocked = call.server.observed.blocked.unblock(call.integer(2)? as u64, error);
    call.out.integer(u8::from(was_blocked));
    Ok(())
}

fn describe(client: &Client, call: &Call) -> String {
    let running = (client.id == call.connection.client.id).then_some(&call.command.spec);
    call.server.describe_client(client, running, call.now)
}

fn info(call: &mut Call) -> Done {
    call.out.verbatim(&describe(&call.connection.client, call));
    Ok(())
}

fn keep_type(clients: &mut Vec<Arc<Client>>, kind: &[u8]) -> Done {
    match word(kind).as_slice() {
        b"normal" => clients.retain(|client| client.profile.lock().subscriptions == [0; 3]),
        b"pubsub" => clients.retain(|client| client.profile.lock().subscriptions != [0; 3]),
        b"master" | b"slave" | b"replica" => clients.clear(),
        _ => return Err(Fail::new(format!("ERR Unknown client type '{}'", quoted(kind)))),
    }
    Ok(())
}

fn keep_user(call: &Call, clients: &mut Vec<Arc<Client>>, name: &[u8]) -> Done {
    if !call.server.access.has_user(name) {
        return Err(Fail::new(format!("ERR No such user '{}'", quoted(name))));
    }
    clients.retain(|client| client.profile.lock().user_name().as_bytes() == name);
    Ok(())
}

fn list(call: &mut Call) -> Done {
    let mut clients = call.server.clients.list();
    match &call.args[2..] {
        [] => {}
        [option, kind] if option.eq_ignore_ascii_case(b"type") => keep_type(&mut clients, kind)?,
        [option, name] if option.eq_ignore_ascii_case(b"user") => keep_user(call, &mut clients, name)?,
        [option, ids @ ..] if option.eq_ignore_ascii_case(b"id") && !ids.is_empty() => {
            let ids: Option<Vec<i64>> = ids.iter().map(|id| parse_integer(id)).collect();
            let ids = ids.ok_or(Fail::fixed("ERR Invalid client ID"))?;
            clients.retain(|client| ids.contains(&(client.id as i64)));
        }
        _ => return Err(SYNTAX),
    }
    let lines: String = clients.iter().map(|client| describe(client, call)).collect();
    call.out.verbatim(&lines);
    Ok(())
}

fn kill(call: &mut Call) -> Done {
    let mut clients = call.server.clients.list();
    if let [address] = call.args[2..] {
        clients.retain(|client| client.addresses.peer.to_string().as_bytes() == address);
        if clients.is_empty() {
            return Err(Fail::fixed("ERR No such client"));
        }
        call.out.ok();
    } else {
        apply_filters(call, &mut clients)?;
        call.out.integer(clients.len());
    }
    for client in clients {
        match client.id == call.connection.client.id {
            true => call.connection.closing = true,
            false => client.close(),
        }
    }
    Ok(())
}

fn apply_filters(call: &Call, clients: &mut Vec<Arc<Client>>) -> Done {
    let mut skips_caller = true;
    for filter in call.args[2..].chunks(2) {
        let &[name, value] = filter else { return Err(SYNTAX) };
        match word(name).as_slice() {
            b"id" => {
                let id = parse_integer(value).filter(|&id| id > 0);
                let id = id.ok_or(Fail::fixed("ERR client-id should be greater than 0"))?;
                clients.retain(|client| client.id == id as u64);
            }
            b"addr" => clients.retain(|client| client.addresses.peer.to_string().as_bytes() == value),
            b"laddr" => clients.retain(|client| client.addresses.local.to_string().as_bytes() == value),
            b"type" => keep_type(clients, value)?,
            b"user" => keep_user(call, clients, value)?,
            b"maxage" => {
                let least = integer(value)?;
                clients.retain(|client| client.age_seconds(call.now) as i64 >= least);
            }
            b"skipme" if value.eq_ignore_ascii_case(b"yes") => skips_caller = true,
            b"skipme" if value.eq_ignore_ascii_case(b"no") => skips_caller = false,
            _ => return Err(SYNTAX),
        }
    }
    clients.retain(|client| !skips_caller || client.id != call.connection.client.id);
    Ok(())
}
