//! SYNC: a snapshot for a backup tool.
//!
//! A file's header is known only at its end, and a slow client must hold up no save and no write. So the snapshot
//! goes to a file that has no name, and is sent from there a piece at a time.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use super::replication::NO_REPLICAS;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Resume, Wait, Waiting};

const PIECE: usize = 128 << 10;
/// A client that takes nothing for this long is closed, so that its file does not stay on the disk.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

enum Piece {
    Bytes(Vec<u8>),
    End,
    /// Nothing has been sent, and this is the error.
    Failed(String),
}

/// Held from a snapshot's start to its last byte, so that only one such file is on the disk.
struct Turn(watch::Sender<bool>);

impl Turn {
    fn take(is_taken: &watch::Sender<bool>) -> Result<Self, Fail> {
        if !is_taken.send_replace(true) {
            return Ok(Self(is_taken.clone()));
        }
        let mut changes = is_taken.subscribe();
        Err(again_after(async move {
            let _ = changes.wait_for(|is_taken| !is_taken).await;
        }))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

pub(super) fn sync(call: &mut Call) -> Done {
    let connection = &*call.connection;
    let server = call.server;
    // A replica that is refused PSYNC tries SYNC, and would then serve one snapshot as if it were current.
    if connection.sync.has_port && !connection.sync.wants_only_snapshot {
        return Err(Fail::not_offered("replication", NO_REPLICAS));
    }
    if connection.relay.is_some() {
        return Err(Fail::fixed(
            "ERR a node of a fleet holds no client's keys; send SYNC to the shared Redis",
        ));
    }
    if connection.registration.is_some() || connection.monitoring.is_some() {
        return Err(Fail::fixed("ERR SYNC needs a connection that has not subscribed, tracked or monitored"));
    }
    let turn = Turn::take(&server.persistence.is_syncing)?;
    let Some(save) = server.begin_export(connection.sync.contents) else {
        return Err(again_after(server.persistence.saver.ended()));
    };
    server.persistence.syncs.fetch_add(1, Relaxed);
    let exported = save.spawn_export();
    let client = Arc::clone(&connection.client);
    let (sender, pieces) = mpsc::channel(1);
    // A task of its own, since a session whose client does not read is not run.
    tokio::spawn(async move {
        let file = exported.await.unwrap_or_else(|_| Err(io::ErrorKind::Interrupted.into()));
        if let Err(cause) = send(file, &sender).await {
            tracing::warn!("closing client {}: its SYNC did not finish: {cause}", client.addresses.peer);
            client.close();
        }
        drop(turn);
    });
    Err(Wait::until(move |_, _| next_of(pieces)).into())
}

fn again_after(event: impl Future<Output = ()> + Send + 'static) -> Fail {
    let wait = Wait::on(async move {
        event.await;
        Resume::Again
    });
    wait.into()
}

async fn send(file: io::Result<File>, sender: &mpsc::Sender<Piece>) -> io::Result<()> {
    let pass_on = async |piece| sender.send_timeout(piece, STALL_TIMEOUT).await.map_err(io::Error::other);
    let file = match file {
        Ok(file) => Arc::new(file),
        Err(cause) => {
            return pass_on(Piece::Failed(format!("ERR cannot write a snapshot in 'dir': {cause}"))).await;
        }
    };
    pass_on(Piece::Bytes(format!("${}\r\n", file.metadata()?.len()).into())).await?;
    loop {
        let file = Arc::clone(&file);
        let bytes = spawn_blocking(move || read_piece(&file)).await??;
        if bytes.is_empty() {
            return pass_on(Piece::End).await;
        }
        pass_on(Piece::Bytes(bytes)).await?;
    }
}

fn read_piece(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(PIECE);
    file.take(PIECE as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn next_of(mut pieces: mpsc::Receiver<Piece>) -> Waiting<'static> {
    Box::pin(async move {
        match pieces.recv().await {
            Some(Piece::Bytes(bytes)) => Resume::Part { bytes, rest: next_of(pieces) },
            Some(Piece::Failed(error)) => Resume::error(&error),
            // The line end makes it a bulk string to a general client. The close tells a tool that waits for a
            // stream of changes that none follows.
            Some(Piece::End) | None => Resume::Last(b"\r\n".into()),
        }
    })
}
