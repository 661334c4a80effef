//! The server's users, shared by every connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tidewall_settings::Settings;

use super::file;
use super::log::Log;
use super::user::{DEFAULT, User};

pub(crate) struct Access {
    users: RwLock<Users>,
    /// Grows with each change of any user, so that a client can tell that its own copy is current.
    version: AtomicU64,
    has_password: AtomicBool,
    pub(super) log: Mutex<Log>,
    /// Held while the ACL file is written, so that the last to save saves the latest users.
    pub(super) saving: Mutex<()>,
}

#[derive(Default)]
pub(super) struct Users {
    by_name: BTreeMap<String, Arc<User>>,
    last_id: u64,
    requirepass: String,
}

impl Users {
    pub(super) fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(str::from_utf8(name).ok()?)
    }

    pub(super) fn put(&mut self, mut user: User) {
        self.last_id += 1;
        user.id = self.by_name.get(&user.name).map_or(self.last_id, |earlier| earlier.id);
        self.by_name.insert(user.name.clone(), Arc::new(user));
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        str::from_utf8(name).is_ok_and(|name| self.by_name.remove(name).is_some())
    }

    /// Unless the default user is among them, it is as `requirepass` makes it.
    pub(super) fn replace(&mut self, users: Vec<User>) {
        self.by_name.retain(|name, _| name == DEFAULT || users.iter().any(|user| user.name == *name));
        self.put(User::default_with(&self.requirepass));
        users.into_iter().for_each(|user| self.put(user));
    }
}

impl Access {
    /// The settings' users must have passed [`Server::check_users`](crate::Server::check_users).
    pub(crate) fn new(settings: &Settings) -> Self {
        let access = Self {
            users: RwLock::new(Users { requirepass: settings.requirepass.clone(), ..Users::default() }),
            version: AtomicU64::new(0),
            has_password: AtomicBool::new(true),
            log: Mutex::default(),
            saving: Mutex::new(()),
        };
        let defined =
            file::define(&settings.users, settings.acl_all_channels).expect("the users were checked");
        access.change(|users| users.replace(defined));
        access
    }

    pub(crate) fn configure(&self, settings: &Settings) {
        if self.users.read().requirepass != settings.requirepass {
            self.change(|users| {
                let mut user = User::clone(&users.by_name[DEFAULT]);
                user.require(&settings.requirepass);
                users.put(user);
                users.requirepass.clone_from(&settings.requirepass);
            });
        }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Users) -> T) -> T {
        let mut users = self.users.write();
        let outcome = change(&mut users);
        self.has_password.store(!users.by_name[DEFAULT].is_open(), Relaxed);
        self.version.fetch_add(1, Release);
        outcome
    }

    #[inline(always)]
    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Whether a new client has to authenticate.
    #[inline(always)]
    pub(crate) fn has_password(&self) -> bool {
        self.has_password.load(Relaxed)
    }

    pub(super) fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.users.read().get(name).cloned()
    }

    pub(super) fn default_user(&self) -> Arc<User> {
        Arc::clone(&self.users.read().by_name[DEFAULT])
    }

    /// In the order of their names.
    pub(super) fn all_users(&self) -> Vec<Arc<User>> {
        self.users.read().by_name.values().cloned().collect()
    }

    pub(crate) fn has_user(&self, name: &[u8]) -> bool {
        self.user(name).is_some()
    }

    /// The refusals of passwords, commands, keys and channels.
    pub(crate) fn denials(&self) -> [u64; 4] {
        self.log.lock().totals
    }

    pub(crate) fn reset_denials(&self) {
        self.log.lock().totals = [0; 4];
    }
}
