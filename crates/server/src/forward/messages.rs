//! What the nodes of a fleet tell each other about forwarded commands.
//!
//! A message is one of the letters below, followed by its subject. Other letters are ignored.

use std::time::Duration;

use tidewall_resp::Reply;
use tidewall_upstream::{ConnectionState, Node, Target, UpstreamHandle, UpstreamRequest, encode_request};
use tokio::time::timeout;

use super::scripts;
use crate::state::fleet::Fleet;
use crate::state::known_scripts::Loaded;
use crate::state::server::Server;

pub(super) const LEASE_ENDED: u8 = b'E';
pub(super) const SCRIPT_LOADED: u8 = b'L';
pub(super) const SCRIPTS_FLUSHED: u8 = b'F';
/// Eight random bytes that only their sender looks for.
const ECHO: u8 = b'P';
const ECHO_TIMEOUT: Duration = Duration::from_millis(500);

impl Node for Server {
    fn max_message_bytes(&self) -> usize {
        self.clients_share()
    }

    fn on_message(&self, message: &[u8]) {
        match message {
            [LEASE_ENDED, key @ ..] => self.fleet().leases.wake(key),
            [SCRIPT_LOADED, text @ ..] => scripts::learn(self, text, Loaded::Both),
            [SCRIPTS_FLUSHED] => {
                self.scripts.clear();
                self.fleet().scripts.lock().note_flush();
            }
            [ECHO, ..] => _ = self.fleet().echoes.send(message.into()),
            _ => {}
        }
    }
}

/// Returns once this node has had the messages that were sent before, unless it is not listening.
pub(super) async fn catch_up(fleet: &Fleet, upstream: &UpstreamHandle<'_>, state: ConnectionState) {
    let echo = [&[ECHO][..], &fastrand::u64(..).to_le_bytes()].concat();
    let mut echoes = fleet.echoes.subscribe();
    let publish = encode_request([&b"publish"[..], &fleet.redis.channel(), &echo]);
    let response = upstream.send(UpstreamRequest::new(Target::Home, state, publish)).await;
    if Reply(&response).error().is_none() {
        let heard = async { while echoes.recv().await.is_ok_and(|heard| heard != echo) {} };
        let _ = timeout(ECHO_TIMEOUT, heard).await;
    }
}
