//! XGROUP: making and removing groups and consumers.

use tidewall_store::Locked;
use tidewall_types::stream::{Consumer, Group, Id, Stream};

use super::{edit_group, ids, no_group, notify_of_consumer, peek, subcommand_syntax};
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

const NO_KEY: Fail = Fail::fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
     option to create an empty stream automatically.",
);

/// The options of CREATE, of which SETID has the second.
#[derive(Default)]
struct Options {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(args: &[&[u8]]) -> Result<Self, Fail> {
        let mut options = Self::default();
        let mut rest = &args[5..];
        while let Some(name) = rest.split_off_first() {
            match word(name).as_slice() {
                b"mkstream" if args[1].eq_ignore_ascii_case(b"create") => options.makes_stream = true,
                b"entriesread" => {
                    let count = integer(rest.split_off_first().ok_or_else(|| subcommand_syntax(args))?)?;
                    if count < -1 {
                        return Err(Fail::fixed("ERR value for ENTRIESREAD must be positive or -1"));
                    }
                    options.entries_read = count.try_into().ok();
                }
                _ => return Err(subcommand_syntax(args)),
            }
        }
        Ok(options)
    }
}

/// The stream, which must have the command's group.
fn with_group<'l>(call: &Call, locked: &'l mut Locked) -> Result<(&'l Stream, &'l Group), Fail> {
    let stream = peek(locked, &call.keys[0])?.ok_or(NO_KEY)?;
    Ok((stream, stream.group(call.args[3]).ok_or_else(|| no_group(call.args))?))
}

pub(super) fn create(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    let name = call.args[3];
    let options = Options::parse(call.args)?;
    let stream = peek(locked, key)?;
    if stream.is_none() && !options.makes_stream {
        return Err(NO_KEY);
    }
    if call.args.len() > 8 {
        return Err(subcommand_syntax(call.args));
    }
    let id = match call.args[4] {
        b"$" => stream.map_or(Id::MIN, |stream| stream.log.last_id),
        id => ids::exact(id)?,
    };
    if stream.is_some_and(|stream| stream.group(name).is_some()) {
        return Err(Fail::fixed("BUSYGROUP Consumer Group name already exists"));
    }
    let is_new_key = stream.is_none();
    call.edit(locked, 0, Group::memory_for(name), |stream: &mut Stream| {
        (stream.add_group(name, Group::new(id, options.entries_read)), is_new_key)
    })?;
    call.notify(Class::Stream, "xgroup-create", key);
    call.out.ok();
    Ok(())
}

pub(super) fn set_id(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    let options = Options::parse(call.args)?;
    let (stream, _) = with_group(call, locked)?;
    let id = match call.args[4] {
        _ if call.args.len() > 7 => return Err(subcommand_syntax(call.args)),
        b"$" => stream.log.last_id,
        id => ids::bound(id, 0)?,
    };
    edit_group(locked, key, call.args[3], |group, _| {
        group.last_delivered = id;
        group.entries_read = options.entries_read;
    })?;
    call.notify(Class::Stream, "xgroup-setid", key);
    call.out.ok();
    Ok(())
}

pub(super) fn destroy(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    peek(locked, key)?.ok_or(NO_KEY)?;
    let existed =
        call.edit(locked, 0, 0, |stream: &mut Stream| (stream.remove_group(call.args[3]), false))?;
    if existed {
        call.notify(Class::Stream, "xgroup-destroy", key);
        call.server.observed.blocked.note_write(|| Some(call.connection.db), Some(key.bytes()));
    }
    call.out.integer(u8::from(existed));
    Ok(())
}

pub(super) fn create_consumer(call: &mut Call, locked: &mut Locked) -> Done {
    let name = call.args[4];
    let is_new = with_group(call, locked)?.1.consumer(name).is_none();
    if is_new {
        call.edit(locked, 0, Consumer::memory_for(name), |stream: &mut Stream| {
            (stream.edit_group(call.args[3], |group, _| group.add_consumer(name, call.now, None)), false)
        })?;
        notify_of_consumer(call, &call.keys[0]);
    }
    call.out.integer(u8::from(is_new));
    Ok(())
}

pub(super) fn delete_consumer(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    with_group(call, locked)?;
    let pending =
        edit_group(locked, key, call.args[3], |group, _| group.remove_consumer(call.args[4]))?.flatten();
    if pending.is_some() {
        call.notify(Class::Stream, "xgroup-delconsumer", key);
    }
    call.out.integer(pending.unwrap_or(0));
    Ok(())
}
