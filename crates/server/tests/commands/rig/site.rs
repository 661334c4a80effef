//! A source whose origin answers by a script, and can be made to wait.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::{LoadError, Loaded, Loader, SourceKey, SourceOptions};
use tokio::sync::Notify;

use super::Node;
use super::node::SourcePlan;

/// A server whose `page:{id}` keys are each `'/id'`. Some ids are special: `none` is absent, `bad` fails, and
/// those that start with `held` are not answered during [`Site::hold`].
pub struct Site {
    pub node: Node,
    pub origin: Arc<Origin>,
}

impl Site {
    pub fn start() -> Self {
        Self::with(|_| {})
    }

    pub fn with(configure: impl FnOnce(&mut SourceOptions)) -> Self {
        let mut options = SourceOptions::default();
        configure(&mut options);
        let origin = Arc::new(Origin::default());
        let source = SourcePlan { name: "page", origin: "site", loader: origin.clone(), options };
        Self { node: Node::start("", |shield| source.declare(shield)), origin }
    }

    /// Loads of `page:held…` wait until the result is dropped.
    pub fn hold(&self) -> Hold<'_> {
        self.origin.state.lock().is_holding = true;
        Hold(self)
    }
}

#[must_use]
pub struct Hold<'a>(&'a Site);

impl Hold<'_> {
    /// Answers the loads that are waiting now. Later ones wait again.
    pub fn release_waiting(&self) {
        self.0.origin.released.notify_waiters();
        self.0.node.executor.run_until_idle();
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.origin.state.lock().is_holding = false;
        self.release_waiting();
    }
}

#[derive(Default)]
pub struct Origin {
    state: Mutex<State>,
    released: Notify,
}

type Script = Box<dyn Fn(&str) -> Result<Loaded, LoadError> + Send>;

#[derive(Default)]
struct State {
    script: Option<Script>,
    requests: Vec<String>,
    running: usize,
    is_holding: bool,
}

impl Origin {
    /// Replaces the answer to each id, for loads that begin from now on.
    pub fn respond(&self, script: impl Fn(&str) -> Result<Loaded, LoadError> + Send + 'static) {
        self.state.lock().script = Some(Box::new(script));
    }

    /// The id of every load so far, in order.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }

    pub fn request_count(&self) -> usize {
        self.state.lock().requests.len()
    }

    /// How many loads are being held.
    pub fn running(&self) -> usize {
        self.state.lock().running
    }

    fn begin(&self, id: &str) -> Result<Loaded, LoadError> {
        let mut state = self.state.lock();
        state.requests.push(id.to_owned());
        match (&state.script, id) {
            (Some(script), _) => script(id),
            (None, "none") => Ok(Loaded::Absent),
            (None, "bad") => Err(LoadError::new("the query failed")),
            (None, _) => Ok(Loaded::Found(format!("/{id}").into())),
        }
    }
}

#[async_trait]
impl Loader for Origin {
    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        let id = str::from_utf8(keys[0].parts().next().unwrap()).unwrap();
        let answer = self.begin(id);
        if id.starts_with("held") && self.state.lock().is_holding {
            self.state.lock().running += 1;
            self.released.notified().await;
            self.state.lock().running -= 1;
        }
        Ok(vec![answer?])
    }
}
