//! Stopping the server without losing a write that was acknowledged.
//!
//! The first save runs while clients are still served, so that the server can carry on if it fails. Writes that
//! came during it are saved by a second one, once the connections are closed.

use tidewall_settings::Directive;
use tokio::sync::oneshot;

use super::error_reply;
use super::save::Save;
use crate::exec::busy;
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::server::Server;

#[derive(Default)]
pub(super) struct Stopping {
    /// The terms of the latest SHUTDOWN that has not been acted on.
    asked: Option<Terms>,
    /// Dropping one tells its client that the server goes on.
    waiting: Vec<oneshot::Sender<()>>,
    agreed: Option<Terms>,
}

#[derive(Clone, Copy)]
struct Terms {
    saves: bool,
    is_forced: bool,
}

pub(super) fn shutdown(call: &mut Call) -> Done {
    let mut saves = None;
    let mut is_forced = false;
    let mut aborts = false;
    for option in &call.args[1..] {
        match word(option).as_slice() {
            b"save" if saves != Some(false) => saves = Some(true),
            b"nosave" if saves != Some(true) => saves = Some(false),
            b"force" => is_forced = true,
            b"abort" => aborts = true,
            b"now" => {}
            _ => return Err(SYNTAX),
        }
    }
    if aborts {
        return Err(if call.args.len() > 2 { SYNTAX } else { Fail::fixed("ERR No shutdown in progress.") });
    }
    let terms = Terms { saves: saves.unwrap_or_else(|| call.server.has_save_rules()), is_forced };
    if terms.saves && call.server.shield.store().is_held_long() {
        return Err(busy::hold_back(call));
    }
    let (waiting, refused) = oneshot::channel();
    let mut stopping = call.server.persistence.stopping.lock();
    stopping.asked = Some(terms);
    stopping.waiting.push(waiting);
    call.server.shutdown.notify_one();
    if !terms.saves {
        call.server.shutdown_without_saving.notify_one();
        call.connection.closing = true;
        return Ok(());
    }
    Err(call.connection.suspend(async {
        let _ = refused.await;
        error_reply("ERR Errors trying to SHUTDOWN. Check logs.")
    }))
}

impl Server {
    /// Saves if SHUTDOWN or the rules ask for it, and says whether the server may stop. It blocks.
    /// `signal` is a name such as SIGTERM.
    pub fn prepare_to_stop(&self, signal: Option<&str>) -> bool {
        let Stopping { asked, waiting, .. } = std::mem::take(&mut *self.persistence.stopping.lock());
        let by_signal = signal.map(|signal| self.terms_of(signal));
        let Some(mut terms) = asked.or(by_signal) else { return false };
        if terms.saves && Save::now(self).is_err() {
            if !terms.is_forced {
                tracing::error!("not stopping, since the save failed; SHUTDOWN NOSAVE stops without one");
                return false;
            }
            terms.saves = false;
        }
        let mut stopping = self.persistence.stopping.lock();
        stopping.waiting.extend(waiting);
        stopping.agreed = Some(terms);
        true
    }

    /// As `shutdown-on-sigterm` or `shutdown-on-sigint` has them.
    fn terms_of(&self, signal: &str) -> Terms {
        let directive = Directive::find(&format!("shutdown-on-{signal}"));
        let options = directive.map(|directive| directive.get(&self.settings())).unwrap_or_default();
        let has = |option: &str| options.split(' ').any(|word| word.eq_ignore_ascii_case(option));
        Terms { saves: has("save") || self.has_save_rules() && !has("nosave"), is_forced: has("force") }
    }

    /// Saves the writes that came after [`prepare_to_stop`](Self::prepare_to_stop). No client may be left.
    pub fn finish_stopping(&self) -> Result<(), String> {
        Save::abandon(self);
        let Some(terms) = self.persistence.stopping.lock().agreed else { return Ok(()) };
        let writes_saved = self.persistence.status.borrow().writes_saved;
        if !terms.saves || self.clients.totals().writes == writes_saved {
            return Ok(());
        }
        match Save::now(self) {
            Err(error) if !terms.is_forced => {
                Err(format!("{error}; the writes since the save before it are lost"))
            }
            _ => Ok(()),
        }
    }
}
