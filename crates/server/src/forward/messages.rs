//! What the nodes of a fleet tell each other about forwarded commands.
//!
//! A message is one of the letters below, followed by its subject. Other letters are ignored.

use tidewall_upstream::Node;

use super::scripts;
use crate::state::server::Server;

pub(super) const LEASE_ENDED: u8 = b'E';
pub(super) const SCRIPT_LOADED: u8 = b'L';
pub(super) const SCRIPTS_FLUSHED: u8 = b'F';

impl Node for Server {
    fn max_message_bytes(&self) -> usize {
        self.clients_share()
    }

    fn on_message(&self, message: &[u8]) {
        match message {
            [LEASE_ENDED, key @ ..] => self.fleet.get().expect("the node is in a fleet").leases.wake(key),
            [SCRIPT_LOADED, source @ ..] => scripts::add_to_cache(self, source),
            [SCRIPTS_FLUSHED] => self.scripts.clear(),
            _ => {}
        }
    }
}
