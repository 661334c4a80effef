//! A script's result as a reply.

use tidewall_lua::mlua::{Lua, LuaString, Result, Table, Value};
use tidewall_lua::{Meter, number, out_of_memory};
use tidewall_resp::{Output, Protocol};

/// What lies deeper is an error in its place, which also ends cycles.
const DEEPEST: usize = 1000;

/// The fields that make a table a reply other than an array.
pub(crate) struct Fields {
    pub err: LuaString,
    pub ok: LuaString,
    pub double: LuaString,
    pub big_number: LuaString,
    pub verbatim_string: LuaString,
    pub map: LuaString,
    pub set: LuaString,
}

impl Fields {
    pub(crate) fn new(lua: &Lua) -> Result<Self> {
        Ok(Self {
            err: lua.create_string("err")?,
            ok: lua.create_string("ok")?,
            double: lua.create_string("double")?,
            big_number: lua.create_string("big_number")?,
            verbatim_string: lua.create_string("verbatim_string")?,
            map: lua.create_string("map")?,
            set: lua.create_string("set")?,
        })
    }
}

pub(crate) struct Writer<'a> {
    out: &'a mut Output,
    fields: &'a Fields,
    meter: &'a Meter,
    /// The script's, which decides what a boolean means.
    protocol: Protocol,
    /// The length of the output at which the reply has used up the script's memory.
    longest: usize,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(
        out: &'a mut Output,
        lua: &Lua,
        fields: &'a Fields,
        meter: &'a Meter,
        protocol: Protocol,
    ) -> Self {
        Self { longest: out.len() + meter.room(lua), out, fields, meter, protocol }
    }

    pub(crate) fn write(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.check_room(0)?;
        match (value, self.protocol) {
            (Value::String(text), _) => self.bulk(&text.as_bytes())?,
            (Value::Table(_), _) if depth >= DEEPEST => self.out.error("ERR reached lua stack limit"),
            (Value::Table(table), _) => self.meter.descend(|| self.table(table, depth + 1))?,
            (Value::Boolean(truth), Protocol::Resp3) => self.out.boolean(*truth),
            (Value::Boolean(true), Protocol::Resp2) => self.out.integer(1),
            _ => match number::of(value) {
                Some(number) => self.out.integer(truncated(number)),
                None => self.out.null(),
            },
        }
        Ok(())
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let fields = self.fields;
        let is_resp3 = self.out.protocol == Protocol::Resp3;
        if let Value::String(text) = table.raw_get(&fields.err)? {
            return self.line(b"-", &text);
        }
        if let Value::String(text) = table.raw_get(&fields.ok)? {
            return self.line(b"+", &text);
        }
        if let Some(number) = number::of(&table.raw_get(&fields.double)?) {
            self.out.double(number);
            return Ok(());
        }
        if let Value::String(digits) = table.raw_get(&fields.big_number)? {
            return if is_resp3 { self.line(b"(", &digits) } else { self.bulk(&one_line(&digits)) };
        }
        if let Value::Table(verbatim) = table.raw_get(&fields.verbatim_string)?
            && let Value::String(format) = verbatim.raw_get("format")?
            && let Value::String(text) = verbatim.raw_get("string")?
        {
            let format = format.as_bytes();
            let text = text.as_bytes();
            return if is_resp3 { self.verbatim(&format, &text) } else { self.bulk(&text) };
        }
        if let Value::Table(map) = table.raw_get(&fields.map)? {
            self.out.map(map.pairs::<Value, Value>().count());
            return map.for_each(|key: Value, value: Value| {
                self.write(&key, depth).and_then(|()| self.write(&value, depth))
            });
        }
        if let Value::Table(set) = table.raw_get(&fields.set)? {
            self.out.set(set.pairs::<Value, Value>().count());
            return set.for_each(|member: Value, _: Value| self.write(&member, depth));
        }
        self.out.array(table.sequence_values::<Value>().count());
        table.sequence_values().try_for_each(|item| self.write(&item?, depth))
    }

    fn bulk(&mut self, text: &[u8]) -> Result<()> {
        self.check_room(text.len()).map(|()| self.out.bulk(text))
    }

    fn line(&mut self, kind: &[u8], text: &LuaString) -> Result<()> {
        self.raw(&[kind, &one_line(text), b"\r\n"])
    }

    fn verbatim(&mut self, format: &[u8], text: &[u8]) -> Result<()> {
        let format: [u8; 3] = std::array::from_fn(|index| format.get(index).copied().unwrap_or(b' '));
        self.raw(&[format!("={}\r\n", text.len() + 4).as_bytes(), &format, b":", text, b"\r\n"])
    }

    fn raw(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().try_for_each(|part| self.check_room(part.len()).map(|()| self.out.raw(part)))
    }

    fn check_room(&self, more: usize) -> Result<()> {
        if self.out.len() + more > self.longest { Err(out_of_memory()) } else { self.meter.step() }
    }
}

fn one_line(text: &LuaString) -> Vec<u8> {
    text.as_bytes().iter().map(|&byte| if byte == b'\r' || byte == b'\n' { b' ' } else { byte }).collect()
}

/// What is out of range becomes the lowest integer, as it does on Redis on x86-64.
fn truncated(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
