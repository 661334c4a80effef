//! Stopping the server without losing a write that was acknowledged.
//!
//! The first save runs while clients are still served, so that the server can carry on if it fails. Writes that
//! came during it are saved by a second one, once the connections have been drained and closed.

use tidewall_settings::Directive;
use tokio::sync::oneshot;

use crate::state::server::Server;

#[derive(Default)]
pub(super) struct ShutdownState {
    /// The options of the latest SHUTDOWN that has not been acted on.
    requested: Option<ShutdownOptions>,
    /// Dropping one unused tells its client that the server goes on.
    waiting: Vec<oneshot::Sender<()>>,
    accepted: Option<ShutdownOptions>,
    /// The clients' writes when the first save began.
    writes_saved: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct ShutdownOptions {
    pub saves: bool,
    /// It stops even if the save fails.
    pub is_forced: bool,
}

impl Server {
    /// For SHUTDOWN. The result fails if the server does not stop after all.
    pub(crate) fn request_shutdown(&self, options: ShutdownOptions) -> oneshot::Receiver<()> {
        let (waiting, refused) = oneshot::channel();
        let mut state = self.persistence.shutdown.lock();
        state.requested = Some(options);
        state.waiting.push(waiting);
        self.shutdown.notify_one();
        if !options.saves {
            self.shutdown_without_saving.notify_one();
        }
        refused
    }

    /// Saves if SHUTDOWN or the rules ask for it, and says whether the server may stop. If so, connections begin
    /// to drain. It blocks. `signal` is a name such as SIGTERM.
    pub fn prepare_to_stop(&self, signal: Option<&str>) -> bool {
        let ShutdownState { requested, waiting, .. } = std::mem::take(&mut *self.persistence.shutdown.lock());
        let by_signal = signal.map(|signal| self.options_for(signal));
        let Some(mut options) = requested.or(by_signal) else { return false };
        let writes_saved = self.clients.totals().writes;
        if options.saves && self.save_now().is_err() {
            if !options.is_forced {
                tracing::error!("not stopping, since the save failed; SHUTDOWN NOSAVE stops without one");
                return false;
            }
            options.saves = false;
        }
        self.clients.begin_draining();
        let mut state = self.persistence.shutdown.lock();
        for client in waiting.into_iter().chain(state.waiting.drain(..)) {
            // The client may have left.
            let _ = client.send(());
        }
        state.accepted = Some(options);
        state.writes_saved = writes_saved;
        true
    }

    /// As `shutdown-on-sigterm` or `shutdown-on-sigint` gives them.
    fn options_for(&self, signal: &str) -> ShutdownOptions {
        let directive = Directive::find(&format!("shutdown-on-{signal}"));
        let words = directive.map(|directive| directive.get(&self.settings())).unwrap_or_default();
        let has = |option: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(option));
        ShutdownOptions {
            saves: has("save") || self.has_save_rules() && !has("nosave"),
            is_forced: has("force"),
        }
    }

    /// Saves the writes that came after [`prepare_to_stop`](Self::prepare_to_stop). No client may be left.
    pub fn finish_stopping(&self) -> Result<(), String> {
        self.persistence.saver.abandon();
        let ShutdownState { accepted, writes_saved, .. } = *self.persistence.shutdown.lock();
        let Some(options) = accepted else { return Ok(()) };
        if !options.saves || self.clients.totals().writes == writes_saved {
            return Ok(());
        }
        match self.save_now() {
            Err(error) if !options.is_forced => {
                Err(format!("{error}; the writes since the save before it are lost"))
            }
            _ => Ok(()),
        }
    }
}
