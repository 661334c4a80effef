//! A GET that waits for a lease, and what comes behind it on its connection.
//!
//! Clients share connections, so the lease's holder may be behind its own waiter. Reads may queue there.
//! Any other command ends the wait, and if it stores the awaited key it gives the answer.

use bytes::Bytes;
use tidewall_resp::Limits;
use tidewall_shield::internal::LeaseWait;
use tidewall_spec::READ;

use crate::commands::table;
use crate::session::lookahead::with_request;

#[derive(Default)]
pub(super) struct Leasing {
    /// Up to here in the connection's input there are only reads, so that a queue of them is parsed once.
    reads_until: u64,
}

impl Leasing {
    /// If the wait is over, the answer for a key that still has no value. `input` starts with the waiting
    /// GET, at `position` in the connection's input.
    pub(super) fn release(
        &mut self,
        lease: &LeaseWait,
        key: &[u8],
        input: &[u8],
        position: u64,
        limits: Limits,
    ) -> Option<Option<Bytes>> {
        self.reads_until = self.reads_until.max(position);
        let answer = loop {
            if lease.has_ended() {
                break None;
            }
            let ending = |args: &[&[u8]]| match table::resolve(args) {
                Some(command) if command.has(READ) => None,
                command => Some(
                    command.and_then(|command| command.stored_text(args, key)).map(Bytes::copy_from_slice),
                ),
            };
            match with_request(&input[(self.reads_until - position) as usize..], limits, ending) {
                Ok(Some((len, None))) => self.reads_until += len as u64,
                Ok(Some((_, Some(answer)))) => break answer,
                Ok(None) => return None,
                Err(_) => break None,
            }
        };
        Some(answer)
    }
}
