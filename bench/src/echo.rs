//! A server that sends back what it is sent. Its latency is the machine's own, which no cache can beat.

use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;

use anyhow::Result;
use tokio::net::TcpStream;

/// The argument with which this program is that server. Its standard input is then the listening socket.
pub const ARGUMENT: &str = "echo";
/// Larger than any pipeline, so that each takes one read and one write.
const BUFFER: usize = 128 << 10;

/// It runs until it is killed.
pub fn serve() -> Result<u8> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(echo(stream));
        }
    })
}

async fn echo(mut stream: TcpStream) -> io::Result<u64> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(BUFFER, reader), &mut writer).await
}
