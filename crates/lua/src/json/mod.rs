//! `cjson`. JSON libraries for Rust want UTF-8, while scripts pass any bytes through and match on these errors.

mod decode;
mod encode;

use mlua::{Result, Value};

use crate::native::{Args, Library};
use crate::number;

/// A script may lower the depth, but not raise it past this.
const DEEPEST: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    encode_depth: usize,
    decode_depth: usize,
    digits: usize,
    encodes_invalid_numbers: bool,
    /// Infinities and NaN become `null`.
    nulls_invalid_numbers: bool,
    decodes_invalid_numbers: bool,
    keeps_buffer: bool,
    /// An array is too sparse if it is longer than `sparse_safe`, and than `sparse_ratio` times its items.
    converts_sparse: bool,
    sparse_ratio: usize,
    sparse_safe: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            encode_depth: DEEPEST,
            decode_depth: DEEPEST,
            digits: number::DIGITS,
            encodes_invalid_numbers: false,
            nulls_invalid_numbers: false,
            decodes_invalid_numbers: true,
            keeps_buffer: true,
            converts_sparse: false,
            sparse_ratio: 2,
            sparse_safe: 10,
        }
    }
}

pub(crate) fn fill(library: &Library) -> Result<()> {
    const ANY: usize = i32::MAX as usize;
    library.table.raw_set("null", Value::NULL)?;
    library.add("encode", |args| encode::encode(args, only(args)?))?;
    library
        .add("decode", |args| only(args).and_then(|_| decode::decode(args, &args.string(0)?.as_bytes())))?;
    setting(library, "encode_max_depth", |args, options| count(args, 0, 1, ANY, &mut options.encode_depth))?;
    setting(library, "decode_max_depth", |args, options| count(args, 0, 1, ANY, &mut options.decode_depth))?;
    setting(library, "encode_number_precision", |args, options| {
        count(args, 0, 1, number::DIGITS, &mut options.digits)
    })?;
    setting(library, "encode_keep_buffer", |args, options| switch(args, &mut options.keeps_buffer))?;
    setting(library, "decode_invalid_numbers", |args, options| {
        switch(args, &mut options.decodes_invalid_numbers)
    })?;
    setting(library, "encode_invalid_numbers", |args, options| {
        if let Some(given) = args.given(0) {
            options.nulls_invalid_numbers = given.as_string().is_some_and(|word| *word == "null");
        }
        if options.nulls_invalid_numbers {
            args.lua.create_string("null").map(Value::String)
        } else {
            switch(args, &mut options.encodes_invalid_numbers).map(Value::Boolean)
        }
    })?;
    setting(library, "encode_sparse_array", |args, options| {
        let converts = switch(args, &mut options.converts_sparse)?;
        let ratio = count(args, 1, 0, ANY, &mut options.sparse_ratio)?;
        Ok((converts, ratio, count(args, 2, 0, ANY, &mut options.sparse_safe)?))
    })
}

fn only<'a>(args: &'a Args) -> Result<&'a Value> {
    args.values.front().filter(|_| args.values.len() == 1).ok_or_else(|| args.bad(0, "expected 1 argument"))
}

/// Adds a function that changes an option if it is given a value, and returns the option.
fn setting<R: mlua::IntoLuaMulti + 'static>(
    library: &Library,
    name: &'static str,
    change: fn(&Args, &mut Options) -> Result<R>,
) -> Result<()> {
    library.add(name, move |args| {
        let mut options = args.run.json.get();
        let result = change(args, &mut options)?;
        args.run.json.set(options);
        Ok(result)
    })
}

fn count(args: &Args, position: usize, min: usize, max: usize, option: &mut usize) -> Result<usize> {
    let given = usize::try_from(args.integer_or(position, *option as i64)?).ok();
    *option = given
        .filter(|given| (min..=max).contains(given))
        .ok_or_else(|| args.bad(0, format!("expected integer between {min} and {max}")))?;
    Ok(*option)
}

fn switch(args: &Args, option: &mut bool) -> Result<bool> {
    *option = match args.given(0) {
        None => *option,
        Some(Value::Boolean(truth)) => *truth,
        Some(_) => match &*args.string(0)?.as_bytes() {
            b"on" => true,
            b"off" => false,
            other => {
                return Err(args.bad(0, format!("invalid option '{:.64}'", String::from_utf8_lossy(other))));
            }
        },
    };
    Ok(*option)
}
