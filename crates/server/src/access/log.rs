//! ACL LOG: the latest refusals, with repeats counted together.

use std::collections::VecDeque;

use tidewall_resp::Output;

/// A refusal counts as a repeat of one of this many, if it comes within this many milliseconds.
const REPEATS_AMONG: usize = 10;
const REPEATS_WITHIN: u64 = 60_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

#[derive(PartialEq)]
pub(super) struct Refusal {
    pub reason: Reason,
    pub context: &'static str,
    pub object: String,
    pub user: String,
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
pub(super) struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    /// By reason.
    pub totals: [u64; 4],
}

impl Log {
    pub(super) fn add(&mut self, refusal: Refusal, client: String, now: u64, most: usize) {
        self.totals[refusal.reason as usize] += 1;
        let is_same =
            |entry: &Entry| entry.refusal == refusal && now.abs_diff(entry.updated) <= REPEATS_WITHIN;
        let same = self.entries.iter().take(REPEATS_AMONG).position(is_same);
        let entry = match same.and_then(|at| self.entries.remove(at)) {
            Some(earlier) => Entry { count: earlier.count + 1, client, updated: now, ..earlier },
            None => {
                self.next_id += 1;
                Entry { refusal, id: self.next_id - 1, count: 1, client, created: now, updated: now }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(most);
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }

    pub(super) fn reply(&self, most: usize, now: u64, out: &mut Output) {
        out.array(self.entries.len().min(most));
        for Entry { refusal, id, count, client, created, updated } in self.entries.iter().take(most) {
            let reason = ["auth", "command", "key", "channel"][refusal.reason as usize];
            out.map(10);
            out.bulk("count");
            out.integer(*count);
            ["reason", reason, "context", refusal.context].into_iter().for_each(|text| out.bulk(text));
            ["object", &refusal.object, "username", &refusal.user]
                .into_iter()
                .for_each(|text| out.bulk(text));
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
