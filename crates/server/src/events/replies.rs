//! CLIENT REPLY: running commands without answering them.

use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, SYNTAX};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Replies {
    #[default]
    On,
    Off,
    /// For this many commands, of which the first is the one that asked.
    Skipped(u8),
}

impl Replies {
    /// Moves on by one command, and says whether that one is answered.
    pub(super) fn advance(&mut self) -> bool {
        let is_answered = *self == Self::On;
        if let Self::Skipped(count) = *self {
            *self = if count > 1 { Self::Skipped(count - 1) } else { Self::On };
        }
        is_answered
    }
}

pub(crate) fn reply(call: &mut Call) -> Done {
    let events = &mut call.connection.events;
    events.replies = match word(call.args[2]).as_slice() {
        b"on" => Replies::On,
        b"skip" if events.replies != Replies::Off => Replies::Skipped(2),
        b"skip" | b"off" => Replies::Off,
        _ => return Err(SYNTAX),
    };
    events.is_engaged = true;
    call.out.ok();
    Ok(())
}
