//! CLIENT REPLY: running commands without answering them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyMode {
    On,
    Off,
    /// For this many commands, of which the first is the one that asked.
    Skipped(u8),
}

impl ReplyMode {
    /// Moves on by one command, and says whether that one is answered.
    #[inline]
    pub(crate) fn advance(&mut self) -> bool {
        let is_answered = *self == Self::On;
        if let Self::Skipped(count) = *self {
            *self = if count > 1 { Self::Skipped(count - 1) } else { Self::On };
        }
        is_answered
    }
}
