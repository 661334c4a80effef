//! A client's line in CLIENT LIST and in the ACL log.

use std::sync::atomic::Ordering::Relaxed;

use tidewall_acl::DEFAULT_USER;
use tidewall_spec::Spec;

use crate::state::clients::{Address, Client, Profile};
use crate::state::events::tracking::Status;
use crate::state::server::Server;

impl Profile {
    pub(crate) fn user_name(&self) -> &str {
        if self.user.is_empty() { DEFAULT_USER } else { &self.user }
    }
}

impl Client {
    pub(crate) fn age_seconds(&self, now: u64) -> u64 {
        now.saturating_sub(self.connected_at) / 1000
    }
}

fn flags(client: &Client, profile: &Profile, tracking: Option<&Status>) -> String {
    let all = [
        ('O', profile.is_monitor),
        ('P', profile.subscriptions != [0; 3]),
        ('x', client.queued_commands.load(Relaxed) >= 0),
        ('b', client.is_loading.load(Relaxed)),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|status| status.is_broken)),
        ('B', tracking.is_some_and(|status| status.is_broadcast)),
        ('U', matches!(client.addresses.peer, Address::Unix(_))),
    ];
    let flags: String = all.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

impl Server {
    /// Redis's fields, with fixed values for what Tidewall lacks, since clients parse them all.
    /// `running` is the command that the client is running, if it is the one that asks.
    pub(crate) fn describe_client(&self, client: &Client, running: Option<&Spec>, now: u64) -> String {
        let profile = client.profile.lock().clone();
        let input = client.input_bytes.load(Relaxed);
        let output = client.output_bytes.load(Relaxed) + client.inbox.bytes();
        let [sub, psub, ssub] = profile.subscriptions;
        let tracking = self.observed.events.tracking.status(client.id);
        format!(
            "id={} addr={} laddr={} fd=-1 name={} age={} idle={} flags={} db={} sub={sub} psub={psub} ssub={ssub} \
             multi={} watch={} qbuf={input} qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={output} \
             tot-mem={} events=r cmd={} user={} redir={} resp={} lib-name={} lib-ver={}\n",
            client.id,
            client.addresses.peer,
            client.addresses.local,
            profile.name,
            client.age_seconds(now),
            if running.is_some() { 0 } else { now.saturating_sub(client.active_at.load(Relaxed)) / 1000 },
            flags(client, &profile, tracking.as_ref()),
            profile.db,
            client.queued_commands.load(Relaxed),
            client.watched_keys.load(Relaxed),
            input + output,
            running.map(|command| command.name).or(profile.last_command).unwrap_or("NULL"),
            profile.user_name(),
            tracking.map_or(-1, |status| status.redirect as i64),
            profile.protocol as u8,
            profile.library,
            profile.library_version,
        )
    }
}
