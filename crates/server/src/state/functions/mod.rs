//! The libraries of functions. They change, and their functions run, only while the store is owned. So a snapshot
//! or a transaction sees each change whole.

mod library;
mod runtime;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_resp::quoted;
use tidewall_store::Store;

pub(crate) use self::library::Library;
use self::library::split_header;
pub(crate) use self::runtime::Runtime;
use self::runtime::Staged;
use crate::state::figures::{Figures, figures};

/// How long a new library may run.
pub(crate) const LOAD_TIME: Duration = Duration::from_millis(500);
/// The same for libraries that have loaded before, which a busy machine must not lose.
pub(crate) const RESTORE_TIME: Duration = Duration::from_secs(10);

type Libraries = BTreeMap<String, Arc<Library>>;

#[derive(Default)]
pub(crate) struct Functions {
    /// Present while there is a library. It is held throughout a run.
    pub runtime: Mutex<Option<Runtime>>,
    /// Taken after `runtime`, and only for a moment, so that they can be read during a run.
    libraries: Mutex<Libraries>,
    heap: Arc<AtomicUsize>,
}

/// What becomes of the present libraries when others are added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Policy {
    /// They all stay, and a name that is taken is an error.
    Append,
    /// Those of the same names go.
    Replace,
    /// So do those that have a function of the same name.
    Displace,
    /// They all go.
    Flush,
}

impl Functions {
    /// In the order of their names.
    pub(crate) fn libraries(&self) -> Vec<Arc<Library>> {
        self.libraries.lock().values().cloned().collect()
    }

    /// The library that has this function.
    pub(crate) fn library_of(&self, function: &[u8]) -> Option<Arc<Library>> {
        let has_it = |library: &&Arc<Library>| {
            library.functions.iter().any(|known| known.name.as_bytes().eq_ignore_ascii_case(function))
        };
        self.libraries.lock().values().find(has_it).cloned()
    }

    /// The numbers of libraries and of functions.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let libraries = self.libraries.lock();
        (libraries.len(), libraries.values().map(|library| library.functions.len()).sum())
    }

    /// For INFO memory.
    pub(crate) fn figures(&self) -> Figures {
        let (libraries, functions) = self.counts();
        let bytes: usize = self.libraries.lock().values().map(|library| library.memory()).sum();
        figures! {
            "number_of_functions" => functions,
            "number_of_libraries" => libraries,
            "used_memory_vm_functions" => self.heap.load(Relaxed),
            "used_memory_functions" => bytes,
        }
    }

    /// Adds one library, and gives its name. An error is a reply.
    pub(crate) fn load(
        &self,
        store: &Arc<Store>,
        code: &[u8],
        policy: Policy,
        time: Duration,
    ) -> Result<String, String> {
        let (name, _) = split_header(code)?;
        if policy == Policy::Append && self.libraries.lock().contains_key(&name) {
            return Err(format!("ERR Library '{}' already exists", quoted(name.as_bytes())));
        }
        self.add(store, &[code], policy, time).map(|()| name)
    }

    /// Adds all of the libraries, or changes nothing. An error is a reply.
    pub(crate) fn add(
        &self,
        store: &Arc<Store>,
        codes: &[impl AsRef<[u8]>],
        policy: Policy,
        time: Duration,
    ) -> Result<(), String> {
        let _exclusive = store.exclusively();
        let mut slot = self.runtime.lock();
        let runtime = match &mut *slot {
            Some(runtime) => runtime,
            None => slot.insert(Runtime::new(store.budget(), &self.heap)?),
        };
        let added = runtime.stage(store, codes, time).and_then(|staged| self.commit(runtime, staged, policy));
        runtime.engine.tidy();
        slot.take_if(|runtime| runtime.callbacks.is_empty());
        added
    }

    fn commit(&self, runtime: &mut Runtime, staged: Vec<Staged>, policy: Policy) -> Result<(), String> {
        let mut libraries = self.libraries.lock();
        for name in leaving(&libraries, runtime, &staged, policy)? {
            if let Some(library) = libraries.remove(&name) {
                runtime.unlink(&library);
            }
        }
        for staged in staged {
            libraries.insert(staged.library.name.clone(), Arc::clone(&staged.library));
            runtime.link(staged);
        }
        Ok(())
    }

    /// Says whether there was such a library.
    pub(crate) fn delete(&self, store: &Store, name: &str) -> bool {
        let _exclusive = store.exclusively();
        let mut slot = self.runtime.lock();
        let Some(library) = self.libraries.lock().remove(name) else { return false };
        if let Some(runtime) = &mut *slot {
            runtime.unlink(&library);
            runtime.engine.collect();
        }
        slot.take_if(|runtime| runtime.callbacks.is_empty());
        true
    }

    pub(crate) fn flush(&self, store: &Store) {
        let _exclusive = store.exclusively();
        *self.runtime.lock() = None;
        self.libraries.lock().clear();
    }
}

/// The names of the libraries that make way for the staged ones, unless some name would be there twice.
fn leaving(
    libraries: &Libraries,
    runtime: &Runtime,
    staged: &[Staged],
    policy: Policy,
) -> Result<HashSet<String>, String> {
    let mut leaving = HashSet::new();
    for Staged { library, .. } in staged {
        let name = quoted(library.name.as_bytes());
        if !leaving.insert(library.name.clone()) {
            return Err(format!("ERR Library '{name}' already exists"));
        }
        if policy == Policy::Append && libraries.contains_key(&library.name) {
            return Err(format!("ERR Library {name} already exists"));
        }
    }
    if policy == Policy::Flush {
        leaving.extend(libraries.keys().cloned());
    }
    let mut new_functions = HashSet::new();
    for function in staged.iter().flat_map(|staged| &staged.library.functions) {
        let name = function.name.as_bytes().to_ascii_lowercase();
        let owner = runtime.callbacks.get(&name).map(|callback| &callback.library.name);
        if policy == Policy::Displace {
            leaving.extend(owner.cloned());
        }
        if owner.is_some_and(|owner| !leaving.contains(owner)) || !new_functions.insert(name) {
            return Err(format!("ERR Function {} already exists", quoted(function.name.as_bytes())));
        }
    }
    Ok(leaving)
}
