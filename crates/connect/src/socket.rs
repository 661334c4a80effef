//! A connection to a database, whether it is TCP, TLS or a Unix socket.

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}
