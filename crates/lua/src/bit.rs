//! `bit`: operations on 32-bit integers, with signed results.

use mlua::Result;

use crate::native::{Args, Library};

pub(crate) fn fill(library: &Library) -> Result<()> {
    let unary = |name, apply: fn(i32) -> i32| library.add(name, move |args| Ok(apply(bits(args, 0)?)));
    let fold = |name, apply: fn(i32, i32) -> i32| {
        library.add(name, move |args| {
            (1..args.values.len())
                .try_fold(bits(args, 0)?, |so_far, position| Ok(apply(so_far, bits(args, position)?)))
        })
    };
    let shift = |name, apply: fn(i32, u32) -> i32| {
        library.add(name, move |args| Ok(apply(bits(args, 0)?, bits(args, 1)? as u32 % 32)))
    };
    unary("tobit", |bits| bits)?;
    unary("bnot", |bits| !bits)?;
    unary("bswap", i32::swap_bytes)?;
    fold("band", |left, right| left & right)?;
    fold("bor", |left, right| left | right)?;
    fold("bxor", |left, right| left ^ right)?;
    shift("lshift", |bits, by| bits << by)?;
    shift("rshift", |bits, by| (bits as u32 >> by) as i32)?;
    shift("arshift", |bits, by| bits >> by)?;
    shift("rol", i32::rotate_left)?;
    shift("ror", i32::rotate_right)?;
    library.add("tohex", tohex)
}

fn bits(args: &Args, position: usize) -> Result<i32> {
    Ok(args.number(position)?.round_ties_even() as i64 as i32)
}

/// A negative width asks for capitals.
fn tohex(args: &Args) -> Result<String> {
    let number = bits(args, 0)?;
    let width = args.given(1).map_or(Ok(8), |_| bits(args, 1))?;
    let digits = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    Ok(digits[8 - width.unsigned_abs().min(8) as usize..].into())
}
