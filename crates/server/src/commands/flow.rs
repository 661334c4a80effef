//! CLIENT PAUSE, UNPAUSE and REPLY.

use tidewall_resp::parse_integer;

use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::exec::hooks::replies::ReplyMode;
use crate::state::events::pause::PauseMode;

pub(super) fn pause(call: &mut Call) -> Done {
    let mode = match &call.args[3..] {
        [] => PauseMode::All,
        [mode] => match word(mode).as_slice() {
            b"all" => PauseMode::All,
            b"write" => PauseMode::Writes,
            _ => return Err(Fail::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        },
        _ => {
            return Err(Fail::fixed(
                "ERR unknown subcommand or wrong number of arguments for 'pause'. Try CLIENT HELP.",
            ));
        }
    };
    let until = match parse_integer(call.args[2]) {
        None => return Err(Fail::fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => return Err(Fail::fixed("ERR timeout is negative")),
        Some(millis) => {
            millis.checked_add(call.now as i64).ok_or(Fail::fixed("ERR timeout is out of range"))?
        }
    };
    call.server.observed.events.pause.begin(mode, call.now, until as u64);
    call.out.ok();
    Ok(())
}

pub(super) fn unpause(call: &mut Call) -> Done {
    call.server.observed.events.pause.end();
    call.out.ok();
    Ok(())
}

pub(super) fn reply(call: &mut Call) -> Done {
    let mode = &mut call.connection.reply_mode;
    *mode = match word(call.args[2]).as_slice() {
        b"on" => ReplyMode::On,
        b"skip" if *mode != ReplyMode::Off => ReplyMode::Skipped(2),
        b"skip" | b"off" => ReplyMode::Off,
        _ => return Err(SYNTAX),
    };
    call.out.ok();
    Ok(())
}
