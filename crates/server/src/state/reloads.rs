//! Passing TW.RELOAD and CONFIG REWRITE on to whoever started the server, and knows its file.

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::state::server::Server;

#[derive(Clone, Copy)]
pub enum FileJob {
    Reload,
    Rewrite,
}

/// Takes the outcome of a job: on an error, why nothing changed.
pub type JobOutcome = oneshot::Sender<Result<(), String>>;

pub(crate) struct Reloads {
    sender: mpsc::Sender<(FileJob, JobOutcome)>,
    receiver: Mutex<mpsc::Receiver<(FileJob, JobOutcome)>>,
}

impl Default for Reloads {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Reloads {
    pub(crate) async fn request(&self, job: FileJob) -> Result<(), String> {
        let (outcome, done) = oneshot::channel();
        let _ = self.sender.send((job, outcome)).await;
        done.await.unwrap_or_else(|_| Err("the server is stopping".into()))
    }
}

impl Server {
    /// Waits for a client to ask for one. It is safe to cancel.
    pub async fn next_file_job(&self) -> (FileJob, JobOutcome) {
        self.reloads.receiver.lock().await.recv().await.expect("the server holds a sender")
    }
}
