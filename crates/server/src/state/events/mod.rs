//! Telling clients what happens: pub/sub, keyspace notifications and client tracking. Also CLIENT PAUSE.
//!
//! The locks here are taken under those of the store's shards, and never the other way round.

pub(crate) mod channels;
mod frame;
pub(crate) mod notifications;
pub(crate) mod pause;
pub(crate) mod tracking;

use tidewall_settings::Settings;
use tidewall_store::{Change, Store};

use self::channels::{Channels, TOPICS, Topic};
pub(crate) use self::notifications::Class;
use self::notifications::Notifications;
use self::pause::Pause;
use self::tracking::Tracking;

#[derive(Default)]
pub(crate) struct Events {
    pub channels: Channels,
    pub notifications: Notifications,
    pub tracking: Tracking,
    pub pause: Pause,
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

impl Events {
    pub(crate) fn configure(&self, settings: &Settings, store: &Store) {
        self.notifications.configure(&settings.notify_keyspace_events, store);
        self.tracking.configure(settings, store);
    }

    #[inline]
    pub(crate) fn is_interested(&self) -> bool {
        self.tracking.is_on() || self.notifications.follows_store()
    }

    pub(crate) fn key_changed(&self, db: usize, key: &[u8], change: Change) {
        if self.tracking.is_on() {
            self.tracking.key_changed(key, change);
        }
        self.notify_of_change(db, key, change);
    }

    /// Tracking goes by names alone, so it makes no difference which database it is.
    pub(crate) fn database_changed(&self, _db: usize) {
        if self.tracking.is_on() {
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
}
