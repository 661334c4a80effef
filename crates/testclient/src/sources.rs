//! Asking a server about its sources.

use crate::{Client, Reply, Transport};

impl<T: Transport> Client<T> {
    /// One field of a source's entry in `TW.SOURCES`.
    #[track_caller]
    pub fn source_field(&mut self, source: &str, field: &str) -> Reply {
        let sources = self.call(["TW.SOURCES"]);
        let name = Reply::bulk(source);
        let entry = sources.items().iter().find(|entry| entry.field("name") == Some(&name));
        let found = entry.and_then(|entry| entry.field(field));
        found.unwrap_or_else(|| panic!("{source} has no {field} in {sources:?}")).clone()
    }
}
