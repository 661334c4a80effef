//! MONITOR: a line for every command that is run.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::RwLock;
use tidewall_spec::ADMIN;

use super::shown_arguments;
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::state::clients::Client;

/// A line is cut after this many bytes, since escaping can make a large value four times larger.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Monitors {
    clients: RwLock<Vec<Arc<Client>>>,
    are_listening: AtomicBool,
}

/// A client gets the lines until this is dropped.
pub(super) struct Monitoring(Arc<Monitors>, u64);

impl Monitors {
    #[inline(always)]
    pub(super) fn are_listening(&self) -> bool {
        self.are_listening.load(Relaxed)
    }

    #[cold]
    pub(super) fn show(&self, call: &Call) {
        if call.command.has(ADMIN) {
            return;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let connection = &call.connection;
        let caller = if connection.script.is_some() {
            "lua".into()
        } else {
            connection.client.addresses.peer.to_string()
        };
        let mut line = format!("+{}.{:06} [{} {caller}]", now.as_secs(), now.subsec_micros(), connection.db)
            .into_bytes();
        for argument in shown_arguments(call) {
            let Some(room) = LONGEST_LINE.checked_sub(line.len()) else { break };
            line.extend(b" \"");
            for &byte in &argument[..argument.len().min(room)] {
                let _ = match byte {
                    b'\'' => line.write_all(b"'"),
                    _ => write!(line, "{}", byte.escape_ascii()),
                };
            }
            line.push(b'"');
        }
        line.extend(b"\r\n");
        let line = Bytes::from(line);
        self.clients.read().iter().for_each(|client| client.push(line.clone()));
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Client>>)) {
        let mut clients = self.clients.write();
        change(&mut clients);
        self.are_listening.store(!clients.is_empty(), Relaxed);
    }
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        self.0.change(|clients| clients.retain(|client| client.id != self.1));
    }
}

pub(super) fn monitor(call: &mut Call) -> Done {
    let monitors = &call.server.diagnostics.monitors;
    let client = &call.connection.client;
    call.connection.diagnostics.monitoring.get_or_insert_with(|| {
        monitors.change(|clients| clients.push(Arc::clone(client)));
        client.profile.lock().is_monitor = true;
        Monitoring(Arc::clone(monitors), client.id)
    });
    call.out.ok();
    Ok(())
}
