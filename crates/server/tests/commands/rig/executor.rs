//! A runtime with paused time, which a synchronous test runs in steps.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, EnterGuard, Runtime};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Executor {
    runtime: Rc<Runtime>,
    idle: Arc<Notify>,
}

impl Executor {
    pub fn new() -> Self {
        let idle = Arc::new(Notify::new());
        let parked = Arc::clone(&idle);
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || parked.notify_waiters())
            .build()
            .unwrap();
        Self { runtime: Rc::new(runtime), idle }
    }

    pub fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }

    /// Runs tasks until all of them wait. Tokio moves a paused clock only if nothing is woken as it parks, so no
    /// time passes.
    pub fn run_until_idle(&self) {
        self.runtime.block_on(self.idle.notified());
    }

    /// Runs tasks until `future` is done. Whenever all of them wait, the clock jumps to the next timer.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let result = self.runtime.block_on(future);
        self.run_until_idle();
        result
    }

    pub fn advance(&self, duration: Duration) {
        self.block_on(async { tokio::time::sleep(duration).await });
    }
}
