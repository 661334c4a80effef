//! What the libraries written in Rust share: the state of a run, and checks of arguments in 5.1's words.

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;

use mlua::{Error, IntoLuaMulti, Lua, LuaString, MultiValue, Result, Table, Value};

use crate::meter::Meter;
use crate::{json, number};

/// Lua 5.1 returns no more values from one call.
pub(crate) const MOST_RESULTS: usize = 8000;

/// All that a script can change outside its own values. Each run starts it afresh.
#[derive(Default)]
pub(crate) struct Run {
    pub meter: Rc<Meter>,
    pub json: Cell<json::Options>,
    pub random: Cell<Option<u64>>,
}

pub(crate) struct Library<'a> {
    lua: &'a Lua,
    run: &'a Rc<Run>,
    pub table: Table,
}

impl<'a> Library<'a> {
    pub(crate) fn new(lua: &'a Lua, run: &'a Rc<Run>) -> Result<Self> {
        Ok(Self { lua, run, table: lua.create_table()? })
    }

    pub(crate) fn add<R: IntoLuaMulti>(
        &self,
        name: &'static str,
        function: impl Fn(&Args) -> Result<R> + 'static,
    ) -> Result<()> {
        let run = Rc::clone(self.run);
        let call = move |lua: &Lua, values| function(&Args { lua, run: &run, name, values });
        self.table.raw_set(name, self.lua.create_function(call)?)
    }
}

/// One call of a library's function. Positions count from 0.
pub(crate) struct Args<'a> {
    pub lua: &'a Lua,
    pub run: &'a Run,
    name: &'static str,
    pub values: MultiValue,
}

impl Args<'_> {
    /// The argument, unless it is missing or nil.
    pub(crate) fn given(&self, position: usize) -> Option<&Value> {
        self.values.get(position).filter(|value| !value.is_nil())
    }

    pub(crate) fn number(&self, position: usize) -> Result<f64> {
        let number = match self.values.get(position) {
            Some(text @ Value::String(_)) => self.lua.coerce_number(text.clone())?,
            other => other.and_then(number::of),
        };
        number.ok_or_else(|| self.expected(position, "number"))
    }

    pub(crate) fn integer_or(&self, position: usize, default: i64) -> Result<i64> {
        self.given(position).map_or(Ok(default), |_| Ok(self.number(position)? as i64))
    }

    pub(crate) fn string(&self, position: usize) -> Result<LuaString> {
        match (self.values.get(position), self.values.get(position).and_then(number::of)) {
            (Some(Value::String(text)), _) => Ok(text.clone()),
            (_, Some(number)) => self.lua.create_string(number::general(number, number::DIGITS)),
            _ => Err(self.expected(position, "string")),
        }
    }

    pub(crate) fn bad(&self, position: usize, why: impl Display) -> Error {
        Error::runtime(format!("bad argument #{} to '{}' ({why})", position + 1, self.name))
    }

    fn expected(&self, position: usize, kind: &str) -> Error {
        self.bad(
            position,
            format!("{kind} expected, got {}", self.values.get(position).map_or("no value", type_name)),
        )
    }
}

pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

pub(crate) fn fail<T>(why: impl Display) -> Result<T> {
    Err(Error::runtime(why))
}

/// If all of a table's keys are positive integers, their count and the highest of them.
pub(crate) fn indices(table: &Table, meter: &Meter) -> Result<Option<(usize, usize)>> {
    let mut found = Some((0, 0));
    table.for_each(|key: Value, _: Value| {
        found = match (found, key) {
            (Some((count, highest)), Value::Integer(index @ 1..)) => {
                Some((count + 1, usize::max(highest, index as usize)))
            }
            _ => None,
        };
        meter.step()
    })?;
    Ok(found)
}
