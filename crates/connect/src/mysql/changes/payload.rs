//! Unpacking a transaction that MySQL compressed, a little at a time.

use mysql_async::Error;
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::connection::Connection;
use super::cursor::Cursor;

/// More than a payload's header can take.
const MAX_HEADER_LEN: usize = 64;
const READ_LEN: usize = 64 << 10;
/// 8 MiB, which is enough up to compression level 19. The decoder holds a whole window.
const WINDOW_LOG: u32 = 23;

const END_OF_HEADER: usize = 0;
const COMPRESSION_FIELD: usize = 2;
const ZSTD: usize = 0;

pub(super) struct Payload {
    /// `None` if the events were left as they are.
    decoder: Option<Decoder<'static>>,
    input: Vec<u8>,
    /// How much of `input` has been unpacked.
    used: usize,
    /// The bytes that are still on the wire.
    unread: usize,
}

/// How a read ended.
#[derive(PartialEq)]
pub(super) enum Unpacked {
    Whole,
    /// There was nothing more at all.
    Nothing,
    /// It is damaged, or needs too large a window.
    Unreadable,
}

impl Payload {
    /// Reads the header of a payload event whose body is `len` long. Gives `None` if that is not understood.
    pub async fn begin(connection: &mut Connection, len: usize) -> Result<Option<Self>, Error> {
        let mut input = Vec::new();
        connection.read(&mut input, len.min(MAX_HEADER_LEN)).await?;
        let mut header = Cursor(&input);
        let Some(is_compressed) = is_compressed(&mut header) else { return Ok(None) };
        let used = input.len() - header.0.len();
        let mut decoder = is_compressed.then(Decoder::new).transpose()?;
        if let Some(decoder) = &mut decoder {
            decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG))?;
        }
        Ok(Some(Self { decoder, used, unread: len - input.len(), input }))
    }

    /// Fills `output` with the next bytes of the events.
    pub async fn read(&mut self, connection: &mut Connection, output: &mut [u8]) -> Result<Unpacked, Error> {
        let mut filled = 0;
        while filled < output.len() {
            if self.used == self.input.len() && self.unread > 0 {
                self.input.clear();
                self.used = 0;
                connection.read(&mut self.input, self.unread.min(READ_LEN)).await?;
                self.unread -= self.input.len();
            }
            match self.unpack(&mut output[filled..]) {
                None => return Ok(Unpacked::Unreadable),
                Some(0) if self.used == self.input.len() && self.unread == 0 => {
                    return Ok(if filled == 0 { Unpacked::Nothing } else { Unpacked::Unreadable });
                }
                Some(written) => filled += written,
            }
        }
        Ok(Unpacked::Whole)
    }

    /// Gives the number of bytes that it wrote.
    fn unpack(&mut self, output: &mut [u8]) -> Option<usize> {
        let input = &self.input[self.used..];
        let Some(decoder) = &mut self.decoder else {
            let len = input.len().min(output.len());
            output[..len].copy_from_slice(&input[..len]);
            self.used += len;
            return Some(len);
        };
        let status = decoder.run_on_buffers(input, output).ok()?;
        self.used += status.bytes_read;
        Some(status.bytes_written)
    }
}

/// Each field is its kind, its length and its value.
fn is_compressed(header: &mut Cursor) -> Option<bool> {
    let mut compression = None;
    loop {
        let kind = header.packed()?;
        if kind == END_OF_HEADER {
            return compression.map(|compression| compression == ZSTD);
        }
        let len = header.packed()?;
        let value = header.take(len)?;
        if kind == COMPRESSION_FIELD {
            compression = Cursor(value).packed();
        }
    }
}
