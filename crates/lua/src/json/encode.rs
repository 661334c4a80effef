//! Lua values to JSON.

use mlua::{LuaString, Result, Table, Value};

use super::{DEEPEST, Options};
use crate::meter::{Meter, Text};
use crate::native::{Args, fail, indices, type_name};
use crate::number;

pub(super) fn encode(args: &Args, value: &Value) -> Result<LuaString> {
    let meter = &args.run.meter;
    let mut encoder = Encoder { text: Text::new(args.lua, meter), meter, options: args.run.json.get() };
    encoder.value(value, 0)?;
    encoder.text.finish(args.lua)
}

struct Encoder<'a> {
    text: Text<'a>,
    meter: &'a Meter,
    options: Options,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match (value, number::of(value)) {
            (_, Some(number)) => self.number(number),
            (Value::String(string), _) => self.string(&string.as_bytes()),
            (Value::Boolean(truth), _) => self.text.push(if *truth { "true" } else { "false" }),
            (Value::Table(table), _) => self.meter.descend(|| self.table(table, depth + 1)),
            _ if value.is_nil() || value.is_null() => self.text.push("null"),
            _ => fail(format!("Cannot serialise {}: type not supported", type_name(value))),
        }
    }

    fn number(&mut self, number: f64) -> Result<()> {
        let Options { digits, nulls_invalid_numbers, encodes_invalid_numbers, .. } = self.options;
        if number.fract() == 0.0 && (1.0..10_f64.powi(digits as i32)).contains(&number.abs()) {
            self.text.push(itoa::Buffer::new().format(number as i64))
        } else if !number.is_finite() && nulls_invalid_numbers {
            self.text.push("null")
        } else if !number.is_finite() && !encodes_invalid_numbers {
            fail("Cannot serialise number: must not be NaN or Inf")
        } else {
            self.text.push(number::general(if number.is_nan() { f64::NAN } else { number }, digits))
        }
    }

    fn string(&mut self, mut rest: &[u8]) -> Result<()> {
        self.text.push("\"")?;
        while let Some(index) =
            rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f))
        {
            self.text.push(&rest[..index])?;
            match rest[index] {
                0x08 => self.text.push("\\b"),
                0x0c => self.text.push("\\f"),
                b'\t' => self.text.push("\\t"),
                b'\n' => self.text.push("\\n"),
                b'\r' => self.text.push("\\r"),
                byte @ (b'"' | b'\\' | b'/') => self.text.push([b'\\', byte]),
                byte => self.text.push(format!("\\u{byte:04x}")),
            }?;
            rest = &rest[index + 1..];
        }
        self.text.push(rest)?;
        self.text.push("\"")
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if depth > self.options.encode_depth.min(DEEPEST) {
            return fail(format!("Cannot serialise, excessive nesting ({depth})"));
        }
        let Some(len) = self.array_len(table)? else { return self.object(table, depth) };
        for index in 1..=len {
            self.text.push(if index == 1 { "[" } else { "," })?;
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.text.push("]")
    }

    /// An empty table is an object.
    fn array_len(&self, table: &Table) -> Result<Option<usize>> {
        let Some((count @ 1.., len)) = indices(table, self.meter)? else { return Ok(None) };
        let Options { converts_sparse, sparse_ratio, sparse_safe, .. } = self.options;
        let is_sparse = sparse_ratio > 0 && len > count.saturating_mul(sparse_ratio) && len > sparse_safe;
        if !is_sparse {
            Ok(Some(len))
        } else if converts_sparse {
            Ok(None)
        } else {
            fail("Cannot serialise table: excessively sparse array")
        }
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.text.push("{")?;
        let mut separator = "";
        table.for_each(|key: Value, value: Value| {
            self.text.push(std::mem::replace(&mut separator, ","))?;
            match (&key, number::of(&key)) {
                (Value::String(name), _) => self.string(&name.as_bytes())?,
                (_, Some(number)) => {
                    self.text.push("\"")?;
                    self.number(number)?;
                    self.text.push("\"")?;
                }
                _ => {
                    let kind = type_name(&key);
                    return fail(format!("Cannot serialise {kind}: table key must be a number or string"));
                }
            }
            self.text.push(":")?;
            self.value(&value, depth)
        })?;
        self.text.push("}")
    }
}
