//! Noticing that background work has died, after which nothing in memory can be trusted.

use std::sync::Arc;

use tokio::sync::SetOnce;

#[derive(Clone, Default)]
pub(crate) struct Health(Arc<SetOnce<String>>);

/// Records a fault if a panic drops it.
pub(crate) struct PanicGuard {
    health: Health,
    work: &'static str,
}

/// Records a fault however it is dropped.
struct RuntimeGuard(Health);

impl Health {
    /// The first thing that went wrong.
    #[inline(always)]
    pub(crate) fn fault(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    pub(crate) async fn until_fault(&self) -> &str {
        self.0.wait().await
    }

    pub(crate) fn guard(&self, work: &'static str) -> PanicGuard {
        PanicGuard { health: self.clone(), work }
    }

    /// Wraps the body of a task. It may end or be aborted; only a panic is a fault.
    pub(crate) fn watch<F: Future>(
        &self,
        work: &'static str,
        task: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let guard = self.guard(work);
        async move {
            let _guard = guard;
            task.await
        }
    }

    /// A task that never ends. A runtime that shuts down drops it, along with all other background work.
    pub(crate) fn watch_runtime(&self) -> impl Future<Output = ()> + use<> {
        let guard = RuntimeGuard(self.clone());
        async move {
            let _guard = guard;
            std::future::pending().await
        }
    }
}

impl Drop for PanicGuard {
    fn drop(&mut self) {
        // A task that is merely aborted by another's unwinding is dropped later, by the runtime.
        if std::thread::panicking() && self.health.0.set(format!("{} panicked", self.work)).is_ok() {
            tracing::error!("the cache has stopped serving, because {} panicked", self.work);
        }
    }
}

impl Drop for RuntimeGuard {
    fn drop(&mut self) {
        let _ = self.0.0.set("the runtime that it was started on has shut down".into());
    }
}
