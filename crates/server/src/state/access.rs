//! The server's users, shared by every connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tidewall_acl::log::{Log, Totals};
use tidewall_acl::{RuleContext, User, Users, file};
use tidewall_settings::Settings;
use tidewall_spec::Catalogue;

pub(crate) struct Access {
    users: RwLock<Users>,
    /// Grows with each change of any user, so that a client can tell that its own copy is current. It starts at 1.
    version: AtomicU64,
    has_password: AtomicBool,
    pub log: Mutex<Log>,
    /// Held while the ACL file is written, so that the last to save saves the latest users.
    pub saving: Mutex<()>,
}

pub(crate) fn rule_context(catalogue: &'static Catalogue, settings: &Settings) -> RuleContext {
    RuleContext { catalogue, starts_with_all_channels: settings.acl_all_channels }
}

impl Access {
    /// The settings' users must be valid.
    pub(crate) fn new(catalogue: &'static Catalogue, settings: &Settings) -> Self {
        let context = rule_context(catalogue, settings);
        let defined = file::define(&settings.users, context).expect("the users were checked");
        let users = Users::new(defined, &settings.requirepass, context);
        Self {
            has_password: AtomicBool::new(!users.default_user().is_open()),
            users: RwLock::new(users),
            version: AtomicU64::new(1),
            log: Mutex::default(),
            saving: Mutex::new(()),
        }
    }

    pub(crate) fn configure(&self, settings: &Settings) {
        if self.users.read().requirepass() != settings.requirepass {
            self.change(|users| users.set_requirepass(&settings.requirepass));
        }
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.write();
        let outcome = change(&mut users);
        self.has_password.store(!users.default_user().is_open(), Relaxed);
        // Under the lock and after the change: a client that reads the new version must then find the new users.
        self.version.fetch_add(1, Release);
        outcome
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Whether a new client has to authenticate.
    #[inline]
    pub(crate) fn has_password(&self) -> bool {
        self.has_password.load(Relaxed)
    }

    pub(crate) fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users.read().get(name).cloned()
    }

    pub(crate) fn default_user(&self) -> Arc<User> {
        Arc::clone(self.users.read().default_user())
    }

    /// In the order of their names.
    pub(crate) fn all_users(&self) -> Vec<Arc<User>> {
        self.users.read().iter().cloned().collect()
    }

    pub(crate) fn has_user(&self, name: &[u8]) -> bool {
        self.user(name).is_some()
    }

    pub(crate) fn denials(&self) -> Totals {
        self.log.lock().totals
    }

    pub(crate) fn reset_denials(&self) {
        self.log.lock().totals = Totals::default();
    }
}
