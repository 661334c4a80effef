//! Passing TW.RELOAD on to whoever started the server, and knows its file.

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::state::server::Server;

/// Takes the outcome of a reload: on an error, why nothing changed.
pub type ReloadOutcome = oneshot::Sender<Result<(), String>>;

pub(crate) struct Reloads {
    sender: mpsc::Sender<ReloadOutcome>,
    receiver: Mutex<mpsc::Receiver<ReloadOutcome>>,
}

impl Default for Reloads {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Reloads {
    pub(crate) async fn request(&self) -> Result<(), String> {
        let (outcome, reloaded) = oneshot::channel();
        let _ = self.sender.send(outcome).await;
        reloaded.await.unwrap_or_else(|_| Err("the server is stopping".into()))
    }
}

impl Server {
    /// Waits for a TW.RELOAD. It is safe to cancel.
    pub async fn asked_to_reload(&self) -> ReloadOutcome {
        self.reloads.receiver.lock().await.recv().await.expect("the server holds a sender")
    }
}
