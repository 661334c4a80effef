//! Telling clients what happens: pub/sub, keyspace notifications and client tracking. The hooks around each
//! command also serve CLIENT PAUSE and CLIENT REPLY.
//!
//! The locks here are taken under those of the store's shards, and never the other way round.

mod channels;
mod frame;
mod notifications;
pub(crate) mod pause;
mod pubsub;
pub(crate) mod replies;
pub(crate) mod tracking;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_resp::{Mark, Protocol};
use tidewall_settings::Settings;
use tidewall_spec::{PRELOADS, READ, UNQUEUED};
use tidewall_store::{Change, Store};

use self::channels::{Channels, TOPICS, Topic};
pub(crate) use self::notifications::Class;
use self::notifications::Notifications;
use self::pause::Pause;
pub(crate) use self::pubsub::COMMANDS;
use self::replies::Replies;
use self::tracking::{ClientTracking, Tracking};
use crate::exec::call::Call;
use crate::exec::connection::Connection;
use crate::exec::fail::Done;
use crate::state::observed::Observed;
use crate::state::server::Server;

/// Reasons to look at the commands of every client.
const PAUSED: u8 = 1;
const TRACKED: u8 = 1 << 1;
const MISSES: u8 = 1 << 2;

#[derive(Default)]
pub(crate) struct Events {
    concerns: AtomicU8,
    channels: Channels,
    notifications: Notifications,
    pub tracking: Tracking,
    pause: Pause,
}

/// For INFO, under its names.
pub(crate) struct Figures {
    pub pubsub_clients: usize,
    pub pubsub_channels: usize,
    pub pubsub_patterns: usize,
    pub pubsubshard_channels: usize,
    pub tracking_clients: usize,
    pub tracking_total_keys: usize,
    pub tracking_total_items: usize,
    pub tracking_total_prefixes: usize,
}

#[derive(Default)]
pub(crate) struct ClientEvents {
    /// Whether the hooks have anything to do for this connection.
    is_engaged: bool,
    is_subscribed: bool,
    /// The command passed its checks, and was not queued.
    has_begun: bool,
    /// Its output is pushes, which CLIENT REPLY does not silence.
    has_pushed: bool,
    replies: Replies,
    tracking: ClientTracking,
    /// The number of the pause in which MULTI last came.
    multi_in_pause: u64,
    enrolment: Option<Enrolment>,
}

impl ClientEvents {
    /// What CLIENT CACHING has said of the running command.
    pub(crate) fn caching(&self) -> Option<bool> {
        self.tracking.caching()
    }
}

/// Ends a client's subscriptions and tracking when its connection goes.
struct Enrolment {
    observed: Arc<Observed>,
    client: u64,
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.observed.events.channels.remove_all(self.client);
        self.observed.events.stop_tracking(self.client);
    }
}

fn enrol(call: &mut Call) {
    let events = &mut call.connection.events;
    let client = call.connection.client.id;
    events.enrolment.get_or_insert_with(|| Enrolment { observed: Arc::clone(&call.server.observed), client });
    events.is_engaged = true;
}

impl Events {
    pub(crate) fn configure(&self, settings: &Settings, store: &Store) {
        self.notifications.configure(&settings.notify_keyspace_events, store);
        self.set_concern(MISSES, self.notifications.wants(Class::Miss));
        self.tracking.configure(settings, store);
    }

    #[inline(always)]
    pub(crate) fn is_interested(&self) -> bool {
        self.has_concern(TRACKED) || self.notifications.follows_store()
    }

    pub(crate) fn key_changed(&self, db: usize, key: &[u8], change: Change) {
        if self.has_concern(TRACKED) {
            self.tracking.key_changed(key, change);
        }
        self.notify_of_change(db, key, change);
    }

    /// Tracking goes by names alone, so it makes no difference which database it is.
    pub(crate) fn database_changed(&self, _db: usize) {
        if self.has_concern(TRACKED) {
            self.tracking.all_changed();
        }
    }

    /// Whether `allows` accepts each of the client's subscriptions, given its name and whether it is a pattern.
    pub(crate) fn listens_only_to(&self, client: u64, allows: impl Fn(&[u8], bool) -> bool) -> bool {
        let is_allowed = |topic| {
            self.channels.held_by(client, topic).iter().all(|name| allows(name, topic == Topic::Pattern))
        };
        TOPICS.into_iter().all(is_allowed)
    }

    pub(crate) fn figures(&self) -> Figures {
        let [pubsub_channels, pubsub_patterns, pubsubshard_channels] =
            TOPICS.map(|topic| self.channels.count_names(topic));
        let [tracking_clients, tracking_total_keys, tracking_total_items, tracking_total_prefixes] =
            self.tracking.counts();
        Figures {
            pubsub_clients: self.channels.count_clients(),
            pubsub_channels,
            pubsub_patterns,
            pubsubshard_channels,
            tracking_clients,
            tracking_total_keys,
            tracking_total_items,
            tracking_total_prefixes,
        }
    }

    #[inline(always)]
    fn has_concern(&self, concerns: u8) -> bool {
        self.concerns.load(Relaxed) & concerns != 0
    }

    fn set_concern(&self, concern: u8, is_on: bool) {
        match is_on {
            true => self.concerns.fetch_or(concern, Relaxed),
            false => self.concerns.fetch_and(!concern, Relaxed),
        };
    }
}

/// Runs before every command that passed its checks, also those of transactions and scripts.
#[inline(always)]
pub(crate) fn before_command(call: &mut Call) -> Done {
    if are_involved(call.server, call.connection) { begin(call) } else { Ok(()) }
}

#[inline(always)]
pub(crate) fn are_involved(server: &Server, connection: &Connection) -> bool {
    connection.events.is_engaged || server.observed.events.has_concern(u8::MAX)
}

/// Runs after every command's reply or error, which starts at `reply`.
#[inline(always)]
pub(crate) fn after_command(call: &mut Call, reply: Mark) {
    if call.connection.events.is_engaged {
        finish(call, reply);
    }
}

/// For a reply that is written without running a command. Says whether CLIENT REPLY lets it be sent.
pub(crate) fn is_answered(connection: &mut Connection) -> bool {
    connection.events.replies.advance()
}

fn is_in_subscriber_mode(call: &Call) -> bool {
    call.connection.events.is_subscribed && call.connection.protocol == Protocol::Resp2
}

/// A script's declared keys count only when its commands read them.
fn reads_keys(call: &Call) -> bool {
    call.command.has(READ) && !call.command.has(PRELOADS) && !call.keys.is_empty()
}

#[inline(never)]
fn begin(call: &mut Call) -> Done {
    if !call.connection.is_atomic() {
        if is_in_subscriber_mode(call) {
            pubsub::check_while_subscribed(call.command)?;
        }
        if call.server.observed.events.has_concern(PAUSED) {
            pause::hold(call)?;
        }
    }
    if !call.connection.transaction.is_open() || call.command.has(UNQUEUED) {
        call.connection.events.is_engaged = true;
        call.connection.events.has_begun = true;
        tracking::begin(call);
    }
    Ok(())
}

#[inline(never)]
fn finish(call: &mut Call, reply: Mark) {
    let has_pushed = std::mem::take(&mut call.connection.events.has_pushed);
    if std::mem::take(&mut call.connection.events.has_begun) {
        if call.server.observed.events.has_concern(MISSES) && reads_keys(call) {
            notifications::notify_of_misses(call);
        }
        if is_in_subscriber_mode(call) && call.command.name == "ping" && call.args.len() <= 2 {
            call.out.rewind(reply);
            call.out.array(2);
            call.out.bulk("pong");
            call.out.bulk(call.args.get(1).copied().unwrap_or_default());
        }
    }
    if call.connection.is_atomic() {
        return;
    }
    tracking::finish(call);
    let events = &mut call.connection.events;
    if !events.replies.advance() && !has_pushed {
        call.out.rewind(reply);
    }
    events.is_engaged = events.is_subscribed || events.tracking.is_on() || events.replies != Replies::On;
    if call.connection.closing && events.enrolment.take().is_some() {
        // Whoever redirects invalidations here must learn of it now, and not once the socket has closed.
        call.connection.client.mark_closing();
    }
}

/// For RESET.
pub(crate) fn reset(call: &mut Call) {
    tracking::stop(call);
    pubsub::leave_all(call);
    call.connection.events.replies = Replies::On;
}
