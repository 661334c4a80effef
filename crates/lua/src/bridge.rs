//! The two calls between Rust and Lua that every script makes: its start, and each request to its host.
//!
//! They use Luau's own interface, because mlua's makes a protected call for each value, which doubles the cost of a
//! short script. Luau leaves a function by unwinding, so nothing that needs dropping lives across a call that can fail.

#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use mlua::{Function, Lua, Result, Value, ffi, lua_State};
use smallvec::SmallVec;

/// A value that can be passed without conversion. Any other arrives as nil.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
}

/// How a run is given its keys and its other arguments.
#[derive(Clone, Copy)]
pub enum Inputs<'a> {
    None,
    /// As `KEYS` and `ARGV`, which are read-only globals.
    Globals([&'a [&'a [u8]]; 2]),
    /// As two new tables, which it may keep.
    Arguments([&'a [&'a [u8]]; 2]),
}

/// What a running script can ask things of.
pub trait Host {
    /// Answers one call of a [host function](host_functions) with a value, and a number that says how to take it.
    fn serve(&mut self, request: u8, arguments: &[Scalar]) -> (Scalar<'_>, u8);
}

/// The kind of answer that the script gets as it is.
pub const PLAIN: u8 = 0;

/// What `prelude.lua` does about a script's errors.
pub(crate) struct ErrorHandlers {
    /// Runs where the error is raised.
    pub locate: Function,
    /// Takes what that gave, and gives the error with its place.
    pub report: Function,
}

/// Lives on the stack of [`call`].
struct HostContext<'a> {
    host: &'a mut dyn Host,
    panic: Option<Box<dyn Any + Send>>,
}

// It is empty while the host is at work, so the host is never borrowed twice.
thread_local!(static HOST_CONTEXT: Cell<Option<NonNull<()>>> = const { Cell::new(None) });

/// Makes the functions through which Lua code reaches the host of the script that is running. It takes the number of
/// a request, and a function that finishes any answer which is not [`PLAIN`], given its value and its kind.
pub fn host_functions(lua: &Lua) -> Result<Function> {
    unsafe extern "C-unwind" fn bind(state: *mut lua_State) -> c_int {
        // SAFETY: the stack has exactly the two values that become the closure's own.
        unsafe {
            ffi::lua_settop(state, 2);
            ffi::lua_pushcclosure(state, serve, 2);
        }
        1
    }
    // SAFETY: `bind` and `serve` keep to the stack that a C function is given.
    unsafe { lua.create_c_function(bind) }
}

/// Calls `script`. Gives its result, or its error and the place.
pub(crate) fn call(
    lua: &Lua,
    handlers: &ErrorHandlers,
    script: &Function,
    inputs: Inputs,
    host: &mut dyn Host,
) -> Result<std::result::Result<Value, (Value, Option<String>)>> {
    /// Puts back the earlier context, even when a panic passes through.
    struct Restore(Option<NonNull<()>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOST_CONTEXT.set(self.0);
        }
    }
    let mut context = HostContext { host, panic: None };
    let restore = Restore(HOST_CONTEXT.replace(Some(NonNull::from(&mut context).cast())));
    let mut has_failed = false;
    // SAFETY: the closure runs protected, with the two functions on a stack that has room for 20 more values. It
    // adds three at most.
    let result = unsafe {
        lua.exec_raw::<Value>((&handlers.locate, script), |state| {
            let passed = match inputs {
                Inputs::None => 0,
                Inputs::Globals([keys, arguments]) => {
                    set_list(state, c"KEYS", keys);
                    set_list(state, c"ARGV", arguments);
                    0
                }
                Inputs::Arguments(lists) => {
                    for items in lists {
                        ffi::lua_createtable(state, c_int::try_from(items.len()).unwrap_or(c_int::MAX), 0);
                        fill_list(state, items);
                    }
                    2
                }
            };
            has_failed = ffi::lua_pcall(state, passed, 1, 1) != ffi::LUA_OK;
            ffi::lua_replace(state, 1);
        })
    };
    drop(restore);
    if let Some(panic) = context.panic {
        resume_unwind(panic);
    }
    if has_failed { handlers.report.call(result?).map(Err) } else { result.map(Ok) }
}

unsafe extern "C-unwind" fn serve(state: *mut lua_State) -> c_int {
    // SAFETY: a C function has room for 20 values, and runs protected.
    let fail = || unsafe {
        ffi::lua_pushnil(state);
        ffi::lua_error(state)
    };
    let Some(pointer) = HOST_CONTEXT.take() else { fail() };
    // SAFETY: `call` is further up this thread's stack, and does not touch the context meanwhile.
    let context = unsafe { pointer.cast::<HostContext>().as_mut() };
    let host = &mut *context.host;
    let served = catch_unwind(AssertUnwindSafe(move || {
        let mut arguments = SmallVec::<[_; 8]>::new();
        // SAFETY: the positions are those of this call's arguments, which stay on the stack until it returns, and of
        // a value that `bind` gave the closure.
        let request = unsafe {
            for index in 1..=ffi::lua_gettop(state) {
                arguments.push(scalar_at(state, index));
            }
            ffi::lua_tonumber(state, ffi::lua_upvalueindex(1))
        };
        { host }.serve(request as u8, &arguments)
    }));
    let (value, kind) = match served {
        Ok(answer) => answer,
        // The host stays out of reach for the rest of the run.
        Err(panic) => {
            context.panic = Some(panic);
            fail()
        }
    };
    HOST_CONTEXT.set(Some(pointer));
    // SAFETY: a C function has room for 20 values, and no Lua code runs until the text has been copied.
    unsafe {
        push(state, value);
        if kind != PLAIN {
            ffi::lua_pushvalue(state, ffi::lua_upvalueindex(2));
            ffi::lua_insert(state, -2);
            push(state, Scalar::Number(kind.into()));
            ffi::lua_call(state, 2, 1);
        }
    }
    1
}

/// # Safety
/// `index` must be on the stack, and stay there for `'a`.
unsafe fn scalar_at<'a>(state: *mut lua_State, index: c_int) -> Scalar<'a> {
    // SAFETY: each value is read as its own type, which neither converts nor fails. Strings never move or change.
    unsafe {
        match ffi::lua_type(state, index) {
            ffi::LUA_TBOOLEAN => Scalar::Boolean(ffi::lua_toboolean(state, index) != 0),
            ffi::LUA_TNUMBER => Scalar::Number(ffi::lua_tonumber(state, index)),
            ffi::LUA_TSTRING => {
                let mut len = 0;
                let text = ffi::lua_tolstring(state, index, &mut len);
                Scalar::Text(std::slice::from_raw_parts(text.cast(), len))
            }
            _ => Scalar::Nil,
        }
    }
}

/// # Safety
/// The stack must have room for one value, within a protected call.
unsafe fn push(state: *mut lua_State, value: Scalar) {
    // SAFETY: as the caller promises.
    unsafe {
        match value {
            Scalar::Nil => ffi::lua_pushnil(state),
            Scalar::Boolean(truth) => ffi::lua_pushboolean(state, truth.into()),
            Scalar::Number(number) => ffi::lua_pushnumber(state, number),
            Scalar::Text(text) => _ = ffi::lua_pushlstring(state, text.as_ptr().cast(), text.len()),
        }
    }
}

/// Makes a global a list of `items`. The last run's table is used again, unless a script could tell.
///
/// # Safety
/// The stack must have room for three values, within a protected call.
unsafe fn set_list(state: *mut lua_State, name: &CStr, items: &[&[u8]]) {
    let len = c_int::try_from(items.len()).unwrap_or(c_int::MAX);
    // SAFETY: as the caller promises. Luau raises an error for a table that is too large.
    unsafe {
        let top = ffi::lua_gettop(state);
        let is_reusable = ffi::lua_rawgetfield(state, ffi::LUA_GLOBALSINDEX, name.as_ptr())
            == ffi::LUA_TTABLE
            && ffi::lua_objlen(state, -1) == items.len()
            && ffi::lua_getmetatable(state, -1) == 0
            && has_only_list_items(state, len);
        if !is_reusable {
            ffi::lua_settop(state, top);
            ffi::lua_createtable(state, len, 0);
            ffi::lua_pushvalue(state, -1);
            ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 0);
            ffi::lua_rawsetfield(state, ffi::LUA_GLOBALSINDEX, name.as_ptr());
            ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 1);
        }
        fill_list(state, items);
        ffi::lua_settop(state, top);
    }
}

/// # Safety
/// The stack must have a table on top and room for one value, within a protected call.
#[inline(always)]
unsafe fn fill_list(state: *mut lua_State, items: &[&[u8]]) {
    for (index, item) in (1..).zip(items) {
        // SAFETY: as the caller promises.
        unsafe {
            push(state, Scalar::Text(item));
            ffi::lua_rawseti(state, -2, index);
        }
    }
}

/// Whether the table on top of the stack keeps item `len` in its array part, and has nothing after it.
///
/// # Safety
/// The stack must have room for two values. If this gives false, they may be left on it.
unsafe fn has_only_list_items(state: *mut lua_State, len: c_int) -> bool {
    // SAFETY: as the caller promises. An iterator counts through the array part, and then through the hash part.
    unsafe {
        if len > 0 {
            let is_in_array = ffi::lua_rawiter(state, -1, len - 1) == len
                && matches!(scalar_at(state, -2), Scalar::Number(key) if key == f64::from(len));
            if !is_in_array {
                return false;
            }
            ffi::lua_pop(state, 2);
        }
        ffi::lua_rawiter(state, -1, len) < 0
    }
}
