//! MONITOR: a line for every command that is run.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::RwLock;
use tidewall_spec::ADMIN;

use super::Invocation;
use crate::state::clients::Client;

/// A line is cut after this many bytes, since escaping can make a large value four times larger.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Monitors {
    clients: RwLock<Vec<Arc<Client>>>,
    are_listening: AtomicBool,
}

/// A client gets the lines until this is dropped.
pub(crate) struct Monitoring {
    monitors: Arc<Monitors>,
    client: u64,
}

impl Monitors {
    #[inline(always)]
    pub(crate) fn are_listening(&self) -> bool {
        self.are_listening.load(Relaxed)
    }

    pub(crate) fn add(self: &Arc<Self>, client: &Arc<Client>) -> Monitoring {
        self.change(|clients| clients.push(Arc::clone(client)));
        Monitoring { monitors: Arc::clone(self), client: client.id }
    }

    pub(crate) fn show(&self, invocation: &Invocation) {
        if invocation.spec.has(ADMIN) {
            return;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let caller = if invocation.is_from_script {
            "lua".into()
        } else {
            invocation.client.addresses.peer.to_string()
        };
        let mut line = format!("+{}.{:06} [{} {caller}]", now.as_secs(), now.subsec_micros(), invocation.db)
            .into_bytes();
        for argument in invocation.shown_arguments() {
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
        for client in self.clients.read().iter() {
            client.push(line.clone());
        }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Client>>)) {
        let mut clients = self.clients.write();
        change(&mut clients);
        self.are_listening.store(!clients.is_empty(), Relaxed);
    }
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        self.monitors.change(|clients| clients.retain(|client| client.id != self.client));
    }
}
