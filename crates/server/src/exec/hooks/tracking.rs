//! Client tracking around a command: entering the keys that it reads, and sending together what it invalidates.
//!
//! A key is entered before it is read, so every change that the read did not see is reported. What is pushed
//! to a client while its command runs follows the reply, unless the command is a flush.

use std::collections::BTreeSet;

use tidewall_spec::KEEPS_CACHING;

use super::reads_keys;
use super::replies::ReplyMode;
use super::trust::{self, Trust};
use crate::exec::call::Call;
use crate::exec::lock::Shards;
use crate::state::events::channels::Name;
use crate::state::events::tracking::{self, Mode};

#[derive(Default)]
pub(crate) struct ClientTracking {
    /// Present while tracking is on.
    pub mode: Option<Mode>,
    /// CLIENT CACHING has made an exception of the next command.
    pub is_excepted: bool,
    /// Keys whose answers must not be kept, to invalidate after the reply.
    untrusted: BTreeSet<Name>,
    has_batch: bool,
}

impl ClientTracking {
    /// What CLIENT CACHING has said of the running command.
    pub(crate) fn caching(&self) -> Option<bool> {
        self.is_excepted.then_some(self.mode == Some(Mode::OptIn))
    }
}

pub(super) fn before_run(call: &mut Call) {
    let connection = &mut *call.connection;
    if !connection.is_atomic() {
        connection.tracking.untrusted.clear();
        connection.tracking.has_batch = true;
        tracking::begin_batch(connection.client.id);
    }
    let is_cached = match connection.tracking.mode {
        None => false,
        Some(Mode::OptIn) => connection.tracking.is_excepted,
        Some(Mode::OptOut) => !connection.tracking.is_excepted,
        Some(Mode::Reads | Mode::Broadcast) => true,
    };
    if is_cached && reads_keys(call) {
        for index in 0..call.keys.len() {
            track(call, index);
        }
    }
}

fn track(call: &mut Call, index: usize) {
    let observed = &call.server.observed;
    let tracking = &observed.events.tracking;
    let client = call.connection.client.id;
    let key = call.keys[index].bytes();
    if !call.is_local(index) || !tracking.registry.lock().note_read(client, key) {
        return;
    }
    if call.routes[index].is_none() && !tracking.expires_lazily() {
        return;
    }
    // One key at a time, so that a long MGET does not take all of its locks for each.
    let keys = call.keys;
    call.keys = &keys[index..=index];
    let trust = call.with_lock(Shards::OfKeys, |call, locked| {
        call.keys = keys;
        Ok(trust::of_answer(call, locked, index))
    });
    call.keys = keys;
    match trust {
        // After a reload the command is parsed again, and comes back here.
        Ok(Trust::Full) | Err(_) => {}
        Ok(Trust::For(life)) => tracking::invalidate_after(observed, client, key, life),
        Ok(Trust::None) => {
            let is_atomic = call.connection.is_atomic();
            let untrusted = &mut call.connection.tracking.untrusted;
            untrusted.insert(key.into());
            // A script may read any number of keys. What is pushed waits for its reply all the same.
            if is_atomic {
                tracking.registry.lock().invalidate_for(client, &std::mem::take(untrusted));
            }
        }
    }
}

/// For a flush, whose invalidation Redis sends ahead of the reply. Call it before anything is written.
pub(crate) fn push_before_reply(call: &mut Call) {
    let connection = &mut *call.connection;
    // Otherwise what is written may be dropped, or become a part of a larger reply.
    let is_sent_as_written =
        connection.reply_mode == ReplyMode::On && !connection.is_atomic() && connection.relay.is_none();
    if is_sent_as_written && std::mem::take(&mut connection.tracking.has_batch) {
        call.server.observed.events.tracking.finish_batch();
        connection.client.inbox.deliver(call.out);
    }
}

pub(super) fn after_reply(call: &mut Call) {
    let tracking = &call.server.observed.events.tracking;
    let connection = &mut *call.connection;
    if std::mem::take(&mut connection.tracking.has_batch) {
        tracking.finish_batch();
    }
    let untrusted = std::mem::take(&mut connection.tracking.untrusted);
    if !untrusted.is_empty() {
        tracking.registry.lock().invalidate_for(connection.client.id, &untrusted);
    }
    connection.tracking.is_excepted &= connection.transaction.is_open() || call.command.has(KEEPS_CACHING);
}
