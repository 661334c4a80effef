//! A connection that polls instead of sleeping, so that the server never pays for waking its client.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread::yield_now;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::server::{Server, TIMEOUT};

pub struct RawConnection {
    stream: TcpStream,
    received: Vec<u8>,
    /// How much of the replies that are expected has come.
    matched: usize,
}

impl RawConnection {
    pub fn connect(server: &Server) -> Result<Self> {
        let stream = TcpStream::connect(server.address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, received: Vec::new(), matched: 0 })
    }

    pub fn send(&mut self, mut requests: &[u8]) -> Result<()> {
        poll(|| {
            requests = &requests[moved(self.stream.write(requests))?..];
            Ok(requests.is_empty())
        })
    }

    pub fn expect(&mut self, replies: &[u8]) -> Result<()> {
        poll(|| self.try_expect(replies))
    }

    /// Checks what has come, and says whether that completes the replies. If not, ask about them again.
    pub fn try_expect(&mut self, replies: &[u8]) -> Result<bool> {
        self.received.resize(replies.len(), 0);
        let due = &replies[self.matched..];
        let len = moved(self.stream.read(&mut self.received[..due.len()]))?;
        let received = &self.received[..len];
        if !due.starts_with(received) {
            let right = received.iter().zip(due).take_while(|(got, due)| got == due).count();
            bail!("a wrong reply: {}", received[right..len.min(right + 200)].escape_ascii());
        }
        self.matched = (self.matched + len) % replies.len();
        Ok(len == due.len())
    }
}

/// The bytes that a read or a write moved, which are none if it would have had to wait.
fn moved(transfer: io::Result<usize>) -> Result<usize> {
    match transfer {
        Ok(0) => bail!("the server closed the connection"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        moved => Ok(moved?),
    }
}

fn poll(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        ensure!(started.elapsed() < TIMEOUT, "the server was silent for {TIMEOUT:?}");
        yield_now();
    }
    Ok(())
}
