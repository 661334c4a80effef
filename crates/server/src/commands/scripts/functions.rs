//! FUNCTION: the commands that manage libraries of functions.

use tidewall_glob::Glob;
use tidewall_rdb::{Error, Payload, Writer};
use tidewall_resp::Output;
use tidewall_spec::Libraries::{Dump, List, Load, Remove, Restore, Stats};
use tidewall_spec::Routing::{Libraries, Local};
use tidewall_spec::{Flags, GROWS, NO_SCRIPT, WHILE_BUSY, WRITE};
use tidewall_store::OutOfMemory;

use super::{check_flush_mode, kill};
use crate::exec::atomic::{Scope, Writes, atomically};
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::functions::{LOAD_TIME, Library, Policy, RESTORE_TIME};
use crate::state::scripts::{Kind, allowance};

const CHANGES: Flags = WRITE | NO_SCRIPT;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    row("function|load", -3, CHANGES | GROWS, Plain(load), Libraries(Load), "Runs a library, and keeps the functions that it registers."),
    row("function|list", -2, NO_SCRIPT, Plain(list), Libraries(List), "Describes the libraries and their functions."),
    row("function|delete", 3, CHANGES, Plain(delete), Libraries(Remove), "Removes a library with its functions."),
    row("function|flush", -2, CHANGES, Plain(flush), Libraries(Remove), "Removes every library."),
    row("function|dump", 2, NO_SCRIPT, Plain(dump), Libraries(Dump), "Gives all libraries in the snapshot format."),
    row("function|restore", -3, CHANGES | GROWS, Plain(restore), Libraries(Restore), "Loads what FUNCTION DUMP gave."),
    row("function|stats", 2, NO_SCRIPT | WHILE_BUSY, Plain(stats), Libraries(Stats), "Names the running function, and counts the libraries."),
    row("function|kill", 2, NO_SCRIPT | WHILE_BUSY, Plain(|call| kill(call, Kind::Function)), Local, "Stops the running function, unless it has written."),
];

const ENGINE: &str = "LUA";
/// What a library takes besides its code, on its way from a payload.
const BYTES_PER_CODE: usize = 64;
/// A reply of this size is written without asking for room.
const SMALL: usize = 1 << 20;

fn load(call: &mut Call) -> Done {
    let (code, options) = call.args[2..].split_last().expect("the arity leaves one");
    if let Some(unknown) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(Fail::new(format!("ERR Unknown option given: {}", quoted(unknown))));
    }
    let policy = if options.is_empty() { Policy::Append } else { Policy::Replace };
    if_there_is_room(call, |call| {
        let server = call.server;
        call.out
            .bulk(server.functions.load(server.shield.store(), code, policy, LOAD_TIME).map_err(Fail::new)?);
        Ok(())
    })
}

/// Memory is judged as for a script that declares writes.
fn if_there_is_room(call: &mut Call, add: impl FnOnce(&mut Call) -> Done) -> Done {
    atomically(call, Scope::Store, [], |call| {
        call.admit(Writes::Grow)?;
        add(call)
    })
}

fn list(call: &mut Call) -> Done {
    let mut with_code = false;
    let mut pattern = None;
    let mut options = call.args[2..].iter();
    while let Some(option) = options.next() {
        match &*word(option) {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let given = options.next().ok_or(Fail::fixed("ERR library name argument was not given"))?;
                pattern = Some(given.to_ascii_lowercase());
            }
            _ => return Err(Fail::new(format!("ERR Unknown argument {}", quoted(option)))),
        }
    }
    let glob = Glob::new(pattern.as_deref().unwrap_or(b"*")).map_err(Fail::fixed)?;
    let mut libraries = call.server.functions.libraries();
    libraries.retain(|library| glob.matches(&library.name.as_bytes().to_ascii_lowercase()));
    let unlisted = |library: &Library| if with_code { 0 } else { library.code.len() };
    find_room(call, libraries.iter().map(|library| library.memory() - unlisted(library)).sum())?;
    call.out.array(libraries.len());
    for library in &libraries {
        describe(call.out, library, with_code);
    }
    Ok(())
}

fn find_room(call: &Call, bytes: usize) -> Done {
    if bytes > SMALL {
        call.server.make_buffer_room(&call.connection.client, bytes)?;
    }
    Ok(())
}

fn describe(out: &mut Output, library: &Library, with_code: bool) {
    out.map(3 + usize::from(with_code));
    for text in ["library_name", &library.name, "engine", ENGINE, "functions"] {
        out.bulk(text);
    }
    out.array(library.functions.len());
    for function in &library.functions {
        out.map(3);
        for text in ["name", &function.name, "description"] {
            out.bulk(text);
        }
        match &function.text {
            Some(text) => out.bulk(text),
            None => out.null(),
        }
        out.bulk("flags");
        out.set(function.flags.len());
        for flag in &function.flags {
            out.status(flag);
        }
    }
    if with_code {
        out.bulk("library_code");
        out.bulk(&library.code);
    }
}

fn delete(call: &mut Call) -> Done {
    let name = String::from_utf8_lossy(call.args[2]);
    if !call.server.functions.delete(call.server.shield.store(), &name) {
        return Err(Fail::fixed("ERR Library not found"));
    }
    call.out.ok();
    Ok(())
}

fn flush(call: &mut Call) -> Done {
    check_count(call, 3)?;
    check_flush_mode(call, "ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
    call.server.functions.flush(call.server.shield.store());
    call.out.ok();
    Ok(())
}

fn check_count(call: &Call, most: usize) -> Done {
    if call.args.len() <= most {
        return Ok(());
    }
    let name = quoted(call.args[1]);
    Err(Fail::new(format!(
        "ERR unknown subcommand or wrong number of arguments for '{name}'. Try FUNCTION HELP."
    )))
}

fn dump(call: &mut Call) -> Done {
    let libraries = call.server.functions.libraries();
    find_room(call, libraries.iter().map(|library| 2 * library.code.len()).sum())?;
    let mut writer = Writer::payload(Vec::new());
    let written = libraries.iter().try_for_each(|library| writer.library(&library.code));
    let payload = written.and_then(|()| writer.end_payload());
    call.out.bulk(payload.map_err(|error| Fail::new(format!("ERR {error}")))?);
    Ok(())
}

fn restore(call: &mut Call) -> Done {
    check_count(call, 4)?;
    let policy = match call.args.get(3).map(|policy| word(policy)).as_deref() {
        None | Some(b"append") => Policy::Append,
        Some(b"replace") => Policy::Replace,
        Some(b"flush") => Policy::Flush,
        Some(_) => {
            return Err(Fail::fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    if_there_is_room(call, |call| {
        let server = call.server;
        let codes = decode(call.args[2], allowance(server.budget()) / 2)?;
        server.functions.add(server.shield.store(), &codes, policy, RESTORE_TIME).map_err(Fail::new)?;
        call.out.ok();
        Ok(())
    })
}

/// The code of each library in a payload, if together they fit in `room`.
fn decode(payload: &[u8], mut room: usize) -> Result<Vec<Vec<u8>>, Fail> {
    let mut payload = Payload::new(payload, room)
        .map_err(|_| Fail::fixed("ERR DUMP payload version or checksum are wrong"))?;
    let mut codes = Vec::new();
    loop {
        match payload.next_library() {
            Ok(None) => return Ok(codes),
            Ok(Some(code)) => {
                room = room.checked_sub(code.len() + BYTES_PER_CODE).ok_or(OutOfMemory)?;
                codes.push(code);
            }
            Err(Error::TooLarge) => return Err(OutOfMemory.into()),
            Err(Error::EarlyLibrary) => return Err(Fail::fixed("ERR Pre-GA function format not supported")),
            Err(Error::UnknownType(_)) => return Err(Fail::fixed("ERR given type is not a function")),
            Err(_) => return Err(Fail::fixed("ERR Failed loading library payload")),
        }
    }
}

fn stats(call: &mut Call) -> Done {
    let running = &call.server.scripts.running;
    let function = running.function();
    if function.is_none() && running.is_busy() {
        return Err(Fail::fixed(Kind::Script.busy_error()));
    }
    let out = &mut *call.out;
    out.map(2);
    out.bulk("running_script");
    match function {
        None => out.null(),
        Some(function) => {
            out.map(3);
            for text in [b"name", function.name(), b"command"] {
                out.bulk(text);
            }
            out.array(function.command().count());
            for argument in function.command() {
                out.bulk(argument);
            }
            out.bulk("duration_ms");
            out.integer(function.started.elapsed().as_millis());
        }
    }
    let (libraries, functions) = call.server.functions.counts();
    out.bulk("engines");
    out.map(1);
    out.bulk(ENGINE);
    out.map(2);
    out.bulk("libraries_count");
    out.integer(libraries);
    out.bulk("functions_count");
    out.integer(functions);
    Ok(())
}
