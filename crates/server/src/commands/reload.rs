//! TW.RELOAD, which asks whoever started the server to read its file again.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, BARRIER, NO_MULTI, NO_SCRIPT, NODE_ONLY};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::connection::Resume;
use crate::exec::fail::Done;
use crate::persistence::error_reply;
use crate::state::server::Server;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("tw.reload", 1, ADMIN | BARRIER | NO_MULTI | NO_SCRIPT | NODE_ONLY, Plain(reload), Local, "Reads the configuration file again."),
];

/// Takes the outcome of a reload: on an error, why nothing changed.
pub type ReloadOutcome = oneshot::Sender<Result<(), String>>;

pub(crate) struct Reloads(mpsc::Sender<ReloadOutcome>, Mutex<mpsc::Receiver<ReloadOutcome>>);

impl Default for Reloads {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self(sender, Mutex::new(receiver))
    }
}

impl Server {
    /// Waits for a TW.RELOAD. It is safe to cancel.
    pub async fn asked_to_reload(&self) -> ReloadOutcome {
        self.reloads.1.lock().await.recv().await.expect("the server holds a sender")
    }
}

fn reload(call: &mut Call) -> Done {
    let requests = &call.server.reloads.0;
    Err(call.connection.suspend(async move {
        let (outcome, reloaded) = oneshot::channel();
        let _ = requests.send(outcome).await;
        match reloaded.await.unwrap_or_else(|_| Err("the server is stopping".into())) {
            Ok(()) => Resume::Reply(b"+OK\r\n".into()),
            Err(why) => error_reply(&format!("ERR nothing was changed: {}", why.replace('\n', " | "))),
        }
    }))
}
