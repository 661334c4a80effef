//! Requests that are too long or too wide to be taken without asking for memory.

use tidewall_resp::{Output, Parsed, Partial, ProtocolError, parse};
use tidewall_shield::internal::Route;
use tidewall_spec::LOADS;
use tidewall_store::Key;

use super::Session;
use super::batch::Batch;
use crate::commands::table;
use crate::exec::fail::OUT_OF_MEMORY;
use crate::exec::pin::Pin;

const TOO_LARGE: &str = "OOM command not allowed: the request does not fit in 'client-query-buffer-limit', or in the \
                         clients' share of 'maxmemory'";

impl Session<'_> {
    /// The bytes that the unfinished request is known to take, or 0.
    pub fn announced(&self) -> usize {
        self.partial.map_or(0, |partial| partial.least_len())
    }

    /// Refuses the unfinished request for want of memory, if there is one. Its bytes are then passed over.
    pub fn refuse_unfinished(&mut self, out: &mut Output) -> bool {
        let Some(skip) = self.partial.and_then(Partial::skip) else { return false };
        self.partial = None;
        self.skipping = Some(skip);
        match self.connection.relay.as_mut().filter(|relay| relay.has_pending()) {
            Some(relay) => relay.refuse(TOO_LARGE),
            None => out.error(TOO_LARGE),
        }
        true
    }

    /// Finds room for the lists of a wide request, which can take several times the bytes that were sent.
    /// Says whether it can run: it may be unfinished, or refused and passed over.
    #[cold]
    pub(super) fn admit_wide(
        &mut self,
        input: &[u8],
        done: &mut usize,
        batch: &mut Batch,
        out: &mut Output,
    ) -> Result<bool, ProtocolError> {
        let mut name = None;
        let mut args = 0;
        let parsed = parse(&input[*done..], self.limits(), |argument| {
            name.get_or_insert(argument);
            args += 1;
        });
        let len = match parsed? {
            Parsed::Array(len) | Parsed::Inline(len, _) => len,
            Parsed::Partial(partial) => {
                self.partial = Some(partial);
                return Ok(false);
            }
        };
        let command = name
            .and_then(|name| table::find(name).or_else(|| table::learned::find(&[name])))
            .filter(|command| command.accepts(args));
        let keys = command.map(|command| command.keys).map_or(0, |keys| {
            if keys.last < 0 || keys.more.is_some() { args / usize::from(keys.step) } else { 2 }
        });
        let may_pin = self.loads.is_empty()
            && command.is_some_and(|command| command.has(LOADS))
            && batch.route_table.has_sources();
        let key_bytes = size_of::<(Key, Option<&Route>)>() + usize::from(may_pin) * size_of::<Pin>();
        let bytes = args * size_of::<&[u8]>() + keys * key_bytes;
        let Ok(room) = self.server.make_buffer_room(&self.connection.client, bytes) else {
            self.loads.clear();
            out.error(OUT_OF_MEMORY);
            *done += len;
            return Ok(false);
        };
        batch.widen(args, keys, room);
        Ok(true)
    }
}
