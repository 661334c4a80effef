//! A command's reply as a Lua value.

use tidewall_lua::mlua::{Error, IntoLua, Lua, LuaString, Result, Table, Value};
use tidewall_lua::{Meter, Scalar};
use tidewall_resp::parse_integer;

use super::to_reply::Fields;

pub(crate) struct Reader<'a> {
    pub lua: &'a Lua,
    pub fields: &'a Fields,
    pub meter: &'a Meter,
    pub rest: &'a [u8],
}

/// The type byte and the value of a whole reply, if it needs no table.
#[inline]
pub(crate) fn scalar(reply: &[u8]) -> Option<(u8, Scalar<'_>)> {
    let (&kind, text) = reply.strip_suffix(b"\r\n")?.split_first()?;
    let value = match (kind, text) {
        (b':', _) => Scalar::Number(parse_integer(text)? as f64),
        (b'$' | b'*', b"-1") => Scalar::Boolean(false),
        (b'$', _) => Scalar::Text(&text[text.iter().position(|&byte| byte == b'\n')? + 1..]),
        (b'+' | b'-', _) => Scalar::Text(text),
        _ => return None,
    };
    Some((kind, value))
}

fn malformed() -> Error {
    Error::runtime("the command gave no reply that a script can read")
}

impl<'a> Reader<'a> {
    pub(crate) fn value(&mut self) -> Result<Value> {
        self.meter.step()?;
        let line = self.take(memchr::memchr(b'\r', self.rest).ok_or_else(malformed)?)?;
        let (kind, text) = line.split_first().ok_or_else(malformed)?;
        let lua = self.lua;
        let fields = self.fields;
        let integer = || parse_integer(text).ok_or_else(malformed);
        match kind {
            b':' => {
                Ok(Value::Number(parse_integer(text).map_or_else(|| float(text), |whole| Ok(whole as f64))?))
            }
            b'$' | b'*' if text == b"-1" => Ok(Value::Boolean(false)),
            b'$' => lua.create_string(self.take(integer()? as usize)?).map(Value::String),
            b'+' => self.tagged(&fields.ok, lua.create_string(text)?),
            b'-' => self.tagged(&fields.err, lua.create_string(text)?),
            b'*' => {
                let len = integer()? as usize;
                let list = lua.create_table_with_capacity(len, 0)?;
                for index in 1..=len {
                    list.raw_seti(index, self.value()?)?;
                }
                Ok(Value::Table(list))
            }
            b'_' => Ok(Value::Nil),
            b'#' => Ok(Value::Boolean(text == b"t")),
            b',' => self.tagged(&fields.double, float(text)?),
            b'(' => self.tagged(&fields.big_number, lua.create_string(text)?),
            b'%' => self.pairs(integer()?, Self::value).and_then(|map| self.tagged(&fields.map, map)),
            b'~' => self
                .pairs(integer()?, |_| Ok(Value::Boolean(true)))
                .and_then(|set| self.tagged(&fields.set, set)),
            b'=' => {
                let (format, string) =
                    self.take(integer()? as usize)?.split_at_checked(4).ok_or_else(malformed)?;
                let parts =
                    [("format", lua.create_string(&format[..3])?), ("string", lua.create_string(string)?)];
                self.tagged(&fields.verbatim_string, lua.create_table_from(parts)?)
            }
            _ => Err(malformed()),
        }
    }

    /// Takes `len` bytes, and the line's end after them.
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        Ok(&self.rest.split_off(..len + 2).ok_or_else(malformed)?[..len])
    }

    fn pairs(&mut self, len: i64, value: fn(&mut Self) -> Result<Value>) -> Result<Table> {
        let table = self.lua.create_table()?;
        (0..len).try_for_each(|_| table.raw_set(self.value()?, value(self)?))?;
        Ok(table)
    }

    fn tagged(&self, field: &LuaString, value: impl IntoLua) -> Result<Value> {
        self.lua.create_table_from([(field, value)]).map(Value::Table)
    }
}

fn float(text: &[u8]) -> Result<f64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}
