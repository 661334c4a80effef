//! Sending a client's requests, from its commands and from the futures that make their replies.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::{Mutex, MutexGuard};

use crate::host::Client;
use crate::request::UpstreamRequest;
use crate::shared_redis::SharedRedis;
use crate::upstream::Upstream;

#[derive(Clone)]
pub struct UpstreamHandle<'s>(Arc<Mutex<Upstream<'s>>>);

/// Gives a request's response, as it is on the wire. The request runs even if this is dropped.
pub struct ResponseFuture<'s> {
    upstream: UpstreamHandle<'s>,
    id: u64,
}

impl<'s> UpstreamHandle<'s> {
    pub(crate) fn new(redis: &'s SharedRedis, client: Arc<dyn Client<'s> + 's>) -> Self {
        Self(Arc::new(Mutex::new(Upstream::new(redis, client))))
    }

    /// Only the client's own task takes this lock.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Upstream<'s>> {
        self.0.lock()
    }

    /// Requests for one slot run in the order of these calls.
    pub fn send(&self, request: UpstreamRequest) -> ResponseFuture<'s> {
        let id = self.lock().enqueue(request);
        ResponseFuture { upstream: self.clone(), id }
    }

    /// How often [`send`](Self::send) has been called.
    pub fn requests_sent(&self) -> u64 {
        self.lock().requests_sent
    }

    /// Whether the client tracks keys in broadcast mode.
    pub fn is_broadcasting(&self) -> bool {
        self.lock().is_broadcasting()
    }

    /// Makes the relay close the client, which lacks a subscription that it has on this node.
    pub fn lose_subscriptions(&self) {
        self.lock().is_lost = true;
    }

    /// Call it when the client has no subscription left, so that the loss of a connection no longer closes it.
    pub fn clear_subscriptions(&self) {
        for connection in &mut self.lock().connections {
            connection.has_subscribed = false;
        }
    }
}

impl Future for ResponseFuture<'_> {
    type Output = Vec<u8>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Vec<u8>> {
        self.upstream.lock().poll_response(self.id, cx)
    }
}

impl Drop for ResponseFuture<'_> {
    fn drop(&mut self) {
        self.upstream.lock().discard_response(self.id);
    }
}
