//! The framing of a replication connection, which the query driver cannot open.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::backend::{COPY_DATA_TAG, ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::fallible_iterator::FallibleIterator;

use crate::socket::Socket;
use crate::sql::Fault;

/// A row can take a gigabyte, and only its key is wanted. What lies beyond this is skipped.
const MAX_FRAME_LEN: usize = 4 << 20;
const READ_LEN: usize = 64 << 10;
const HEADER_LEN: usize = 5;
const COPY_BOTH_TAG: u8 = b'W';

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("{message}")]
    Server { code: SqlState, message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ConnectionError {
    pub fn other(cause: &str) -> Self {
        io::Error::other(cause).into()
    }

    pub fn unexpected() -> Self {
        Self::other("the server sent an unexpected message")
    }

    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Server { code, .. } => Some(code),
            Self::Io(_) => None,
        }
    }

    fn from_response(body: &ErrorResponseBody) -> Self {
        let field = |tag| {
            let field = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
            field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
        };
        Self::Server { code: SqlState::from_code(&field(b'C')), message: field(b'M') }
    }
}

impl From<ConnectionError> for Fault {
    fn from(error: ConnectionError) -> Self {
        Self::Lost(error.to_string())
    }
}

pub(super) enum Frame {
    /// Streaming has begun.
    CopyBoth,
    /// Cut short at [`MAX_FRAME_LEN`].
    CopyData(Bytes),
    Other(Message),
}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    input: BytesMut,
    to_skip: usize,
}

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new(), to_skip: 0 }
    }

    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut output = BytesMut::new();
        write(&mut output)?;
        self.socket.write_all(&output).await?;
        self.socket.flush().await
    }

    /// The next frame that is not a notice. It is safe to cancel.
    pub async fn receive(&mut self) -> Result<Frame, ConnectionError> {
        loop {
            match self.take_frame()? {
                Some(Frame::Other(Message::ErrorResponse(body))) => {
                    return Err(ConnectionError::from_response(&body));
                }
                Some(Frame::Other(Message::NoticeResponse(_) | Message::ParameterStatus(_))) => {}
                Some(frame) => return Ok(frame),
                None => {
                    self.input.reserve(READ_LEN);
                    if self.socket.read_buf(&mut self.input).await? == 0 {
                        return Err(ConnectionError::other("the server hung up"));
                    }
                }
            }
        }
    }

    pub async fn receive_message(&mut self) -> Result<Message, ConnectionError> {
        match self.receive().await? {
            Frame::Other(message) => Ok(message),
            Frame::CopyBoth | Frame::CopyData(_) => Err(ConnectionError::unexpected()),
        }
    }

    /// Discards results until the server awaits a command. It is safe to cancel.
    pub async fn until_ready(&mut self) -> Result<(), ConnectionError> {
        while !matches!(self.receive_message().await?, Message::ReadyForQuery(_)) {}
        Ok(())
    }

    pub async fn begin(&mut self, command: &str) -> io::Result<()> {
        self.send(|output| frontend::query(command, output)).await
    }

    pub async fn run(&mut self, command: &str) -> Result<(), ConnectionError> {
        self.begin(command).await?;
        self.until_ready().await
    }

    /// Waits for the server to close the connection, so that its walsender slot is free again.
    pub async fn close(mut self) -> Result<(), ConnectionError> {
        self.send(|output| {
            frontend::terminate(output);
            Ok(())
        })
        .await?;
        let _hung_up = self.receive().await;
        Ok(())
    }

    fn take_frame(&mut self) -> Result<Option<Frame>, ConnectionError> {
        let skipped = self.to_skip.min(self.input.len());
        self.input.advance(skipped);
        self.to_skip -= skipped;

        let Some(header) = Header::parse(&self.input)? else { return Ok(None) };
        let len = header.len() as usize + 1;
        let kept = len.min(MAX_FRAME_LEN);
        if kept < len && header.tag() != COPY_DATA_TAG {
            return Err(ConnectionError::unexpected());
        }
        if self.input.len() < kept {
            return Ok(None);
        }
        self.to_skip = len - kept;
        Ok(match header.tag() {
            COPY_DATA_TAG => Some(Frame::CopyData(self.input.split_to(kept).freeze().slice(HEADER_LEN..))),
            COPY_BOTH_TAG => {
                self.input.advance(kept);
                Some(Frame::CopyBoth)
            }
            _ => Message::parse(&mut self.input)?.map(Frame::Other),
        })
    }
}
