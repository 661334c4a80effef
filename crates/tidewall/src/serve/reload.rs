//! Reading the configuration file again, on SIGHUP or TW.RELOAD, and writing it on CONFIG REWRITE.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use tidewall_server::{FileJob, Server, replace_file};
use tidewall_settings::{Directive, Settings};
use tidewall_shield::Shield;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;

use super::plan::{self, Feeds};
use super::probes::Probes;
use crate::config::rewrite::{Wanted, rewritten};
use crate::config::{self, Config, ConfigError, Flag, SharedConfig};
use crate::hidden_keys;

pub(super) struct Reloader {
    current: Arc<Mutex<Current>>,
    sighup: Signal,
}

/// What the server runs with.
struct Current {
    /// As it was last read.
    config: Config,
    /// As it was at the start, since a reload does not change it.
    shared: Option<SharedConfig>,
    flags: Vec<Flag>,
    feeds: Feeds,
    probes: Probes,
}

impl Reloader {
    /// Call it within a runtime.
    pub(super) fn new(
        server: &Arc<Server>,
        config: Config,
        flags: &[Flag],
        feeds: Feeds,
    ) -> io::Result<Self> {
        let shared = config.shared.clone();
        let probes = Probes::start(server, &config);
        let current = Arc::new(Mutex::new(Current { config, shared, flags: flags.to_vec(), feeds, probes }));
        Ok(Self { current, sighup: signal(SignalKind::hangup())? })
    }

    /// It is safe to cancel: a reload that has begun is finished.
    pub(super) async fn serve(&mut self, server: &Arc<Server>) -> Infallible {
        loop {
            let mut current = Arc::clone(&self.current).lock_owned().await;
            let (job, reply_to) = tokio::select! {
                _ = self.sighup.recv() => (FileJob::Reload, None),
                (job, reply_to) = server.next_file_job() => (job, Some(reply_to)),
            };
            let server = Arc::clone(server);
            // A reload reads files and waits for the store, so it gets a thread of its own.
            tokio::task::spawn_blocking(move || {
                let (outcome, failure) = match job {
                    FileJob::Reload => (current.reload(&server), "not reloaded"),
                    FileJob::Rewrite => (current.rewrite(&server), "not rewritten"),
                };
                for line in outcome.as_ref().err().into_iter().flat_map(|why| why.lines()) {
                    tracing::warn!("{failure}, and nothing was changed: {line}");
                }
                if let Some(reply_to) = reply_to {
                    // The client may have left.
                    let _ = reply_to.send(outcome);
                }
            });
        }
    }
}

impl Current {
    fn reload(&mut self, server: &Arc<Server>) -> Result<(), String> {
        let path = self.config.path.clone().ok_or("the server was started without a file")?;
        let mut config = config::load_with(&path, &self.flags).map_err(|error| error.to_string())?;
        self.refuse_hiding(&config)?;
        plan::reuse_connections(&self.config, &mut config);
        let kept = plan::kept(&self.config, &config, &self.feeds);
        let mut feeds = self.feeds.clone();
        let (fixed, live): (Vec<_>, Vec<_>) =
            changed(&self.config.settings, &config.settings).partition(|setting| setting.is_fixed());
        let save_of = |settings: &Settings| (settings.save.clone(), settings.is_save_given);
        let has_save_changed = save_of(&self.config.settings) != save_of(&config.settings);
        let apply = |settings: &mut Settings| -> Result<(), String> {
            for setting in &live {
                let value = setting.get(&config.settings);
                setting.set(settings, &value).map_err(|why| format!("{}: {why}", setting.name()))?;
            }
            settings.origin_descriptors = config.settings.origin_descriptors;
            if has_save_changed {
                (settings.save, settings.is_save_given) = save_of(&config.settings);
                if server.began_from_snapshot() {
                    settings.save_by_default();
                }
            }
            Ok(())
        };
        // Tried first, so that a refusal changes nothing.
        apply(&mut server.settings().clone())?;
        let shield = Shield::builder(Arc::clone(server.shield.store()));
        let shield = plan::declare(shield, &config, &kept, &mut feeds);
        let is_kept = |name: &str| kept.contains(name);
        server
            .shield
            .reconfigure(shield, is_kept, || server.keep_snapshot())
            .map_err(|error| error.to_string())?;
        plan::replace_passwords(&config, &feeds);
        plan::list_again(&self.config, &config, &kept, &server.shield);
        server.configure(apply)?;
        for setting in fixed {
            tracing::warn!("'{}' has changed in the file, and takes effect after a restart", setting.name());
        }
        if config.settings.users != self.config.settings.users {
            tracing::warn!("users have changed in the file, and take effect after ACL LOAD or a restart");
        }
        if config.settings.renames != self.config.settings.renames {
            tracing::warn!("'rename-command' has changed in the file, and takes effect after a restart");
        }
        if tier_of(&self.config) != tier_of(&config) {
            tracing::warn!("[shared] has changed in the file, and takes effect after a restart");
        }
        let same = kept.len();
        let new = config.sources.len() - kept.len();
        tracing::info!("reloaded {}: sources kept {same}, new or changed {new}", path.display());
        self.probes = Probes::start(server, &config);
        self.config = config;
        self.feeds = feeds;
        Ok(())
    }

    fn rewrite(&mut self, server: &Server) -> Result<(), String> {
        let path = self.config.path.clone().ok_or("the server was started without a file")?;
        let failed = |why: String| format!("{}: {why}", path.display());
        let wanted = Wanted { settings: self.settings_to_keep(server)?, users: server.user_directives() };
        let old = std::fs::read(&path).map_err(|error| failed(error.to_string()))?;
        let new = rewritten(&path, &old, &wanted).map_err(failed)?;
        if new != old {
            replace_file(&path, &new).map_err(|error| failed(error.to_string()))?;
        }
        tracing::info!("rewrote {}", path.display());
        // The next reload applies what differs from the file as it is now.
        if let Ok(config) = config::load_with(&path, &self.flags) {
            self.config = config;
        }
        Ok(())
    }

    /// What was asked for, and not what the machine made of it, such as a port that was picked.
    fn settings_to_keep(&self, server: &Server) -> Result<Settings, String> {
        let mut present = server.settings().clone();
        present.maxclients = present.maxclients_wanted;
        let mut settings = self.config.settings.clone();
        for setting in changed(&self.config.settings, &present).filter(|setting| !setting.is_fixed()) {
            setting
                .set(&mut settings, &setting.get(&present))
                .map_err(|why| format!("{}: {why}", setting.name()))?;
        }
        Ok(settings)
    }

    /// In a fleet, clients' keys are in the shared Redis, where the shield does not see them.
    fn refuse_hiding(&self, new: &Config) -> Result<(), String> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let problems = Handle::current().block_on(hidden_keys::find_new(&self.config, new, shared));
        ConfigError::unless_empty(problems)
            .map_err(|error| format!("{error}\nto hide such keys, set take-over = true on the source"))
    }
}

fn tier_of(config: &Config) -> Option<impl PartialEq> {
    config.shared.as_ref().map(|shared| (&shared.deployment, shared.lock_ttl, &shared.prefix))
}

/// Only what the file has changed, so that a CONFIG SET of anything else stands.
fn changed(old: &Settings, new: &Settings) -> impl Iterator<Item = Directive> {
    Directive::all().filter(|directive| {
        directive.name() == directive.main_name() && directive.get(old) != directive.get(new)
    })
}
