//! All of a server's users. The default user is always among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::RuleContext;
use crate::user::{DEFAULT_USER, User};

pub struct Users {
    by_name: BTreeMap<String, Arc<User>>,
    last_id: u64,
    requirepass: String,
}

impl Users {
    /// Takes the users as [`replace`](Self::replace) does.
    pub fn new(defined: Vec<User>, requirepass: &str, context: RuleContext) -> Self {
        let mut users = Self { by_name: BTreeMap::new(), last_id: 0, requirepass: requirepass.into() };
        users.replace(defined, context);
        users
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(str::from_utf8(name).ok()?)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.by_name[DEFAULT_USER]
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    /// A user that replaces another keeps its id, so that its clients stay logged in.
    pub fn put(&mut self, mut user: User) {
        self.last_id += 1;
        user.id = self.by_name.get(&user.name).map_or(self.last_id, |earlier| earlier.id);
        self.by_name.insert(user.name.clone(), Arc::new(user));
    }

    /// Says whether it removed a user. The default user cannot be removed.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        str::from_utf8(name).is_ok_and(|name| name != DEFAULT_USER && self.by_name.remove(name).is_some())
    }

    /// Unless the default user is among them, it is as `requirepass` makes it.
    pub fn replace(&mut self, users: Vec<User>, context: RuleContext) {
        self.by_name.retain(|name, _| name == DEFAULT_USER || users.iter().any(|user| user.name == *name));
        self.put(User::default_with(&self.requirepass, context));
        for user in users {
            self.put(user);
        }
    }

    pub fn requirepass(&self) -> &str {
        &self.requirepass
    }

    /// Makes this the default user's only password. An empty one lets anybody in.
    pub fn set_requirepass(&mut self, password: &str) {
        let mut user = User::clone(self.default_user());
        user.require(password);
        self.put(user);
        self.requirepass = password.into();
    }
}
