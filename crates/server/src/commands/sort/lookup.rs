//! The keys that BY and GET name. Those of a source are read through, as GET would read them.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidewall_shield::internal::{Loads, Miss, Route, RouteTable, ValueRef};
use tidewall_shield::{Shield, Source};
use tidewall_store::{Collection, Key, Kind, Locked};
use tidewall_types::hash::{Hash, HashView};

use crate::exec::call::{Call, NOT_LOADED};
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Resume, Wait};

const NOT_KEPT: &str = "ERR the source's keys that BY and GET name did not stay in memory together";

#[derive(Default)]
pub(super) struct Lookups {
    /// What a read gave for source keys without a fresh value: a stale copy, or that there is no such row.
    answers: HashMap<Vec<u8>, Option<StaleCopy>>,
    source_keys: RefCell<HashSet<Vec<u8>>>,
    unanswered: RefCell<HashSet<Vec<u8>>>,
}

struct StaleCopy {
    bytes: Vec<u8>,
    kind: Option<Kind>,
}

impl Lookups {
    /// What a pattern gives for an item: `#` the item, `a*b` a string, and `a*b->c` a hash's field. It counts only
    /// while [`is_complete`](Self::is_complete).
    pub(super) fn find<'l>(
        &'l self,
        call: &Call,
        locked: &'l Locked,
        pattern: &[u8],
        item: &'l [u8],
    ) -> Option<Cow<'l, [u8]>> {
        if pattern == b"#" {
            return Some(item.into());
        }
        let (prefix, rest) = pattern.split_at(memchr::memchr(b'*', pattern)?);
        let arrow = memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len());
        let name = [prefix, item, &rest[1..arrow.unwrap_or(rest.len())]].concat();
        let field = arrow.map(|arrow| &rest[arrow + 2..]);
        let (key, route) = call.connection.locate(call.server, call.route_table, &name);
        let has_origin = route.and_then(Route::source).is_some();
        if has_origin {
            self.source_keys.borrow_mut().insert(name.clone());
        }
        if let Some(entry) = locked.entry(&key) {
            return match field {
                Some(field) => {
                    let copy = |hash: HashView| hash.get_fresh(field, locked.now()).map(<[u8]>::to_vec);
                    entry.with_view::<Hash, _>(copy).ok()?.map(Cow::Owned)
                }
                None => entry.text(),
            };
        }
        if has_origin && !self.answers.contains_key(&name) {
            self.unanswered.borrow_mut().insert(name);
            return None;
        }
        let copy = self.answers.get(&name)?.as_ref()?;
        match (field, copy.kind) {
            (Some(field), Some(Kind::Hash)) => Hash::view_packed(&copy.bytes).get(field).map(Cow::Borrowed),
            (None, None) => Some(Cow::Borrowed(&copy.bytes)),
            _ => None,
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.unanswered.borrow().is_empty()
    }

    /// Answers the keys that had no answer. If one needs a load, the command is suspended and runs again after it.
    pub(super) fn complete(&mut self, call: &mut Call, locked: &mut Locked) -> Done {
        let shield = &call.server.shield;
        let db = call.connection.db;
        for name in self.unanswered.take() {
            let (source, key) =
                locate(shield, call.route_table, db, &name).expect("routes do not change under a lock");
            let copy = |value: ValueRef| match value {
                ValueRef::Stored(entry) => {
                    StaleCopy { bytes: entry.bytes().unwrap_or_default().into_owned(), kind: entry.kind() }
                }
                ValueRef::Empty(text) => StaleCopy { bytes: text.to_vec(), kind: None },
            };
            let answer = match source.read(locked, &key, copy) {
                Ok(answer) => answer,
                Err(Miss::NeedsLoad) if call.connection.is_atomic() => return Err(NOT_LOADED),
                Err(Miss::NeedsLoad) => {
                    let names = self.source_keys.take();
                    return Err(
                        Wait::until(move |server, _| Box::pin(load(&server.shield, db, names))).into()
                    );
                }
                Err(failed) => return Err(failed.into()),
            };
            self.answers.insert(name, answer);
        }
        Ok(())
    }
}

fn locate<'r, 'k>(
    shield: &Shield,
    routes: &'r RouteTable,
    db: usize,
    name: &'k [u8],
) -> Option<(&'r Arc<Source>, Key<'k>)> {
    let source = routes.source_of(db, name)?;
    Some((source, shield.store().key(source.space(), name)))
}

async fn load(shield: &Shield, db: usize, names: HashSet<Vec<u8>>) -> Resume {
    let routes = shield.routes();
    let located = names.iter().filter_map(|name| locate(shield, &routes, db, name));
    let keys: Vec<_> = located.map(|(source, key)| (Arc::clone(source), key)).collect();
    drop(routes);
    let waiters: Vec<_> = {
        let mut loads = Loads::default();
        keys.iter().filter_map(|(source, key)| loads.begin(source, key)).collect()
    };
    for waiter in waiters {
        waiter.wait().await;
        if let Err(Fail::Error(text)) = waiter.answer().map_err(Fail::from) {
            return Resume::error(&text);
        }
    }
    // Loads that push each other out would otherwise go on for ever.
    let is_lost = |(source, key): &(Arc<Source>, Key)| {
        source.needs_load(&mut shield.store().lock(&[*key], shield.now()), key)
    };
    if keys.iter().any(is_lost) { Resume::error(NOT_KEPT) } else { Resume::Again }
}
