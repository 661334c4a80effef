//! Taking a request's locks. The time and the routes are only trusted once the locks are held.

use tidewall_store::Locked;

use crate::exec::call::Call;
use crate::exec::fail::Fail;
use crate::exec::wait::Wait;

#[derive(Clone, Copy)]
pub(crate) enum Shards {
    /// Those of the command's keys.
    OfKeys,
    All,
}

impl<'s> Call<'_, 's> {
    /// Runs `act` under the locks. Within a transaction that holds them already, it takes none.
    #[inline]
    pub(crate) fn with_lock<T>(
        &mut self,
        shards: Shards,
        act: impl FnOnce(&mut Self, &mut Locked<'s>) -> Result<T, Fail>,
    ) -> Result<T, Fail> {
        let Some(held) = self.held.take() else {
            self.catch_up(shards);
            let mut locked = self.lock(shards)?;
            return act(self, &mut locked);
        };
        debug_assert!(matches!(shards, Shards::OfKeys), "only commands with known keys run under held locks");
        let result = act(self, held);
        held.end_command();
        self.held = Some(held);
        result
    }

    /// Applies the changes that the command's sources have heard of. A transaction has done so at its start.
    #[inline]
    fn catch_up(&self, shards: Shards) {
        match shards {
            _ if self.connection.is_atomic() => {}
            Shards::All => self.route_table.catch_up(self.now),
            Shards::OfKeys => {
                for source in self.routes.iter().flatten().filter_map(|route| route.source()) {
                    source.catch_up(self.now);
                }
            }
        }
    }

    /// The wait for a lock may be long. The time has then moved on, and a reload may have moved the keys to other
    /// spaces. Routes cannot change while a lock is held, so they are checked last.
    #[inline(always)]
    pub(crate) fn lock(&mut self, shards: Shards) -> Result<Locked<'s>, Fail> {
        let shield = &self.server.shield;
        let locked = match shards {
            Shards::OfKeys => shield.store().lock(self.keys, self.now),
            Shards::All => shield.store().lock_all(self.now),
        };
        self.now = locked.now();
        if self.route_table.version() != shield.routes_version() {
            return Err(Wait::NewRoutes.into());
        }
        Ok(locked)
    }
}
