//! ACL LOG: the latest refusals, with repeats counted together.

use std::collections::VecDeque;

use tidewall_resp::{Output, quoted};

/// A refusal counts as a repeat of one of this many, if it comes within this many milliseconds.
const REPEATS_AMONG: usize = 10;
const REPEATS_WITHIN: u64 = 60_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

#[derive(PartialEq)]
pub struct Refusal {
    reason: Reason,
    context: &'static str,
    object: String,
    user: String,
}

impl Refusal {
    /// `context` is where it happened, such as `toplevel`, and `object` is what was asked for.
    pub fn new(reason: Reason, context: &'static str, object: &[u8], user: &[u8]) -> Self {
        Self { reason, context, object: quoted(object).into(), user: quoted(user).into() }
    }
}

/// How many refusals there have been, for each reason.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub auth: u64,
    pub command: u64,
    pub key: u64,
    pub channel: u64,
}

struct Entry {
    refusal: Refusal,
    id: u64,
    count: u64,
    client: String,
    created: u64,
    updated: u64,
}

#[derive(Default)]
pub struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    pub totals: Totals,
}

impl Log {
    pub fn add(&mut self, refusal: Refusal, client: String, now: u64, capacity: usize) {
        match refusal.reason {
            Reason::Auth => self.totals.auth += 1,
            Reason::Command => self.totals.command += 1,
            Reason::Key => self.totals.key += 1,
            Reason::Channel => self.totals.channel += 1,
        }
        let is_same =
            |entry: &Entry| entry.refusal == refusal && now.abs_diff(entry.updated) <= REPEATS_WITHIN;
        let same = self.entries.iter().take(REPEATS_AMONG).position(is_same);
        let entry = match same.and_then(|index| self.entries.remove(index)) {
            Some(earlier) => Entry { count: earlier.count + 1, client, updated: now, ..earlier },
            None => {
                self.next_id += 1;
                Entry { refusal, id: self.next_id - 1, count: 1, client, created: now, updated: now }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(capacity);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn reply(&self, most: usize, now: u64, out: &mut Output) {
        out.array(self.entries.len().min(most));
        for Entry { refusal, id, count, client, created, updated } in self.entries.iter().take(most) {
            let reason = ["auth", "command", "key", "channel"][refusal.reason as usize];
            out.map(10);
            out.bulk("count");
            out.integer(*count);
            for text in [
                "reason",
                reason,
                "context",
                refusal.context,
                "object",
                &refusal.object,
                "username",
                &refusal.user,
            ] {
                out.bulk(text);
            }
            out.bulk("age-seconds");
            out.double(now.saturating_sub(*updated) as f64 / 1000.0);
            out.bulk("client-info");
            out.bulk(client);
            for (name, number) in
                [("entry-id", id), ("timestamp-created", created), ("timestamp-last-updated", updated)]
            {
                out.bulk(name);
                out.integer(*number);
            }
        }
    }
}
