//! Building a server, and checking its settings first. The lower layers get the table of commands from here.

use tidewall_acl::file::{self, Fault};
use tidewall_settings::{Rename, Settings};
use tidewall_shield::Shield;

use crate::commands::table;
use crate::state::access::{Access, rule_context};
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

    /// Whether these valid settings let a client in without a password.
    pub fn is_open_under(settings: &Settings) -> bool {
        !Access::new(table::catalogue(), settings).has_password()
    }
}
