//! Lua scripts: EVAL and its kin, and the commands that manage them.

mod engine;
mod from_reply;
mod host;
mod to_reply;

use tidewall_spec::Routing::{ByKeys, Local};
use tidewall_spec::{
    Category, Flags, Keys, MAY_WRITE, NO_SCRIPT, NONE, PRELOADS, R, READ, RW, Routing, WHILE_BUSY,
};

use crate::exec::atomic::{Scope, Writes, atomically};
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::{Parent, Plain, Unlocked};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::scripts::{Script, ScriptFlags, Sha};

const DECLARED: Keys = NONE.and_counted::<2>();
const RUNS: Flags = PRELOADS | NO_SCRIPT;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("eval", -3, RUNS | MAY_WRITE, Unlocked(DECLARED.needs(RW), eval), ByKeys, "Runs a Lua script."),
    row("eval_ro", -3, RUNS | READ, Unlocked(DECLARED.needs(R), eval), ByKeys, "Runs a Lua script that may not write."),
    row("evalsha", -3, RUNS | MAY_WRITE, Unlocked(DECLARED.needs(RW), evalsha), Routing::CachedScript, "Runs a cached script."),
    row("evalsha_ro", -3, RUNS | READ, Unlocked(DECLARED.needs(R), evalsha), Routing::CachedScript, "Runs a cached script that may not write."),
    row("script", -2, 0, Parent(SCRIPT, None), Local, "Manages the cache of scripts."),
    row("function", -2, 0, Parent(FUNCTION, None), Local, "Answers as a server without functions does."),
];

#[rustfmt::skip]
const SCRIPT: &[Command] = &[
    row("script|load", 3, NO_SCRIPT, Plain(load), Routing::LoadScript, "Caches a script, and gives its SHA-1."),
    row("script|exists", -3, NO_SCRIPT, Plain(exists), Routing::FindScripts, "Says which scripts are cached."),
    row("script|flush", -2, NO_SCRIPT, Plain(flush), Routing::FlushScripts, "Empties the cache."),
    row("script|kill", 2, NO_SCRIPT | WHILE_BUSY, Plain(kill), Local, "Stops the running script, unless it has written."),
];

#[rustfmt::skip]
const FUNCTION: &[Command] = &[
    row("function|list", -2, NO_SCRIPT, Plain(list_functions), Routing::Home, "Gives an empty list."),
    row("function|flush", -2, NO_SCRIPT, Plain(flush_functions), Routing::EveryPrimary, "Does nothing.").also_in(&[Category::Write]),
];

const UNKNOWN_SCRIPT: Fail = Fail::fixed("NOSCRIPT No matching script. Please use EVAL.");

fn eval(call: &mut Call) -> Done {
    let keys = key_count(call)?;
    let script = call.server.scripts.add(call.server, call.args[1]).map_err(Fail::new)?;
    run(call, &script, keys)
}

fn evalsha(call: &mut Call) -> Done {
    let sha = Sha::parse(call.args[1]).ok_or(UNKNOWN_SCRIPT)?;
    let keys = key_count(call)?;
    let script = call.server.scripts.get(&sha).ok_or(UNKNOWN_SCRIPT)?;
    run(call, &script, keys)
}

fn key_count(call: &Call) -> Result<usize, Fail> {
    match usize::try_from(call.integer(2)?) {
        Ok(count) if count <= call.args.len() - 3 => Ok(count),
        Ok(_) => Err(Fail::fixed("ERR Number of keys can't be greater than number of args")),
        Err(_) => Err(Fail::fixed("ERR Number of keys can't be negative")),
    }
}

fn run(call: &mut Call, script: &Script, keys: usize) -> Done {
    let db = call.connection.db;
    let (keys, arguments) = call.args[3..].split_at(keys);
    atomically(call, Scope::Store, keys.iter().map(|&key| (db, key)), |call| {
        let flags = admit(call, script)?;
        // A script's reply is bounded as it is written, since it could not be run again for a longer one.
        call.out.begin_reply(usize::MAX);
        engine::run(call, script, keys, arguments, flags)
    })
}

/// Checks the script's flags against the command and the memory, and gives those that it runs under.
fn admit(call: &mut Call, script: &Script) -> Result<ScriptFlags, Fail> {
    let Some(flags) = script.shebang else {
        return Ok(ScriptFlags { is_read_only: call.command.has(READ), allows_oom: false });
    };
    if flags.is_read_only {
        return Ok(flags);
    }
    if call.command.has(READ) {
        return Err(Fail::fixed("ERR Can not execute a script with write flag using *_ro command."));
    }
    if !flags.allows_oom {
        call.admit(Writes::Grow)?;
    }
    Ok(flags)
}

fn load(call: &mut Call) -> Done {
    call.out.bulk(call.server.scripts.add(call.server, call.args[2]).map_err(Fail::new)?.sha);
    Ok(())
}

fn exists(call: &mut Call) -> Done {
    call.out.array(call.args.len() - 2);
    for name in &call.args[2..] {
        call.out.integer(u8::from(Sha::parse(name).and_then(|sha| call.server.scripts.get(&sha)).is_some()));
    }
    Ok(())
}

fn flush(call: &mut Call) -> Done {
    check_flush_mode(call, "ERR SCRIPT FLUSH only support SYNC|ASYNC option")?;
    call.server.scripts.clear();
    call.out.ok();
    Ok(())
}

fn kill(call: &mut Call) -> Done {
    call.server.scripts.running.kill().map_err(Fail::fixed)?;
    call.out.ok();
    Ok(())
}

fn list_functions(call: &mut Call) -> Done {
    let mut options = call.args[2..].iter();
    while let Some(option) = options.next() {
        match &*word(option) {
            b"withcode" => {}
            b"libraryname" => {
                _ = options.next().ok_or(Fail::fixed("ERR library name argument was not given"))?
            }
            _ => return Err(Fail::new(format!("ERR Unknown argument {}", quoted(option)))),
        }
    }
    call.out.array(0);
    Ok(())
}

fn flush_functions(call: &mut Call) -> Done {
    check_flush_mode(call, "ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
    call.out.ok();
    Ok(())
}

fn check_flush_mode(call: &Call, refusal: &'static str) -> Done {
    match call.args[2..] {
        [] => Ok(()),
        [mode] if matches!(&*word(mode), b"sync" | b"async") => Ok(()),
        _ => Err(Fail::fixed(refusal)),
    }
}
