//! Answering a connection's last requests when the server stops.

use tidewall_resp::Output;
use tidewall_upstream::UNBLOCKED_BY_STOP;

use super::Session;
use super::lookahead::with_request;

const NOT_RUN: &str = "ERR the server is shutting down, and did not finish the command";
const MAY_HAVE_RUN: &str = "BACKENDDOWN the server is shutting down, and the shared Redis has not answered";
/// Errors can be longer than their requests, so a huge pipeline gets only this many bytes of them.
const MOST_REFUSAL_BYTES: usize = 4 << 20;

impl Session<'_> {
    /// From now on no request waits for another client: a lease gives nil, and a blocking command an error. Run it
    /// again afterwards.
    pub fn begin_stopping(&mut self) {
        self.is_stopping = true;
        if let Some(relay) = &mut self.connection.relay {
            relay.begin_stopping();
        }
        self.unblock_for_stop();
    }

    pub(super) fn unblock_for_stop(&self) {
        self.server.observed.blocked.unblock(self.connection.client.id, Some(UNBLOCKED_BY_STOP));
    }

    /// Gives an error to each request that has no reply yet. `input` is what the last run was not done with.
    pub fn refuse_rest(&mut self, mut input: &[u8], out: &mut Output) {
        out.protocol = self.connection.protocol;
        if let Some(relay) = &mut self.connection.relay {
            relay.give_up(MAY_HAVE_RUN, out);
        }
        let limits = self.limits();
        let most = out.len() + MOST_REFUSAL_BYTES;
        while self.skipping.is_none()
            && out.len() < most
            && let Ok(Some((len, is_blank))) = with_request(input, limits, |args| args.is_empty())
        {
            if !is_blank && self.connection.reply_mode.advance() {
                out.error(NOT_RUN);
            }
            input = &input[len..];
        }
    }
}
