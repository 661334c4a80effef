//! A pipeline of like requests, and its replies, with holes for the keys.
//!
//! Filling the holes costs a few nanoseconds a key, and unlike a recording of the whole load it does not
//! crowd the server out of the processor's cache.

use redis::cmd;

use crate::keys::{ID_LEN, write_id};
use crate::load::KEY_PREFIX;
use crate::server::Protocol;

pub const FILTER: &str = "filter";
const HOLE: u8 = b'#';
const TTL: &str = "3600";

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Get,
    /// A GET that finds nothing.
    GetAbsent,
    /// Of this many keys.
    MultiGet(usize),
    Set,
    SetWithTtl,
    /// BF.EXISTS of an item that is in [`FILTER`].
    FilterRead,
}

pub struct PipelineTemplate {
    requests: Template,
    replies: Template,
}

struct Template {
    bytes: Vec<u8>,
    holes: Vec<usize>,
}

impl Operation {
    fn in_resp(self, key: &str, value: &str) -> (Vec<u8>, String) {
        let bulk = format!("${}\r\n{value}\r\n", value.len());
        let pack = |name, args: &[&str]| cmd(name).arg(args).get_packed_command();
        match self {
            Self::Get => (pack("GET", &[key]), bulk),
            Self::GetAbsent => (pack("GET", &[key]), "$-1\r\n".into()),
            Self::MultiGet(keys) => {
                (pack("MGET", &vec![key; keys]), format!("*{keys}\r\n{}", bulk.repeat(keys)))
            }
            Self::Set => (pack("SET", &[key, value]), "+OK\r\n".into()),
            Self::SetWithTtl => (pack("SET", &[key, value, "EX", TTL]), "+OK\r\n".into()),
            Self::FilterRead => (pack("BF.EXISTS", &[FILTER, key]), ":1\r\n".into()),
        }
    }

    fn in_memcached(self, key: &str, value: &str) -> (Vec<u8>, String) {
        let len = value.len();
        // It answers a pipeline of `mg` in one write, but each `get` in a write of its own.
        let get = format!("mg {key} v\r\n").into_bytes();
        let set = |ttl| (format!("set {key} 0 {ttl} {len}\r\n{value}\r\n").into_bytes(), "STORED\r\n".into());
        match self {
            Self::Get => (get, format!("VA {len}\r\n{value}\r\n")),
            Self::GetAbsent => (get, "EN\r\n".into()),
            Self::MultiGet(keys) => (
                format!("get{}\r\n", format!(" {key}").repeat(keys)).into_bytes(),
                format!("VALUE {key} 0 {len}\r\n{value}\r\n").repeat(keys) + "END\r\n",
            ),
            Self::Set => set("0"),
            Self::SetWithTtl => set(TTL),
            Self::FilterRead => panic!("memcached has no filters"),
        }
    }
}

impl PipelineTemplate {
    pub fn new(protocol: Protocol, operation: Operation, value_len: usize, depth: usize) -> Self {
        let key = KEY_PREFIX.to_owned() + &char::from(HOLE).to_string().repeat(ID_LEN);
        let value = "v".repeat(value_len);
        let (request, reply) = match protocol {
            Protocol::Resp => operation.in_resp(&key, &value),
            Protocol::Memcached => operation.in_memcached(&key, &value),
            Protocol::Echo => {
                let (request, _) = operation.in_resp(&key, &value);
                (request.clone(), String::from_utf8(request).expect("keys and values are text"))
            }
        };
        Self {
            requests: Template::new(request.repeat(depth)),
            replies: Template::new(reply.repeat(depth).into()),
        }
    }

    /// How many numbers one pipeline takes.
    pub fn keys(&self) -> usize {
        self.requests.holes.len()
    }

    pub fn requests(&mut self, numbers: &[u64]) -> &[u8] {
        self.requests.fill(numbers)
    }

    pub fn replies(&mut self, numbers: &[u64]) -> &[u8] {
        self.replies.fill(numbers)
    }
}

impl Template {
    fn new(bytes: Vec<u8>) -> Self {
        let holes = (0..bytes.len()).filter(|&index| bytes[index] == HOLE).step_by(ID_LEN).collect();
        Self { bytes, holes }
    }

    fn fill(&mut self, numbers: &[u64]) -> &[u8] {
        for (&hole, &number) in self.holes.iter().zip(numbers) {
            write_id(number, &mut self.bytes[hole..]);
        }
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::key;

    #[test]
    fn each_request_of_a_pipeline_gets_its_own_key() {
        let mut template = PipelineTemplate::new(Protocol::Resp, Operation::Set, 2, 2);
        let set = |number| cmd("SET").arg(key(number)).arg("vv").get_packed_command();
        assert_eq!(template.requests(&[7, 800]), [set(7), set(800)].concat());
        assert_eq!(template.replies(&[7, 800]), b"+OK\r\n+OK\r\n");
    }

    #[test]
    fn memcached_must_repeat_the_keys() {
        let mut template = PipelineTemplate::new(Protocol::Memcached, Operation::MultiGet(2), 1, 1);
        assert_eq!(template.requests(&[1, 2]), b"get item:10000000001 item:10000000002\r\n");
        let replies = b"VALUE item:10000000001 0 1\r\nv\r\nVALUE item:10000000002 0 1\r\nv\r\nEND\r\n";
        assert_eq!(template.replies(&[1, 2]), replies);
    }
}
