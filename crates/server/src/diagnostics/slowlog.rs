//! SLOWLOG: the latest commands that took longer than a threshold.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_resp::parse_integer;
use tidewall_settings::Settings;
use tidewall_spec::ADMIN;
use tidewall_spec::Routing::Local;

use super::shown_arguments;
use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    row("slowlog|get", -2, ADMIN, Plain(get), Local, "Gives the latest entries: 10, or a count, or all for -1."),
    row("slowlog|len", 2, ADMIN, Plain(len), Local, "Counts the entries."),
    row("slowlog|reset", 2, ADMIN, Plain(reset), Local, "Drops the entries."),
];

const MOST_ARGUMENTS: usize = 32;
const LONGEST_ARGUMENT: usize = 128;
/// The log is not charged to the memory budget, so it is bounded whatever `slowlog-max-len` says.
const MOST_ENTRIES: usize = 1024;

#[derive(Default)]
pub(super) struct SlowLog {
    threshold_micros: AtomicU64,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    most: usize,
    next_id: u64,
}

struct Entry {
    /// Its number, its Unix second and its microseconds.
    numbers: [u64; 3],
    args: Vec<Vec<u8>>,
    peer: String,
    client_name: String,
}

impl SlowLog {
    pub(super) fn configure(&self, settings: &Settings) {
        self.threshold_micros.store(settings.slowlog_log_slower_than.try_into().unwrap_or(u64::MAX), Relaxed);
        let log = &mut *self.log.lock();
        log.most = settings.slowlog_max_len.min(MOST_ENTRIES);
        log.entries.truncate(log.most);
    }

    pub(super) fn note(&self, call: &Call, took: Duration) {
        let micros = took.as_micros() as u64;
        if micros < self.threshold_micros.load(Relaxed) {
            return;
        }
        let cut = |argument: &[u8]| match argument.split_at_checked(LONGEST_ARGUMENT) {
            Some((kept, rest @ [_, ..])) => {
                [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => argument.to_vec(),
        };
        let mut args: Vec<_> = shown_arguments(call).take(MOST_ARGUMENTS).map(cut).collect();
        if call.args.len() > MOST_ARGUMENTS {
            args[MOST_ARGUMENTS - 1] =
                format!("... ({} more arguments)", call.args.len() - MOST_ARGUMENTS + 1).into();
        }
        let client = &call.connection.client;
        let peer = client.addresses.peer.to_string();
        let client_name = client.profile.lock().name.clone();
        let log = &mut *self.log.lock();
        log.entries.push_front(Entry {
            numbers: [log.next_id, call.now / 1000, micros],
            args,
            peer,
            client_name,
        });
        log.entries.truncate(log.most);
        log.next_id += 1;
    }
}

fn get(call: &mut Call) -> Done {
    let count = match call.args[2..] {
        [] => Some(10),
        [count] => parse_integer(count).filter(|&count| count >= -1),
        _ => return Err(Fail::arity(call.command.name)),
    };
    let count = count.ok_or(Fail::fixed("ERR count should be greater than or equal to -1"))?;
    let log = call.server.diagnostics.slowlog.log.lock();
    let out = &mut *call.out;
    let entries = log.entries.iter().take(count.try_into().unwrap_or(usize::MAX));
    out.array(entries.len());
    for entry in entries {
        out.array(6);
        entry.numbers.iter().for_each(|&number| out.integer(number));
        out.array(entry.args.len());
        entry.args.iter().for_each(|argument| out.bulk(argument));
        out.bulk(&entry.peer);
        out.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(call: &mut Call) -> Done {
    call.out.integer(call.server.diagnostics.slowlog.log.lock().entries.len());
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    call.server.diagnostics.slowlog.log.lock().entries.clear();
    call.out.ok();
    Ok(())
}
