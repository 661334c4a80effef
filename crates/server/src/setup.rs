//! Building a server, and checking its settings first. The lower layers get the table of commands from here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tidewall_acl::file::{self, Fault};
use tidewall_persist::Item;
use tidewall_settings::{Rename, Settings};
use tidewall_shield::Shield;
use tidewall_store::{Store, StoreOptions};

use crate::commands::table;
use crate::state::access::{Access, rule_context};
use crate::state::functions::{Functions, Policy, RESTORE_TIME};
use crate::state::server::Server;

impl Server {
    /// The settings must have passed [`check_users`](Self::check_users).
    pub fn new(shield: Shield, settings: Settings) -> Self {
        table::rename(&settings.renames);
        Self::with_catalogue(shield, settings, table::catalogue())
    }

    /// Gives the position of each `rename-command` that cannot be followed, with its fault.
    pub fn check_renames(renames: &[Rename]) -> Vec<(usize, &'static str)> {
        table::rename_faults(renames)
    }

    /// Gives the position of each of the settings' users that is not valid, with its fault.
    pub fn check_users(settings: &Settings) -> Result<(), Vec<Fault>> {
        file::define(&settings.users, rule_context(table::catalogue(), settings)).map(drop)
    }

    /// Makes an ACL file's users those of the settings, or gives each fault with its line.
    pub fn read_users(acl_file: &[u8], settings: &mut Settings) -> Result<(), Vec<Fault>> {
        settings.users = file::parse(acl_file, rule_context(table::catalogue(), settings))?;
        Ok(())
    }

    /// The `user` directive of each user that it has now, by name.
    pub fn user_directives(&self) -> BTreeMap<String, String> {
        directives_of(&self.access)
    }

    /// The same for a server that starts with these valid settings.
    pub fn user_directives_under(settings: &Settings) -> BTreeMap<String, String> {
        directives_of(&Access::new(table::catalogue(), settings))
    }

    /// Gives `visit` each key of a snapshot and all that a start would refuse in it, in bounded memory.
    pub fn inspect_snapshot(path: &Path, visit: impl FnMut(Item)) -> Result<(), tidewall_rdb::Error> {
        let store = Arc::new(Store::new(&StoreOptions::default()));
        let functions = Functions::default();
        let add_library = |code: &[u8]| functions.load(&store, code, Policy::Append, RESTORE_TIME).map(drop);
        tidewall_persist::inspect(path, add_library, visit)
    }

    /// Whether these valid settings let a client in without a password.
    pub fn is_open_under(settings: &Settings) -> bool {
        !Access::new(table::catalogue(), settings).has_password()
    }
}

fn directives_of(access: &Access) -> BTreeMap<String, String> {
    access.all_users().iter().map(|user| (user.name.clone(), user.describe())).collect()
}
