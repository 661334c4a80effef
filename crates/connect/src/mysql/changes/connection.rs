//! The packets of the connection that streams the log. The driver would hold each of them whole, and would unpack a
//! compressed transaction in one piece.

use std::io;

use mysql_async::{Error, ServerError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::cursor::{Cursor, little_endian};
use crate::remote::TlsClient;
use crate::socket::Socket;

/// A frame of this length is continued by the next.
const FULL_FRAME: usize = 0xff_ffff;
const READ_LEN: usize = 64 << 10;
/// The limit for any packet that is not a binlog event.
const MAX_REPLY_LEN: usize = 16 << 10;

pub(super) const OK: u8 = 0x00;
pub(super) const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// No method is safe to cancel.
pub(super) struct Connection {
    socket: BufReader<Box<dyn Socket>>,
    sequence: u8,
    /// The unread bytes of the current frame.
    left_in_frame: usize,
    has_more_frames: bool,
}

pub(super) fn failure(cause: &str) -> Error {
    io::Error::other(cause).into()
}

pub(super) fn unexpected() -> Error {
    failure("the server sent an unexpected packet")
}

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        let socket = BufReader::with_capacity(READ_LEN, socket);
        Self { socket, sequence: 0, left_in_frame: 0, has_more_frames: false }
    }

    /// Upgrades the connection to TLS.
    pub async fn into_tls(self, tls: &TlsClient, name: &str) -> io::Result<Self> {
        let socket = tls.handshake(name, self.socket.into_inner()).await?;
        Ok(Self { sequence: self.sequence, ..Self::new(Box::new(socket)) })
    }

    /// Sends a command, which restarts the sequence numbers.
    pub async fn command(&mut self, code: u8, body: &[u8]) -> io::Result<()> {
        self.sequence = 0;
        self.send(&[&[code], body].concat()).await
    }

    /// Sends a packet that fits in one frame.
    pub async fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        let mut frame = (packet.len() as u32).to_le_bytes().to_vec();
        frame[3] = self.sequence;
        frame.extend_from_slice(packet);
        self.sequence = self.sequence.wrapping_add(1);
        self.socket.write_all(&frame).await?;
        self.socket.flush().await
    }

    /// A whole short packet that is not an error.
    pub async fn receive(&mut self) -> Result<Vec<u8>, Error> {
        let mut packet = vec![self.begin_packet().await?];
        packet.append(&mut self.rest_of_reply().await?);
        Ok(packet)
    }

    /// Skips the rest of the last packet, and returns the first byte of the next. An error packet becomes an error.
    pub async fn begin_packet(&mut self) -> Result<u8, Error> {
        while self.skip(usize::MAX).await? {}
        self.begin_frame().await?;
        let mut first = Vec::new();
        self.read(&mut first, 1).await?;
        if first[0] == ERROR {
            return Err(server_error(&self.rest_of_reply().await?).map_or_else(unexpected, Error::Server));
        }
        Ok(first[0])
    }

    /// Appends the packet's next `len` bytes.
    pub async fn read(&mut self, output: &mut Vec<u8>, len: usize) -> Result<(), Error> {
        let mut filled = output.len();
        output.reserve_exact(len);
        output.resize(filled + len, 0);
        while filled < output.len() {
            if !self.has_more().await? {
                return Err(unexpected());
            }
            let step = self.left_in_frame.min(output.len() - filled);
            self.socket.read_exact(&mut output[filled..filled + step]).await?;
            self.left_in_frame -= step;
            filled += step;
        }
        Ok(())
    }

    /// Skips the rest of the current frame, up to `max_len` bytes. Returns false if the packet had already ended.
    pub async fn skip(&mut self, max_len: usize) -> io::Result<bool> {
        if !self.has_more().await? {
            return Ok(false);
        }
        let len = self.left_in_frame.min(max_len);
        let mut unwanted = (&mut self.socket).take(len as u64);
        if tokio::io::copy_buf(&mut unwanted, &mut tokio::io::sink()).await? < len as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.left_in_frame -= len;
        Ok(true)
    }

    async fn rest_of_reply(&mut self) -> Result<Vec<u8>, Error> {
        let mut rest = Vec::new();
        self.read(&mut rest, self.left_in_frame.min(MAX_REPLY_LEN)).await?;
        Ok(rest)
    }

    async fn has_more(&mut self) -> io::Result<bool> {
        if self.left_in_frame == 0 && self.has_more_frames {
            self.begin_frame().await?;
        }
        Ok(self.left_in_frame > 0)
    }

    async fn begin_frame(&mut self) -> io::Result<()> {
        let mut header = [0; 4];
        self.socket.read_exact(&mut header).await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the server closed the connection"),
            _ => error,
        })?;
        self.left_in_frame = little_endian(&header[..3]) as usize;
        self.has_more_frames = self.left_in_frame == FULL_FRAME;
        self.sequence = header[3].wrapping_add(1);
        Ok(())
    }
}

fn server_error(body: &[u8]) -> Option<ServerError> {
    let mut body = Cursor(body);
    let code = body.number(2)? as u16;
    // An error in place of the greeting has no state.
    let state = if body.0.starts_with(b"#") { &body.take(6)?[1..] } else { b"HY000" };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some(ServerError { code, message: text(body.0), state: text(state) })
}
