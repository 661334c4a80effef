//! The threads that answer clients. Each worker owns its connections, and runs them on one thread at a time.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_server::Server;
use tidewall_store::panics;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::AbortHandle;

/// How long a thread that has handed its connections over stays, in case it is needed again.
const SPARE_THREAD_LIFE: Duration = Duration::from_secs(1);
/// No thread comes if the runtime is stopping, or has too many.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Workers {
    /// Each runtime with a token that its connections hold, so that they can be counted.
    handles: Vec<(Arc<Handle>, Arc<()>)>,
    /// The runtime that starts the workers, whose tasks are counted with theirs.
    _parent: Arc<Handle>,
    runtimes: Mutex<Vec<Runtime>>,
}

impl Workers {
    pub(super) fn start(count: usize) -> io::Result<Self> {
        let mut handles = Vec::new();
        let mut runtimes = Vec::new();
        for number in 0..count {
            // Only this flavour can move its tasks to another thread.
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name(format!("worker-{number}"))
                .thread_keep_alive(SPARE_THREAD_LIFE)
                .enable_all()
                .build()?;
            handles.push((Server::count_tasks_of(runtime.handle().clone()), Arc::default()));
            runtimes.push(runtime);
        }
        Ok(Self {
            handles,
            _parent: Server::count_tasks_of(Handle::current()),
            runtimes: Mutex::new(runtimes),
        })
    }

    /// Runs a connection on the worker that has the fewest.
    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let least_busy = self.handles.iter().min_by_key(|(_, token)| Arc::strong_count(token));
        let (runtime, token) = least_busy.expect("there is a worker");
        let token = Arc::clone(token);
        let counted = async move {
            let _ = panics::contain(connection).await;
            drop(token);
        };
        runtime.spawn(counted).abort_handle()
    }

    /// Ends each thread between two commands, and closes its connections.
    pub(super) fn stop(&self) {
        let runtimes = std::mem::take(&mut *self.runtimes.lock());
        drop(runtimes);
    }
}

impl Drop for Workers {
    /// After a failed start it may be dropped within a runtime, where nothing may block.
    fn drop(&mut self) {
        for runtime in self.runtimes.get_mut().drain(..) {
            runtime.shutdown_background();
        }
    }
}

/// Moves the other tasks of this thread's runtime to another thread, for good. The running task may then block, or
/// compute, for as long as it likes, and rejoins them at its next await.
pub(super) fn hand_over_tasks() {
    let Ok(runtime) = Handle::try_current() else { return };
    if runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
        return;
    }
    // `block_in_place` takes the tasks back unless another thread has begun to run them, so wait for proof of that.
    tokio::task::block_in_place(|| {
        let (sender, proof) = mpsc::channel();
        runtime.spawn(async move { sender.send(()) });
        let _ = proof.recv_timeout(HANDOVER_TIMEOUT);
    });
}
