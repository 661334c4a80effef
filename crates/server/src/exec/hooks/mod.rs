//! Everything that may happen around a command besides its handler.
//!
//! A hook runs only if its bit is in the mask of [`Hooks::active`], and the fast path is taken only if that mask is
//! empty. So the fast path cannot skip a hook. It leaves the keys of strict sources alone, which have one more.

pub(crate) mod busy;
pub(crate) mod diagnostics;
mod misses;
mod pause;
pub(crate) mod replies;
mod save_failing;
mod script;
pub(crate) mod strict;
pub(crate) mod tracking;
mod trust;

use bitflags::bitflags;
use tidewall_resp::Mark;
use tidewall_spec::{NO_AUTH, PRELOADS, READ, SUBSCRIBES, WHILE_SUBSCRIBED};

use self::replies::ReplyMode;
use crate::exec::access;
use crate::exec::call::Call;
use crate::exec::connection::Connection;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;
use crate::state::server::Server;

bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Hooks: u16 {
        /// The client has not logged in.
        const LOGIN = 1;
        /// Its user may not do everything.
        const ACL = 1 << 1;
        /// The last background save failed.
        const SAVE_FAILING = 1 << 2;
        /// Another thread has had the store for long.
        const BUSY = 1 << 3;
        /// A script is calling the command.
        const SCRIPT = 1 << 4;
        const SUBSCRIBER = 1 << 5;
        const PAUSE = 1 << 6;
        /// MULTI is open.
        const QUEUE = 1 << 7;
        /// Some client tracks keys.
        const TRACKING = 1 << 8;
        /// `keymiss` notifications are on.
        const MISSES = 1 << 9;
        /// CLIENT REPLY is not ON.
        const SILENCE = 1 << 10;
        const MONITOR = 1 << 11;
        /// The slow log wants even short commands timed.
        const TIMING = 1 << 12;
        /// Replies from the shared Redis are pending, and this one must follow them.
        const REPLY_ORDER = 1 << 13;
        /// Some source is strict. It goes by the call's own routes.
        const STRICT = 1 << 14;
    }
}

impl Hooks {
    #[inline(always)]
    pub(crate) fn active(server: &Server, connection: &Connection) -> Self {
        let events = &server.observed.events;
        Self::LOGIN.when(!connection.is_authenticated(server))
            | Self::ACL.when(!access::is_unrestricted(server, connection))
            | Self::SAVE_FAILING.when(server.persistence.saver.is_failing())
            | Self::BUSY.when(server.shield.store().is_held_long())
            | Self::SCRIPT.when(connection.script.is_some())
            | Self::SUBSCRIBER.when(connection.is_subscribed)
            | Self::PAUSE.when(events.pause.may_be_on())
            | Self::QUEUE.when(connection.transaction.is_open())
            | Self::TRACKING.when(events.tracking.is_on())
            | Self::MISSES.when(events.notifications.wants(Class::Miss))
            | Self::SILENCE.when(connection.reply_mode != ReplyMode::On)
            | Self::MONITOR.when(server.diagnostics.monitors.are_listening())
            | Self::TIMING.when(server.diagnostics.times_every_command())
            | Self::REPLY_ORDER.when(connection.relay.as_ref().is_some_and(|relay| relay.has_pending()))
    }

    #[inline(always)]
    pub(crate) fn of_call(call: &Call) -> Self {
        Self::active(call.server, call.connection) | Self::STRICT.when(call.route_table.has_strict_sources())
    }

    #[inline(always)]
    fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }

    /// Whether the client may send the command at all.
    #[inline]
    pub(crate) fn check_login(self, call: &Call) -> Done {
        if self.contains(Self::LOGIN) && !call.command.has(NO_AUTH) && !call.connection.is_atomic() {
            return Err(Fail::fixed("NOAUTH Authentication required."));
        }
        Ok(())
    }

    /// Refuses the command or makes it wait, before it is queued or run. The order decides which error is given.
    #[inline]
    pub(crate) fn check(self, call: &mut Call) -> Done {
        if self.contains(Self::ACL) {
            access::check(call)?;
        }
        if self.contains(Self::SAVE_FAILING) {
            save_failing::check(call)?;
        }
        if self.contains(Self::BUSY) {
            busy::check(call)?;
        }
        if self.contains(Self::SCRIPT) {
            script::check(call)?;
        }
        if self.contains(Self::SUBSCRIBER) && !call.connection.is_atomic() {
            check_subscriber(call)?;
        }
        if self.contains(Self::PAUSE) && !call.connection.is_atomic() {
            pause::check(call)?;
        }
        if self.contains(Self::STRICT) {
            strict::check(call)?;
        }
        Ok(())
    }

    /// Before a command that is run, and not queued.
    #[inline]
    pub(crate) fn before_run(self, call: &mut Call) {
        if self.contains(Self::TRACKING) {
            tracking::before_run(call);
        }
    }

    /// After such a command has replied or failed.
    #[inline]
    pub(crate) fn after_run(self, call: &mut Call) {
        if self.contains(Self::MISSES) && reads_keys(call) {
            misses::notify(call);
        }
    }

    /// After any reply or error, which starts at `reply`, to a command that the client sent itself.
    #[inline]
    pub(crate) fn after_reply(self, call: &mut Call, reply: Mark, has_succeeded: bool) {
        if self.contains(Self::TRACKING) {
            tracking::after_reply(call);
        }
        // CLIENT REPLY applies to itself, so the mask from before it does not tell.
        let connection = &mut *call.connection;
        let is_push = has_succeeded && call.command.has(SUBSCRIBES);
        if !connection.reply_mode.advance() && !is_push {
            call.out.rewind(reply);
        }
        if connection.closing && connection.registration.take().is_some() {
            // Whoever redirects invalidations here must learn of it now, and not once the socket has closed.
            connection.client.mark_closing();
        }
    }
}

/// A script's declared keys count only when its commands read them.
fn reads_keys(call: &Call) -> bool {
    call.command.has(READ) && !call.command.has(PRELOADS) && !call.keys.is_empty()
}

fn check_subscriber(call: &Call) -> Done {
    if !call.connection.is_in_subscriber_mode() || call.command.has(WHILE_SUBSCRIBED) {
        return Ok(());
    }
    Err(Fail::new(format!(
        "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
        call.command.name
    )))
}
