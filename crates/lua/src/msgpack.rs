//! `cmsgpack`: MessagePack.

use mlua::{Error, ExternalResult, LuaString, MultiValue, Result, Table, Value};
use rmp::{Marker, decode, encode};

use crate::meter::{Meter, Text};
use crate::native::{Args, Library, MOST_RESULTS, fail, indices};
use crate::number;

/// A table below this depth is packed as nil, which also ends cycles.
const DEEPEST_PACKED: usize = 16;
const DEEPEST_UNPACKED: usize = 1000;
const LONGEST_HEADER: usize = 9;

pub(crate) fn fill(library: &Library) -> Result<()> {
    library.add("pack", pack)?;
    library.add("unpack", |args| unpack(args, 0, 0))?;
    library.add("unpack_one", |args| unpack(args, 1, args.integer_or(1, 0)?))?;
    library.add("unpack_limit", |args| unpack(args, args.number(1)? as i64, args.integer_or(2, 0)?))
}

fn pack(args: &Args) -> Result<LuaString> {
    if args.values.is_empty() {
        return fail("bad argument #0 to 'pack' (MessagePack pack needs input.)");
    }
    let mut text = Text::new(args.lua, &args.run.meter);
    args.values.iter().try_for_each(|value| write(&mut text, &args.run.meter, value, 0))?;
    text.finish(args.lua)
}

fn write(text: &mut Text, meter: &Meter, value: &Value, depth: usize) -> Result<()> {
    let out = text.grow(LONGEST_HEADER)?;
    match (value, number::of(value)) {
        (_, Some(number)) if number as i64 as f64 == number && number < i64::MAX as f64 => {
            encode::write_sint(out, number as i64).map(drop).into_lua_err()
        }
        (_, Some(number)) if f64::from(number as f32) == number => {
            encode::write_f32(out, number as f32).into_lua_err()
        }
        (_, Some(number)) => encode::write_f64(out, number).into_lua_err(),
        (Value::Boolean(truth), _) => encode::write_bool(out, *truth).into_lua_err(),
        (Value::String(string), _) => {
            encode::write_str_len(out, string.as_bytes().len() as u32).into_lua_err()?;
            text.push(string.as_bytes())
        }
        (Value::Table(table), _) if depth < DEEPEST_PACKED => write_table(text, meter, table, depth + 1),
        _ => encode::write_nil(out).into_lua_err(),
    }
}

fn write_table(text: &mut Text, meter: &Meter, table: &Table, depth: usize) -> Result<()> {
    if let Some((count, _)) = indices(table, meter)?.filter(|(count, highest)| count == highest) {
        encode::write_array_len(text.grow(LONGEST_HEADER)?, count as u32).into_lua_err()?;
        return (1..=count).try_for_each(|index| write(text, meter, &table.raw_get(index)?, depth));
    }
    let count = table.pairs::<Value, Value>().count();
    encode::write_map_len(text.grow(LONGEST_HEADER)?, count as u32).into_lua_err()?;
    table.for_each(|key: Value, value: Value| {
        write(text, meter, &key, depth)?;
        write(text, meter, &value, depth)
    })
}

/// With a limit or an offset, the first result is the offset to go on from, or -1 at the end.
fn unpack(args: &Args, limit: i64, offset: i64) -> Result<MultiValue> {
    let input = args.string(0)?.as_bytes();
    if limit < 0 || offset < 0 {
        return fail(format!("Invalid request to unpack with offset of {offset} and limit of {limit}."));
    }
    let Some(mut rest) = input.get(offset as usize..) else {
        return fail(format!("Start offset {offset} greater than input length {}.", input.len()));
    };
    let takes_all = limit == 0 && offset == 0;
    let mut values = MultiValue::new();
    while !rest.is_empty() && (takes_all || values.len() < limit as usize) {
        if values.len() == MOST_RESULTS {
            return fail(
                "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
            );
        }
        values.push_back(read(args, &mut rest, 0)?);
    }
    if !takes_all {
        values.push_front(Value::Number(if rest.is_empty() {
            -1.0
        } else {
            (input.len() - rest.len()) as f64
        }));
    }
    Ok(values)
}

fn missing<E>(_: E) -> Error {
    Error::runtime("Missing bytes in input.")
}

fn read(args: &Args, rest: &mut &[u8], depth: usize) -> Result<Value> {
    use Marker::*;
    if depth > DEEPEST_UNPACKED {
        return fail("stack overflow (the input is nested too deeply)");
    }
    let item = |rest: &mut &[u8]| args.run.meter.descend(|| read(args, rest, depth + 1));
    Ok(match Marker::from_u8(*rest.first().ok_or(()).map_err(missing)?) {
        Null => decode::read_nil(rest).map(|()| Value::Nil).map_err(missing)?,
        True | False => Value::Boolean(decode::read_bool(rest).map_err(missing)?),
        FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
            Value::Number(decode::read_int::<i128, _>(rest).map_err(missing)? as f64)
        }
        F32 => Value::Number(decode::read_f32(rest).map_err(missing)?.into()),
        F64 => Value::Number(decode::read_f64(rest).map_err(missing)?),
        FixStr(_) | Str8 | Str16 | Str32 => {
            let len = decode::read_str_len(rest).map_err(missing)? as usize;
            Value::String(args.lua.create_string(rest.split_off(..len).ok_or(()).map_err(missing)?)?)
        }
        FixArray(_) | Array16 | Array32 => {
            let len = decode::read_array_len(rest).map_err(missing)?;
            let table = args.lua.create_table()?;
            (1..=len).try_for_each(|index| table.raw_set(index, item(rest)?))?;
            Value::Table(table)
        }
        FixMap(_) | Map16 | Map32 => {
            let len = decode::read_map_len(rest).map_err(missing)?;
            let table = args.lua.create_table()?;
            (0..len).try_for_each(|_| table.raw_set(item(rest)?, item(rest)?))?;
            Value::Table(table)
        }
        _ => return fail("Bad data format in input."),
    })
}
