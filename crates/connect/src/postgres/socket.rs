//! Sockets to PostgreSQL, set up as the URL says.

use std::io;
use std::pin::Pin;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;

use super::url::Endpoint;
use crate::socket::Socket;

/// Hides the future's type. The compiler cannot show that an async function is `Send` while it awaits one that is
/// generic over a boxed socket.
pub(super) fn erased<'a, T>(
    future: impl Future<Output = T> + Send + 'a,
) -> Pin<Box<dyn Future<Output = T> + Send + 'a>> {
    Box::pin(future)
}

/// Also gives the name that the server's certificate must bear.
pub(super) async fn open<'a>(
    endpoint: &'a Endpoint,
    config: &Config,
) -> io::Result<(Box<dyn Socket>, &'a str)> {
    let opening = async {
        io::Result::<(Box<dyn Socket>, _)>::Ok(match endpoint {
            Endpoint::Tcp { name, address } => {
                let socket = TcpStream::connect(address).await?;
                set_up(&socket, config)?;
                (Box::new(socket), name.as_str())
            }
            Endpoint::Unix { folder, port } => {
                (Box::new(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?), "localhost")
            }
        })
    };
    match config.get_connect_timeout() {
        Some(&timeout) => tokio::time::timeout(timeout, opening).await?,
        None => opening.await,
    }
}

fn set_up(socket: &TcpStream, config: &Config) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let socket = SockRef::from(socket);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    if config.get_keepalives() {
        let mut keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        if let Some(interval) = config.get_keepalives_interval() {
            keepalive = keepalive.with_interval(interval);
        }
        if let Some(retries) = config.get_keepalives_retries() {
            keepalive = keepalive.with_retries(retries);
        }
        socket.set_tcp_keepalive(&keepalive)?;
    }
    Ok(())
}
