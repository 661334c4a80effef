//! A connection made of two channels: the client's end, and the task that drives its `Session`.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tidewall_resp::Output;
use tidewall_server::{Addresses, Client, Server, Session, Stop};
use tidewall_store::Charge;
use tidewall_testclient::Transport;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::executor::Executor;

/// By the test's clock. It is longer than the timeout of the rig's origins.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The client's end. Dropping it disconnects.
pub struct Pipe {
    requests: Option<UnboundedSender<Vec<u8>>>,
    replies: UnboundedReceiver<Vec<u8>>,
    unread: VecDeque<u8>,
    executor: Executor,
}

impl Pipe {
    pub fn connect(server: &Arc<Server>, executor: &Executor) -> Self {
        let _context = executor.enter();
        // The address is only a label, which CLIENT LIST shows.
        let address = "127.0.0.1:6379".parse().unwrap();
        let Ok((client, charge)) = server.connect(Addresses::tcp(address, address)) else {
            panic!("the server refuses a connection");
        };
        let (request_sender, requests) = unbounded_channel();
        let (replies, reply_receiver) = unbounded_channel();
        let connection = Connection {
            server: Arc::clone(server),
            client: Arc::clone(&client),
            requests,
            replies,
            _charge: charge,
        };
        client.set_task(tokio::spawn(connection.serve()).abort_handle());
        Self {
            requests: Some(request_sender),
            replies: reply_receiver,
            unread: VecDeque::new(),
            executor: executor.clone(),
        }
    }
}

impl Transport for Pipe {}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let requests = self.requests.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        requests.send(bytes.to_vec()).map_err(|_| ErrorKind::BrokenPipe)?;
        self.executor.run_until_idle();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let next = async { tokio::time::timeout(READ_TIMEOUT, self.replies.recv()).await };
            self.unread = self.executor.block_on(next)?.unwrap_or_default().into();
        }
        self.unread.read(buffer)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.requests = None;
        self.executor.run_until_idle();
    }
}

/// The server's end.
struct Connection {
    server: Arc<Server>,
    client: Arc<Client>,
    requests: UnboundedReceiver<Vec<u8>>,
    replies: UnboundedSender<Vec<u8>>,
    _charge: Charge,
}

impl Connection {
    async fn serve(mut self) {
        let client = &self.client;
        client.set_waker(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let mut session = Session::new(&self.server, Arc::clone(client));
        let mut input = Vec::new();
        loop {
            let mut output = Output::default();
            let (done, stop) = session.run(&input, &mut output);
            input.drain(..done);
            if !output.is_empty() && self.replies.send(output.take_bytes()).is_err() {
                return;
            }
            let is_loading = match stop {
                Stop::Close => return,
                Stop::Yield => {
                    tokio::task::yield_now().await;
                    continue;
                }
                Stop::NeedsInput => false,
                Stop::Waiting => true,
            };
            client.note_loading(is_loading);
            loop {
                let mail = poll_fn(|_| if client.has_pushes() { Poll::Ready(()) } else { Poll::Pending });
                tokio::select! {
                    biased;
                    () = session.wait(), if is_loading => break,
                    () = mail => break,
                    bytes = self.requests.recv() => match bytes {
                        Some(bytes) => input.extend(bytes),
                        None => return,
                    },
                }
                if !is_loading || session.awaits_lease() {
                    break;
                }
            }
            client.note_loading(false);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.clients.unregister(&self.client);
    }
}
