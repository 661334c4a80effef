//! A server with HTTP on, and the plainest of clients.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use tidewall_testkit::{HttpOrigin, Node, NodeBuilder, Response};

use crate::chromium::Window;

pub const ORIGIN_PASSWORD: &str = "origin-secret";
pub const VALUE: &str = "the-private-value";

pub struct Site {
    pub node: Node,
    pub http_port: u16,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn node() -> NodeBuilder {
    Node::builder(env!("CARGO_BIN_EXE_tidewall"))
}

/// It has item 1 and no other.
pub fn origin() -> HttpOrigin {
    HttpOrigin::start(
        |request| if request.path == "/items/1" { Response::ok(VALUE) } else { Response::status(404) },
    )
}

/// The source `item` from that origin, and the lease source `page`.
pub fn sources(origin: &HttpOrigin) -> String {
    format!(
        r#"
        [origins.main]
        url = "http://app:{ORIGIN_PASSWORD}@127.0.0.1:{}"
        timeout = "30s"

        [sources.item]
        key = "item:{{id}}"
        origin = "main"
        path = "/items/{{id}}"
        null-ttl = "10m"

        [sources.page]
        key = "page:{{id}}"
        lease = "1s"
        "#,
        origin.port()
    )
}

impl Site {
    pub fn start(config: &str) -> Self {
        Self::of(node().config(config))
    }

    pub fn of(builder: NodeBuilder) -> Self {
        let node = builder.flags(["--http", "127.0.0.1:0"]).start();
        let setting = node.client().call(["CONFIG", "GET", "http"]);
        let http_port = setting.items()[1].text().strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
        Self { node, http_port }
    }

    /// The dashboard in a browser. `query` is empty, or begins with `?`.
    pub fn open(&self, query: &str) -> Window {
        Window::open(&format!("http://127.0.0.1:{}/{query}", self.http_port))
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.http_port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// `head` is the lines of a request, without the empty one.
    pub fn ask(&self, head: &str) -> Page {
        let mut stream = self.connect();
        let mut reply = Vec::new();
        stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        // A request that is refused unread ends in a reset, after the reply.
        let ended = stream.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) =
            reply.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{ended:?} after {reply:?}"));
        Page { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn get(&self, path: &str) -> Page {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{}", self.http_port))
    }

    /// `sample` is a name with its labels, without the prefix `tidewall_`.
    pub fn metric(&self, sample: &str) -> Option<f64> {
        let page = self.get("/metrics");
        let start = format!("tidewall_{sample} ");
        page.body.lines().find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
    }
}
