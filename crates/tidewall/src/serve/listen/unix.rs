//! The Unix socket, whose file lasts as long as the server listens.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};
use tidewall_server::Addresses;
use tidewall_settings::Settings;
use tokio::net::{UnixListener, UnixStream};

use super::Acceptor;

pub(super) struct UnixSocket {
    listener: UnixListener,
    file: SocketFile,
}

struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl UnixSocket {
    pub(super) fn bind(path: &Path, settings: &Settings) -> Result<Self, String> {
        // A socket's path is short, so one that was given from the working directory stays relative.
        let is_as_given = std::env::current_dir().is_ok_and(|current| current == settings.dir);
        let path = if is_as_given { &settings.unixsocket } else { path };
        Self::listen(path, settings).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => "stop the server that has it, or choose a path that is free",
                ErrorKind::InvalidInput => "choose a shorter path",
                _ => "choose a folder that exists and can be written",
            };
            format!("cannot listen on {}: {error}; {remedy} with --unixsocket", path.display())
        })
    }

    fn listen(path: &Path, settings: &Settings) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        if is_abandoned(path, &address) {
            fs::remove_file(path)?;
        }
        let socket = new_socket()?;
        socket.bind(&address)?;
        let file = SocketFile(path.to_owned());
        // Before listening, so that nobody connects under wider permissions.
        if settings.unixsocketperm != 0 {
            fs::set_permissions(path, Permissions::from_mode(settings.unixsocketperm))?;
        }
        socket.listen(settings.tcp_backlog.try_into().unwrap_or(i32::MAX))?;
        Ok(Self { listener: UnixListener::from_std(socket.into())?, file })
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.0
    }

    pub(super) async fn accept(self, acceptor: Acceptor) {
        // Every client's record shares it, for the life of the process.
        let addresses = Addresses::unix(self.path().display().to_string().leak());
        let admit = |(stream, _): (UnixStream, _)| {
            let mut stream = stream.into_std()?;
            match acceptor.admit(addresses, 0) {
                Ok(registration) => acceptor.serve(async { UnixStream::from_std(stream) }, registration),
                Err(refusal) => stream.write_all(refusal.reply().as_bytes())?,
            }
            Ok(())
        };
        loop {
            acceptor.receive(self.listener.accept().await, admit).await;
        }
    }
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Whether it is a socket that a killed server left. Any other file, and a live socket, is left alone.
fn is_abandoned(path: &Path, address: &SockAddr) -> bool {
    let connect = || new_socket()?.connect(address);
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && connect().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
