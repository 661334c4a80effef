//! The commands of replication and of the append-only file, as a Redis with neither answers them.

use std::time::Duration;

use tidewall_persist::Contents;
use tidewall_resp::{Output, parse_integer};
use tidewall_spec::Routing::{Local, WaitForReplicas};
use tidewall_spec::{
    ADMIN, BLOCKS, Category, DANGEROUS, FAST, Flags, Keys, NO_MULTI, NO_SCRIPT, RW, WHILE_BUSY, WRITE,
};
use tidewall_store::Kind;

use super::sync;
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::{NotOffered, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::state::blocked::Awaited;
use crate::state::figures::{Figures, figures};
use crate::state::server::Server;

const MANAGES: Flags = ADMIN | NO_SCRIPT;
pub(super) const NO_REPLICAS: &str = "Tidewall has no replicas; take a snapshot with redis-cli --rdb";

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("wait", 3, BLOCKS, Plain(wait), WaitForReplicas, "Waits for replicas to have this client's writes, and counts those that do.").also_in(&[Category::Connection]),
    row("waitaof", 4, BLOCKS, Plain(waitaof), WaitForReplicas, "As WAIT, for append-only files.").also_in(&[Category::Connection]),
    row("role", 1, DANGEROUS | FAST | NO_SCRIPT, Plain(role), Local, "Says that the server is a master with no replicas.").also_in(&[Category::Admin]),
    row("replicaof", 3, MANAGES, Plain(replicaof), Local, "Takes NO ONE, and refuses to follow another server."),
    row("slaveof", 3, MANAGES, Plain(replicaof), Local, "The older name of REPLICAOF."),
    row("failover", -1, MANAGES, Plain(failover), Local, "Fails, as there is no replica to hand over to."),
    row("replconf", -1, MANAGES | WHILE_BUSY, Plain(replconf), Local, "Says what the connection wants of a later SYNC."),
    row("sync", 1, MANAGES | NO_MULTI, Plain(sync::sync), Local, "Sends a snapshot, and closes the connection."),
    row("psync", -3, MANAGES | NO_MULTI, NotOffered(NO_REPLICAS), Local, "Is not offered."),
    row("bgrewriteaof", 1, MANAGES, NotOffered("there is no append-only file; use BGSAVE"), Local, "Is not offered."),
    row("migrate", -6, WRITE | DANGEROUS, NotOffered("use DUMP and RESTORE"), Local, "Is not offered.").about(Keys::span(3, 3).needs(RW)).also_in(&[Category::Keyspace]),
];

/// In milliseconds; `None` is for ever.
fn timeout(call: &Call, position: usize) -> Result<Option<Duration>, Fail> {
    match parse_integer(call.args[position]) {
        None => Err(Fail::fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => Err(Fail::fixed("ERR timeout is negative")),
        Some(millis) if millis.checked_add(call.now as i64).is_none() => {
            Err(Fail::fixed("ERR timeout is out of range"))
        }
        Some(millis) => Ok((millis > 0).then(|| Duration::from_millis(millis as u64))),
    }
}

/// No replica ever comes, so a wait for one lasts until its timeout. It blocks on no key.
fn await_replicas(call: &mut Call, wanted: i64, timeout: Option<Duration>, reply: fn(&mut Output)) -> Done {
    if wanted > 0 {
        return call.block(0, Awaited::Collection(Kind::List), timeout, reply);
    }
    reply(call.out);
    Ok(())
}

fn wait(call: &mut Call) -> Done {
    let wanted = call.integer(1)?;
    let timeout = timeout(call, 2)?;
    await_replicas(call, wanted, timeout, |out| out.integer(0))
}

fn switch(argument: &[u8]) -> Result<bool, Fail> {
    match integer(argument)? {
        number @ 0..=1 => Ok(number == 1),
        _ => Err(Fail::fixed("ERR value is out of range, value must between 0 and 1")),
    }
}

fn waitaof(call: &mut Call) -> Done {
    let wants_local = switch(call.args[1])?;
    let wanted = parse_integer(call.args[2]).filter(|&count| count >= 0);
    let wanted = wanted.ok_or(Fail::fixed("ERR value is out of range, must be positive"))?;
    let timeout = timeout(call, 3)?;
    if wants_local {
        return Err(Fail::fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    await_replicas(call, wanted, timeout, |out| {
        out.array(2);
        out.integer(0);
        out.integer(0);
    })
}

fn role(call: &mut Call) -> Done {
    call.out.array(3);
    call.out.bulk("master");
    call.out.integer(0);
    call.out.array(0);
    Ok(())
}

fn replicaof(call: &mut Call) -> Done {
    if call.args[1].eq_ignore_ascii_case(b"no") && call.args[2].eq_ignore_ascii_case(b"one") {
        call.out.ok();
        return Ok(());
    }
    if parse_integer(call.args[2]).is_none_or(|port| u16::try_from(port).is_err()) {
        return Err(Fail::fixed("ERR Invalid master port"));
    }
    Err(Fail::not_offered("replication", "start from the other server's snapshot"))
}

fn failover(call: &mut Call) -> Done {
    let mut rest = &call.args[1..];
    if matches!(rest, [only] if only.eq_ignore_ascii_case(b"abort")) {
        return Err(Fail::fixed("ERR No failover in progress."));
    }
    let mut seen = Vec::new();
    while let [option, after @ ..] = rest {
        let option = word(option);
        rest = match (option.as_slice(), after) {
            _ if seen.contains(&option) => return Err(SYNTAX),
            (b"timeout", [millis, ..]) if integer(millis)? <= 0 => {
                return Err(Fail::fixed("ERR FAILOVER timeout must be greater than 0"));
            }
            (b"timeout", [_, after @ ..]) | (b"force", after) => after,
            (b"to", [_, port, after @ ..]) => integer(port).map(|_| after)?,
            _ => return Err(SYNTAX),
        };
        seen.push(option);
    }
    Err(Fail::fixed("ERR FAILOVER requires connected replicas."))
}

fn replconf(call: &mut Call) -> Done {
    let (pairs, []) = call.args[1..].as_chunks::<2>() else { return Err(SYNTAX) };
    for [option, value] in pairs {
        match word(option).as_slice() {
            b"listening-port" => {
                integer(value)?;
                call.connection.sync.has_port = true;
            }
            b"ip-address" | b"capa" => {}
            b"rdb-only" => call.connection.sync.wants_only_snapshot = switch(value)?,
            b"rdb-filter-only" => call.connection.sync.contents = filtered_contents(value)?,
            // A replica expects no reply to these. A transaction's array needs one for each command.
            b"ack" | b"getack" if !call.connection.is_atomic() => return Ok(()),
            b"ack" | b"getack" => {}
            _ => return Err(Fail::new(format!("ERR Unrecognized REPLCONF option: {}", quoted(option)))),
        }
    }
    call.out.ok();
    Ok(())
}

fn filtered_contents(names: &[u8]) -> Result<Contents, Fail> {
    let mut contents = Contents::Nothing;
    for name in names.split(u8::is_ascii_whitespace).filter(|name| !name.is_empty()) {
        if !name.eq_ignore_ascii_case(b"functions") {
            return Err(Fail::new(format!("ERR Unsupported rdb-filter-only option: {}", quoted(name))));
        }
        contents = Contents::Functions;
    }
    Ok(contents)
}

/// For INFO replication. The offset counts the bytes of a replication stream, and there has never been one.
pub(super) fn info(server: &Server) -> Figures {
    figures! {
        "role" => "master",
        "connected_slaves" => 0_u64,
        "master_failover_state" => "no-failover",
        "master_replid" => server.run_id.as_str(),
        "master_replid2" => "0".repeat(server.run_id.len()),
        "master_repl_offset" => 0_u64,
        "second_repl_offset" => "-1",
        "repl_backlog_active" => false,
        "repl_backlog_size" => 0_u64,
        "repl_backlog_first_byte_offset" => 0_u64,
        "repl_backlog_histlen" => 0_u64,
    }
}
