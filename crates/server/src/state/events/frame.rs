//! A message for many clients, encoded at most once for each protocol.

use bytes::Bytes;
use tidewall_resp::{Output, Protocol};

use crate::state::clients::Client;

pub(crate) struct Frame<W> {
    write: W,
    encoded: [Option<Bytes>; 2],
}

impl<W: Fn(&mut Output)> Frame<W> {
    pub(crate) fn new(write: W) -> Self {
        Self { write, encoded: [None, None] }
    }

    pub(crate) fn encoded(&mut self, protocol: Protocol) -> Bytes {
        let encode = || {
            let mut out = Output::default();
            out.protocol = protocol;
            (self.write)(&mut out);
            out.take_bytes().into()
        };
        self.encoded[usize::from(protocol == Protocol::Resp3)].get_or_insert_with(encode).clone()
    }

    pub(crate) fn send(&mut self, client: &Client) {
        let protocol = client.profile.lock().protocol;
        client.push(self.encoded(protocol));
    }
}
