//! Lua: EVAL, FCALL and their kin, and the commands that manage scripts.

mod functions;
mod host;
mod run;

use tidewall_spec::Routing::{ByKeys, Local};
use tidewall_spec::{Flags, Keys, MAY_WRITE, NO_SCRIPT, NONE, PRELOADS, R, READ, RW, Routing, WHILE_BUSY};

use crate::exec::atomic::{Scope, atomically};
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::{Parent, Plain, Unlocked};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, UNKNOWN_SCRIPT};
use crate::state::scripts::{Kind, Sha};

const DECLARED: Keys = NONE.and_counted::<2>();
const RUNS: Flags = PRELOADS | NO_SCRIPT;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("eval", -3, RUNS | MAY_WRITE, Unlocked(DECLARED.needs(RW), eval), ByKeys, "Runs a Lua script."),
    row("eval_ro", -3, RUNS | READ, Unlocked(DECLARED.needs(R), eval), ByKeys, "Runs a Lua script that may not write."),
    row("evalsha", -3, RUNS | MAY_WRITE, Unlocked(DECLARED.needs(RW), evalsha), Routing::CachedScript, "Runs a cached script."),
    row("evalsha_ro", -3, RUNS | READ, Unlocked(DECLARED.needs(R), evalsha), Routing::CachedScript, "Runs a cached script that may not write."),
    row("fcall", -3, RUNS | MAY_WRITE, Unlocked(DECLARED.needs(RW), fcall), Routing::Function, "Calls a function of a library."),
    row("fcall_ro", -3, RUNS | READ, Unlocked(DECLARED.needs(R), fcall), Routing::Function, "Calls a function that does not write."),
    row("script", -2, 0, Parent(SCRIPT, None), Local, "Manages the cache of scripts."),
    row("function", -2, 0, Parent(functions::SUBCOMMANDS, None), Local, "Manages libraries of functions."),
];

#[rustfmt::skip]
const SCRIPT: &[Command] = &[
    row("script|load", 3, NO_SCRIPT, Plain(load), Routing::LoadScript, "Caches a script, and gives its SHA-1."),
    row("script|exists", -3, NO_SCRIPT, Plain(exists), Routing::FindScripts, "Says which scripts are cached."),
    row("script|flush", -2, NO_SCRIPT, Plain(flush), Routing::FlushScripts, "Empties the cache."),
    row("script|kill", 2, NO_SCRIPT | WHILE_BUSY, Plain(|call| kill(call, Kind::Script)), Local, "Stops the running script, unless it has written."),
    row("script|debug", 3, NO_SCRIPT, Plain(debug), Local, "Takes NO. There is no debugger."),
];

fn eval(call: &mut Call) -> Done {
    let keys = key_count(call, call.integer(2)?)?;
    let script = call.server.scripts.add(call.server, call.args[1]).map_err(Fail::new)?;
    with_inputs(call, keys, |call, inputs| run::script(call, &script, inputs))
}

fn evalsha(call: &mut Call) -> Done {
    let sha = Sha::parse(call.args[1]).ok_or(UNKNOWN_SCRIPT)?;
    let keys = key_count(call, call.integer(2)?)?;
    let script = call.server.scripts.get(&sha).ok_or(UNKNOWN_SCRIPT)?;
    with_inputs(call, keys, |call, inputs| run::script(call, &script, inputs))
}

fn fcall(call: &mut Call) -> Done {
    let count = call.integer(2).map_err(|_| Fail::fixed("ERR Bad number of keys provided"));
    match count.and_then(|count| key_count(call, count)) {
        Ok(keys) => with_inputs(call, keys, run::function),
        Err(_) if call.server.functions.library_of(call.args[1]).is_none() => Err(run::UNKNOWN_FUNCTION),
        Err(fail) => Err(fail),
    }
}

fn key_count(call: &Call, given: i64) -> Result<usize, Fail> {
    match usize::try_from(given) {
        Ok(count) if count <= call.args.len() - 3 => Ok(count),
        Ok(_) => Err(Fail::fixed("ERR Number of keys can't be greater than number of args")),
        Err(_) => Err(Fail::fixed("ERR Number of keys can't be negative")),
    }
}

/// Gives `run` the keys and the other arguments, once the keys are loaded and the store is owned.
fn with_inputs(call: &mut Call, keys: usize, run: impl FnOnce(&mut Call, [&[&[u8]]; 2]) -> Done) -> Done {
    let db = call.connection.db;
    let (keys, arguments) = call.args[3..].split_at(keys);
    atomically(call, Scope::Store, keys.iter().map(|&key| (db, key)), |call| run(call, [keys, arguments]))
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

fn kill(call: &mut Call, kind: Kind) -> Done {
    call.server.scripts.running.kill(kind).map_err(Fail::fixed)?;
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

fn debug(call: &mut Call) -> Done {
    match word(call.args[2]).as_slice() {
        b"no" => call.out.ok(),
        b"yes" | b"sync" => return Err(Fail::not_offered("the Lua debugger", "use redis.log")),
        _ => return Err(Fail::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}
