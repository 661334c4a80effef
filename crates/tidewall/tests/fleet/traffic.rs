//! An application that reads, writes and invalidates through every node while something goes wrong.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tidewall_testkit::{Node, Reply, eventually};

use crate::rig::{Origin, ROWS, item};

const WRITERS: usize = 2;
/// It stops by itself, even if the fault panics.
const LONGEST: Duration = Duration::from_secs(90);

/// Runs `fault` under traffic, and gives the number of DELs that got `BACKENDDOWN`. No read may fail, and a node that
/// acknowledged a DEL must serve the new row from then on.
pub fn during(origin: &Origin, nodes: &[Node], fault: impl FnOnce()) -> usize {
    let is_over = AtomicBool::new(false);
    let writes = AtomicUsize::new(0);
    let refusals = AtomicUsize::new(0);
    let work = |writer: usize| {
        let mut random = fastrand::Rng::with_seed(writer as u64);
        let start = Instant::now();
        let mut clients: Vec<_> = nodes.iter().map(Node::client).collect();
        while !is_over.load(SeqCst) && start.elapsed() < LONGEST {
            let id = random.usize(..ROWS / WRITERS) * WRITERS + writer;
            for client in &mut clients {
                let reply = client.call(["GET", &item(id)]);
                assert!(matches!(reply, Reply::Bulk(_)), "{reply:?}");
            }
            let client = &mut clients[random.usize(..nodes.len())];
            origin.set(id, random.u64(..));
            match client.call(["DEL", &item(id)]) {
                Reply::Int(_) => assert_eq!(client.call(["GET", &item(id)]), origin.row(id)),
                reply => {
                    assert_eq!(reply.error_code(), Some("BACKENDDOWN"));
                    refusals.fetch_add(1, SeqCst);
                }
            }
            writes.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(5));
        }
    };
    let flow = || {
        let enough = writes.load(SeqCst) + 20;
        eventually("traffic flows", || writes.load(SeqCst) >= enough);
    };
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || work(writer));
        }
        flow();
        fault();
        flow();
        is_over.store(true, SeqCst);
    });
    refusals.into_inner()
}
