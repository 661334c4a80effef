//! The `redis` library of a Lua state, and the codes by which it speaks with the running command.

use std::cell::Cell;
use std::rc::Rc;

use tidewall_lua::mlua::{self, Lua, LuaString};
use tidewall_lua::{Meter, host_functions, load_trusted, out_of_memory};
use tidewall_resp::Output;

use super::from_reply::Reader;
use super::script::Sha;
use super::to_reply::Fields;
use crate::state::version::REDIS_VERSION;

/// What `redis.lua` asks for.
const CALL: u8 = 0;
pub(crate) const CHECK_ACCESS: u8 = 1;
pub(crate) const USE_RESP2: u8 = 2;
pub(crate) const USE_RESP3: u8 = 3;

/// How `redis.lua` is to take an answer that is not plain.
pub(crate) const STATUS: u8 = 1;
pub(crate) const ERROR: u8 = 2;
pub(crate) const PENDING: u8 = 3;

/// A reply that is no scalar, and that Lua is about to ask for. There is none if it, or its request, did not fit in memory.
pub(crate) type Pending = Rc<Cell<Option<Output>>>;

/// Adds the library.
pub(super) fn install(lua: &Lua, meter: &Rc<Meter>) -> mlua::Result<Pending> {
    let pending = Pending::default();
    let fields = Fields::new(lua)?;
    let meter = Rc::clone(meter);
    let taken = Rc::clone(&pending);
    let take_reply = lua.create_function(move |lua, ()| {
        // A reply that refers to long values is copied only if it can fit.
        let fits = |reply: &Output| reply.contiguous().is_some() || reply.len() <= meter.room(lua) / 2;
        let reply = taken.take().filter(fits).ok_or_else(out_of_memory)?.take_bytes();
        Reader { lua, fields: &fields, meter: &meter, rest: &reply }.value()
    })?;
    let sha1hex = lua.create_function(|lua, text: LuaString| lua.create_string(Sha::of(&text.as_bytes())))?;
    let log = lua.create_function(|_, (level, text): (u8, LuaString)| {
        let text = text.to_string_lossy();
        match level {
            0 | 1 => tracing::debug!("script: {text:?}"),
            2 => tracing::info!("script: {text:?}"),
            _ => tracing::warn!("script: {text:?}"),
        }
        Ok(())
    })?;
    let library = load_trusted(lua, include_str!("redis.lua"))?;
    let codes = [CALL, CHECK_ACCESS, USE_RESP2, USE_RESP3, STATUS, ERROR];
    library.call::<()>((host_functions(lua)?, take_reply, REDIS_VERSION, sha1hex, log, codes))?;
    Ok(pending)
}
