//! Reading every key in one pipeline, and holding each answer to what was acknowledged before.

use fastrand::Rng;

use super::testbed::Testbed;
use super::writer::Floor;
use crate::consistency::traffic::is_origin_error;
use crate::{Client, Reply, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Promise {
    Strict,
    AfterSync,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Gets,
    Mget,
    Transaction,
}

/// Requests that have been sent.
struct Pipeline {
    node: usize,
    promise: Promise,
    form: Form,
    floors: Vec<Floor>,
}

pub(super) struct Reader<'t> {
    testbed: &'t Testbed,
    /// One for each node.
    clients: [Client; 2],
    random: Rng,
}

impl<'t> Reader<'t> {
    pub fn new(testbed: &'t Testbed, random: Rng) -> Self {
        Self { testbed, clients: testbed.nodes.each_ref().map(|node| node.client()), random }
    }

    pub fn read_once(&mut self) {
        let floors = self.floors();
        let mut node = self.random.usize(..2);
        let promise = match self.random.u8(..21) {
            0..10 => Promise::Strict,
            10..20 => Promise::AfterSync,
            _ => Promise::Nothing,
        };
        if promise == Promise::AfterSync {
            if !self.sync(node) {
                return;
            }
            node = self.random.usize(..2);
        }
        let pipeline = self.send(node, promise, floors);
        self.check(pipeline);
    }

    /// Passes a barrier on the other node, and has its reads waiting when `thaw` is called.
    pub fn read_from_frozen(&mut self, frozen: usize, thaw: impl FnOnce()) {
        let mut floors = Vec::new();
        eventually("a barrier passes without the frozen node", || {
            floors = self.floors();
            self.sync(1 - frozen)
        });
        let pipeline = self.send(frozen, Promise::AfterSync, floors);
        thaw();
        self.check(pipeline);
    }

    fn floors(&self) -> Vec<Floor> {
        let mut floors = Vec::new();
        for zone in &self.testbed.acknowledged {
            let zone = zone.lock().clone();
            zone.add_floors(&mut floors);
        }
        floors
    }

    fn sync(&mut self, node: usize) -> bool {
        let reply = self.clients[node].call(["TW.SYNC"]);
        assert!(reply == Reply::ok() || is_origin_error(&reply), "TW.SYNC gave {reply:?}");
        self.testbed.tally.lock().refused += u64::from(reply != Reply::ok());
        reply == Reply::ok()
    }

    fn send(&mut self, node: usize, promise: Promise, floors: Vec<Floor>) -> Pipeline {
        let prefix = if promise == Promise::Strict { "strict" } else { "eventual" };
        let keys = floors.iter().map(|floor| format!("{prefix}-{}", floor.key));
        let gets = || String::from_iter(keys.clone().map(|key| format!("GET {key}\r\n")));
        let (form, requests) = match self.random.u8(..8) {
            0 => (Form::Mget, format!("MGET {}\r\n", Vec::from_iter(keys.clone()).join(" "))),
            1 => (Form::Transaction, format!("MULTI\r\n{}EXEC\r\n", gets())),
            _ => (Form::Gets, gets()),
        };
        self.clients[node].send_raw(requests);
        Pipeline { node, promise, form, floors }
    }

    fn check(&mut self, pipeline: Pipeline) {
        let Pipeline { node, promise, form, floors } = pipeline;
        let client = &mut self.clients[node];
        let mut read = |count| Vec::from_iter((0..count).map(|_| client.read()));
        let mut replies = read(match form {
            Form::Gets => floors.len(),
            Form::Mget => 1,
            Form::Transaction => floors.len() + 2,
        });
        if !matches!(form, Form::Gets) {
            replies = match replies.pop().expect("there is a reply") {
                Reply::Array(items) => items,
                error => vec![error],
            };
        }
        let mut tally = self.testbed.tally.lock();
        for (Floor { key, version }, reply) in floors.iter().zip(replies) {
            let found = match &reply {
                Reply::Nil => 0,
                Reply::Bulk(_) => reply.text().parse().expect("a version"),
                // A transaction gives up on a key that changes each time that it is loaded.
                Reply::Error(text) if is_origin_error(&reply) || text.contains("is not in memory") => {
                    tally.refused += 1;
                    continue;
                }
                _ => panic!("{key} gave {reply:?}"),
            };
            match promise {
                Promise::Strict => tally.strict_reads += 1,
                Promise::AfterSync => tally.synced_reads += 1,
                Promise::Nothing => tally.stale_without_barrier += u64::from(found < *version),
            }
            if found < *version && promise != Promise::Nothing {
                let read = format!("{promise:?} {form:?} of {key} on node {node}");
                tally.violations.push(format!("{read} gave {found}, after {version} was acknowledged"));
            }
        }
    }
}
