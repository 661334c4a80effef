//! The parts of the standard library that `prelude.lua` cannot write in Lua.

use mlua::{Error, Function, Result, Value};

use crate::meter::NO_MEMORY;
use crate::native::{Args, Library, fail};
use crate::number;
use crate::sandbox::{compile, load};

/// The generator is POSIX's `lrand48`, so a seed gives the numbers that it gives on Redis.
const MULTIPLIER: u64 = 0x5_DEEC_E66D;
const INCREMENT: u64 = 0xB;
const LOW_SEED: u64 = 0x330E;

pub(crate) fn fill(library: &Library) -> Result<()> {
    library.add("number_text", |args| Ok(number::general(args.number(0)?, number::DIGITS)))?;
    library.add("loadstring", loadstring)?;
    library.add("find", find)?;
    library.add("random", random)?;
    library.add("randomseed", |args| {
        args.run.random.set(Some(u64::from(args.number(0)? as i64 as u32) << 16 | LOW_SEED));
        Ok(())
    })?;
    library.add("message", |args| match args.given(0) {
        Some(Value::Error(error)) => Ok(Some(message(error))),
        _ => Ok(None),
    })
}

/// An error of a function written in Rust, without its wrappings.
pub(crate) fn message(error: &Error) -> String {
    match error {
        Error::CallbackError { cause, .. } | Error::BadArgument { cause, .. } => message(cause),
        Error::RuntimeError(text) => text.clone(),
        Error::MemoryError(_) => NO_MEMORY.into(),
        other => other.to_string(),
    }
}

/// The text is always compiled, so bytecode is only a syntax error.
fn loadstring(args: &Args) -> Result<(Option<Function>, Option<String>)> {
    args.run.meter.long_step()?;
    match compile(&args.string(0)?.as_bytes(), args.run.meter.room(args.lua)) {
        Ok(bytecode) => Ok((Some(load(args.lua, &bytecode, "=loadstring")?), None)),
        Err(why) => Ok((None, Some(format!("loadstring:{why}")))),
    }
}

/// A plain search in linear time.
fn find(args: &Args) -> Result<mlua::Variadic<Option<usize>>> {
    let text = args.string(0)?.as_bytes();
    let needle = args.string(1)?.as_bytes();
    let from = match args.integer_or(2, 1)? {
        back @ ..0 => text.len().saturating_sub(back.unsigned_abs() as usize),
        from => (from as usize).saturating_sub(1).min(text.len()),
    };
    Ok(match memchr::memmem::find(&text[from..], &needle) {
        Some(offset) => [Some(from + offset + 1), Some(from + offset + needle.len())].into_iter().collect(),
        None => [None].into_iter().collect(),
    })
}

fn random(args: &Args) -> Result<f64> {
    let state = args.run.random.get().unwrap_or_else(|| fastrand::u64(..));
    let state = state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % (1 << 48);
    args.run.random.set(Some(state));
    let fraction = ((state >> 17) % i32::MAX as u64) as f64 / f64::from(i32::MAX);
    let (low, high) = match args.values.len() {
        0 => return Ok(fraction),
        1 => (1.0, args.number(0)?.trunc()),
        2 => (args.number(0)?.trunc(), args.number(1)?.trunc()),
        _ => return fail("wrong number of arguments"),
    };
    if low > high {
        return Err(args.bad(args.values.len() - 1, "interval is empty"));
    }
    Ok((fraction * (high - low + 1.0)).floor() + low)
}
