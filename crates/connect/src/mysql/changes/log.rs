//! The binlog as a stream of events, read in bounded memory however large an event or a transaction is.

use futures_util::Stream;
use futures_util::stream::unfold;
use mysql_async::Error;

use super::connection::{Connection, END, OK, failure, unexpected};
use super::cursor::little_endian;
use super::event::code::{FORMAT_DESCRIPTION, TRANSACTION_PAYLOAD};
use super::payload::{Payload, Unpacked};
use crate::sql::MAX_ROW_LEN;

const HEADER_LEN: usize = 19;
const CHECKSUM_LEN: usize = 4;
/// How much is kept of an event that is too long: enough to tell its table.
const TRUNCATED_LEN: usize = 4 << 10;
/// How much of such an event is skipped between two `Item::Progress`.
const SKIP_LEN: usize = 256 << 10;

pub(super) enum Item {
    Event(RawEvent),
    /// A long event is being skipped. This shows that the connection is alive.
    Progress,
    /// The rest of a compressed transaction cannot be read, its commit included.
    Unreadable,
}

pub(super) struct RawEvent {
    pub timestamp: u32,
    pub code: u8,
    /// Where the next event begins. An event that the server made up or compressed has 0.
    pub end: u32,
    pub flags: u16,
    pub body: Vec<u8>,
    /// Whether `body` is only its beginning.
    pub is_truncated: bool,
}

struct EventReader {
    connection: Connection,
    /// As the header of the present file says.
    checksum_len: usize,
    /// The compressed transaction that is being read.
    payload: Option<Payload>,
    /// The unread bytes of a truncated event in the payload.
    to_skip: usize,
}

/// The events that follow a request for the log. Waiting for the next is safe to cancel.
pub(super) fn events(connection: Connection) -> impl Stream<Item = Result<Item, Error>> + Send + Unpin {
    let log = EventReader { connection, checksum_len: 0, payload: None, to_skip: 0 };
    Box::pin(unfold(log, |mut log| async move { Some((log.next().await, log)) }))
}

impl RawEvent {
    /// The event with no body yet, and the length of all that follows its header.
    fn from_header(header: &[u8]) -> Option<(Self, usize)> {
        let number = |start: usize, len: usize| little_endian(&header[start..start + len]);
        let event = Self {
            timestamp: number(0, 4) as u32,
            code: header[4],
            end: number(13, 4) as u32,
            flags: number(17, 2) as u16,
            body: Vec::new(),
            is_truncated: false,
        };
        Some((event, (number(9, 4) as usize).checked_sub(HEADER_LEN)?))
    }

    /// Returns how much to read of a body of this length, and marks the event if that truncates it.
    fn limit_body(&mut self, len: usize) -> usize {
        self.is_truncated = len > MAX_ROW_LEN;
        if self.is_truncated { TRUNCATED_LEN } else { len }
    }
}

impl EventReader {
    async fn next(&mut self) -> Result<Item, Error> {
        if let Some(mut payload) = self.payload.take()
            && let Some(item) = self.next_in(&mut payload).await?
        {
            if !matches!(item, Item::Unreadable) {
                self.payload = Some(payload);
            }
            return Ok(item);
        }
        // Skip the rest of the last packet. Usually the first call skips its checksum and the second finds nothing.
        if self.connection.skip(SKIP_LEN).await? && self.connection.skip(SKIP_LEN).await? {
            return Ok(Item::Progress);
        }
        match self.connection.begin_packet().await? {
            OK => self.read_event().await,
            END => Err(failure("the server ended the binlog")),
            _ => Err(unexpected()),
        }
    }

    async fn read_event(&mut self) -> Result<Item, Error> {
        let mut header = Vec::new();
        self.connection.read(&mut header, HEADER_LEN).await?;
        let (mut event, len) = RawEvent::from_header(&header).ok_or_else(unexpected)?;
        let trailer_len = if event.code == FORMAT_DESCRIPTION { CHECKSUM_LEN } else { self.checksum_len };
        let len = len.checked_sub(trailer_len).ok_or_else(unexpected)?;
        if event.code == TRANSACTION_PAYLOAD {
            self.to_skip = 0;
            self.payload = Payload::begin(&mut self.connection, len).await?;
            return Ok(if self.payload.is_some() { Item::Event(event) } else { Item::Unreadable });
        }
        let kept = event.limit_body(len);
        self.connection.read(&mut event.body, kept).await?;
        if event.code == FORMAT_DESCRIPTION {
            // Its last byte names the checksum's algorithm, and 1 is CRC-32.
            self.checksum_len = if event.body.last() == Some(&1) { CHECKSUM_LEN } else { 0 };
        }
        Ok(Item::Event(event))
    }

    /// `None` at the payload's end. Its events have no checksums.
    async fn next_in(&mut self, payload: &mut Payload) -> Result<Option<Item>, Error> {
        let if_whole =
            |unpacked, item| Some(if unpacked == Unpacked::Whole { item } else { Item::Unreadable });
        if self.to_skip > 0 {
            let mut unwanted = vec![0; self.to_skip.min(SKIP_LEN)];
            self.to_skip -= unwanted.len();
            return Ok(if_whole(payload.read(&mut self.connection, &mut unwanted).await?, Item::Progress));
        }
        let mut header = [0; HEADER_LEN];
        let (mut event, len) =
            match (payload.read(&mut self.connection, &mut header).await?, RawEvent::from_header(&header)) {
                (Unpacked::Nothing, _) => return Ok(None),
                (Unpacked::Whole, Some(begun)) => begun,
                _ => return Ok(Some(Item::Unreadable)),
            };
        event.body = vec![0; event.limit_body(len)];
        self.to_skip = len - event.body.len();
        let unpacked = payload.read(&mut self.connection, &mut event.body).await?;
        Ok(if_whole(unpacked, Item::Event(event)))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    const ROWS: u8 = 30;
    const COMMIT: u8 = 16;

    fn event(code: u8, body: &[u8]) -> Vec<u8> {
        let len = (HEADER_LEN + body.len()) as u32;
        [&[0; 4][..], &[code], &[0; 4], &len.to_le_bytes(), &[0; 6], body].concat()
    }

    fn payload(compressed: &[u8]) -> Vec<u8> {
        event(TRANSACTION_PAYLOAD, &[&[2, 1, 0, 0], compressed].concat())
    }

    /// The kind and kept length of each event that a server's packets hold. What is unreadable is of kind 0.
    async fn read(sent: Vec<Vec<u8>>) -> Vec<(u8, usize)> {
        let (client, mut server) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            for packet in sent.iter().map(|event| [&[OK], &event[..]].concat()) {
                let empty_end = packet.len().is_multiple_of(0xff_ffff).then_some(&[][..]);
                for frame in packet.chunks(0xff_ffff).chain(empty_end) {
                    server.write_all(&(frame.len() as u32).to_le_bytes()).await.unwrap();
                    server.write_all(frame).await.unwrap();
                }
            }
        });
        let mut events = events(Connection::new(Box::new(client)));
        let mut seen = Vec::new();
        while let Some(Ok(item)) = events.next().await {
            match item {
                Item::Event(event) => seen.push((event.code, event.body.len())),
                Item::Unreadable => seen.push((0, 0)),
                Item::Progress => {}
            }
        }
        seen
    }

    #[tokio::test]
    async fn events_span_frames_and_are_cut_when_too_long() {
        let exact = 0xff_ffff - 1 - HEADER_LEN;
        let sent = [exact, exact + 9, MAX_ROW_LEN + 1, 5].map(|len| event(ROWS, &vec![7; len]));
        assert_eq!(
            read(sent.into()).await,
            [(ROWS, exact), (ROWS, exact + 9), (ROWS, TRUNCATED_LEN), (ROWS, 5)]
        );
    }

    #[tokio::test]
    async fn a_compressed_transaction_comes_an_event_at_a_time() {
        let inner = [event(ROWS, &[7; 100]), event(ROWS, &vec![7; 3 * MAX_ROW_LEN]), event(COMMIT, &[0; 8])];
        let compressed = zstd::encode_all(&inner.concat()[..], 1).unwrap();
        assert_eq!(
            read(vec![payload(&compressed), event(ROWS, &[1])]).await,
            [(TRANSACTION_PAYLOAD, 0), (ROWS, 100), (ROWS, TRUNCATED_LEN), (COMMIT, 8), (ROWS, 1)]
        );
    }

    #[tokio::test]
    async fn the_log_goes_on_after_a_payload_that_cannot_be_read() {
        let seen = read(vec![payload(&[9; 200_000]), event(ROWS, &[1])]).await;
        assert_eq!(seen, [(TRANSACTION_PAYLOAD, 0), (0, 0), (ROWS, 1)]);
    }
}
