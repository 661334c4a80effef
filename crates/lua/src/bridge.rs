//! The two calls between Rust and Lua that every script makes: its start, and each request to its host.
//!
//! They use Luau's own interface, because mlua's makes a protected call for each value, which doubles the cost of a
//! short script. Luau leaves a function by unwinding, so nothing that needs dropping lives across a call that can fail.

#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use mlua::{FromLuaMulti, Function, Lua, Result, ffi, lua_State};
use smallvec::SmallVec;

/// A value that can be passed without conversion. Any other arrives as nil.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
}

/// What a running script can ask things of.
pub trait Host {
    /// Answers one call of the [`host_function`] with a value, and a number that says how to take it.
    fn serve(&mut self, arguments: &[Scalar]) -> (Scalar<'_>, u8);
}

/// Lives on the stack of [`call`].
struct HostContext<'a> {
    host: &'a mut dyn Host,
    panic: Option<Box<dyn Any + Send>>,
}

// It is empty while the host is at work, so the host is never borrowed twice.
thread_local!(static HOST_CONTEXT: Cell<Option<NonNull<()>>> = const { Cell::new(None) });

/// The function through which Lua code reaches the host of the script that is running.
pub fn host_function(lua: &Lua) -> Result<Function> {
    // SAFETY: `serve` keeps to the stack that a C function is given.
    unsafe { lua.create_c_function(serve) }
}

/// Sets the read-only globals `KEYS` and `ARGV`, and calls `runner` with `script`.
pub(crate) fn call<R: FromLuaMulti>(
    lua: &Lua,
    [runner, script]: [&Function; 2],
    [keys, arguments]: [&[&[u8]]; 2],
    host: &mut dyn Host,
) -> Result<R> {
    /// Puts back the earlier context, even when a panic passes through.
    struct Restore(Option<NonNull<()>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOST_CONTEXT.set(self.0);
        }
    }
    let mut context = HostContext { host, panic: None };
    let restore = Restore(HOST_CONTEXT.replace(Some(NonNull::from(&mut context).cast())));
    // SAFETY: the closure runs protected, with the two functions on a stack that has room for 20 more values. It
    // adds three at most.
    let results = unsafe {
        lua.exec_raw((runner, script), |state| {
            push_list(state, arguments);
            push_list(state, keys);
            ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 0);
            ffi::lua_rawsetfield(state, ffi::LUA_GLOBALSINDEX, c"KEYS".as_ptr());
            ffi::lua_rawsetfield(state, ffi::LUA_GLOBALSINDEX, c"ARGV".as_ptr());
            ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 1);
            ffi::lua_call(state, 1, ffi::LUA_MULTRET);
        })
    };
    drop(restore);
    context.panic.map_or(results, |panic| resume_unwind(panic))
}

unsafe extern "C-unwind" fn serve(state: *mut lua_State) -> c_int {
    let Some(pointer) = HOST_CONTEXT.take() else { return 0 };
    // SAFETY: `call` is further up this thread's stack, and does not touch the context meanwhile.
    let context = unsafe { pointer.cast::<HostContext>().as_mut() };
    let host = &mut *context.host;
    let served = catch_unwind(AssertUnwindSafe(move || {
        // SAFETY: the positions are those of this call's arguments, which stay on the stack until it returns.
        let arguments: SmallVec<[_; 8]> =
            unsafe { (1..=ffi::lua_gettop(state)).map(|index| scalar_at(state, index)).collect() };
        { host }.serve(&arguments)
    }));
    let (value, kind) = match served {
        Ok(answer) => answer,
        // The host stays out of reach for the rest of the run.
        Err(panic) => {
            context.panic = Some(panic);
            return 0;
        }
    };
    HOST_CONTEXT.set(Some(pointer));
    // SAFETY: a C function has room for 20 values, and no Lua code runs while the text is copied.
    unsafe {
        push(state, value);
        push(state, Scalar::Number(kind.into()));
    }
    2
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

/// # Safety
/// The stack must have room for two values, within a protected call.
unsafe fn push_list(state: *mut lua_State, items: &[&[u8]]) {
    // SAFETY: as the caller promises. Luau raises an error for a table that is too large.
    unsafe {
        ffi::lua_createtable(state, c_int::try_from(items.len()).unwrap_or(c_int::MAX), 0);
        for (index, item) in (1..).zip(items) {
            push(state, Scalar::Text(item));
            ffi::lua_rawseti(state, -2, index);
        }
    }
}
