//! The scripts that EVALSHA can run. When they pass their share of memory, those not used lately go.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_store::{Charge, Purpose, heap_size};

use super::allowance;
use super::running::Running;
use super::script::{Script, Sha};
use crate::state::server::Server;

/// The cache may take this much and a sixty-fourth of the memory limit, up to the most.
const LEAST_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 64 << 20;
/// A script's record, and its places in the map and the queue as they double.
const BYTES_PER_SCRIPT: usize = 320;

#[derive(Default)]
pub(crate) struct Scripts {
    cache: Mutex<Cache>,
    pub running: Arc<Running>,
    /// The heaps of all threads' Lua states.
    pub(crate) heaps: Arc<AtomicUsize>,
}

/// What INFO reports.
pub(crate) struct Figures {
    pub number_of_cached_scripts: usize,
    pub used_memory_scripts: usize,
    pub used_memory_lua: usize,
    pub evicted_scripts: u64,
}

#[derive(Default)]
struct Cache {
    /// Each script, and whether it was used since it last came to the front of the queue.
    scripts: HashMap<Sha, (Arc<Script>, bool)>,
    queue: VecDeque<Sha>,
    charge: Option<Charge>,
    evicted: u64,
}

impl Scripts {
    pub(crate) fn figures(&self) -> Figures {
        let cache = self.cache.lock();
        Figures {
            number_of_cached_scripts: cache.scripts.len(),
            used_memory_scripts: cache.charge.as_ref().map_or(0, Charge::bytes),
            used_memory_lua: self.heaps.load(Relaxed),
            evicted_scripts: cache.evicted,
        }
    }

    pub(crate) fn get(&self, sha: &Sha) -> Option<Arc<Script>> {
        let mut cache = self.cache.lock();
        let (script, is_used) = cache.scripts.get_mut(sha)?;
        *is_used = true;
        Some(Arc::clone(script))
    }

    /// Finds a script by its text, or compiles and keeps it. An error is a reply.
    pub(crate) fn add(&self, server: &Server, source: &[u8]) -> Result<Arc<Script>, String> {
        let sha = Sha::of(source);
        let budget = server.budget();
        if let Some(script) = self.get(&sha) {
            return Ok(script);
        }
        let script = Arc::new(Script::compile(sha, source, allowance(budget))?);
        let most = budget.limit().map_or(MOST_BYTES, |limit| MOST_BYTES.min(LEAST_BYTES + limit / 64));
        let Cache { scripts, queue, charge, evicted } = &mut *self.cache.lock();
        if scripts.contains_key(&sha) {
            return Ok(script);
        }
        let charge = charge.get_or_insert_with(|| budget.charge(Purpose::Pending, 0));
        let mut bytes = charge.bytes() + size(&script);
        while bytes > most
            && let Some(oldest) = queue.pop_front()
        {
            if scripts.get_mut(&oldest).is_some_and(|(_, is_used)| std::mem::take(is_used)) {
                queue.push_back(oldest);
            } else if let Some((unused, _)) = scripts.remove(&oldest) {
                bytes -= size(&unused);
                *evicted += 1;
            }
        }
        charge.set(bytes);
        scripts.insert(sha, (Arc::clone(&script), false));
        queue.push_back(sha);
        Ok(script)
    }

    pub(crate) fn clear(&self) {
        let mut cache = self.cache.lock();
        *cache = Cache { evicted: cache.evicted, ..Cache::default() };
    }
}

fn size(script: &Script) -> usize {
    heap_size(script.bytecode.size()) + BYTES_PER_SCRIPT
}
