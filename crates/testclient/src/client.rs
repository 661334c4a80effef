//! Sending requests and parsing replies.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::Reply;

/// What carries a client's bytes.
pub trait Transport: Read + Write {
    /// Sends a pipeline. If the write can block until replies are read, it goes on in the thread that is returned.
    fn send_pipeline(&mut self, bytes: Vec<u8>) -> Option<JoinHandle<()>> {
        self.write_all(&bytes).expect("the server takes the pipeline");
        None
    }
}

impl Transport for TcpStream {
    fn send_pipeline(&mut self, bytes: Vec<u8>) -> Option<JoinHandle<()>> {
        let mut writer = self.try_clone().expect("the socket is cloned");
        Some(thread::spawn(move || writer.write_all(&bytes).expect("the server takes the pipeline")))
    }
}

/// One connection. On a socket, a read or write that stalls for 30 seconds fails.
pub struct Client<T = TcpStream> {
    reader: BufReader<T>,
}

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).expect("the server accepts a connection")
    }

    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.set_write_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self::new(stream))
    }

    /// The socket, for other timeouts or a half-close.
    pub fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }
}

impl<T: Transport> Client<T> {
    pub fn new(transport: T) -> Self {
        Self { reader: BufReader::new(transport) }
    }

    #[track_caller]
    pub fn call(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        self.try_call(command).expect("the server replies")
    }

    pub fn try_call(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) -> io::Result<Reply> {
        self.reader.get_mut().write_all(&encode(command))?;
        self.try_read()
    }

    #[track_caller]
    pub fn send(&mut self, command: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.send_raw(encode(command));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.reader.get_mut().write_all(bytes.as_ref()).expect("the server takes the request");
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("the server replies")
    }

    /// Exactly `len` bytes, unparsed.
    #[track_caller]
    pub fn read_raw(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.reader.read_exact(&mut bytes).expect("the server sends that many bytes");
        bytes
    }

    /// Sends every command without waiting, and returns their replies.
    pub fn pipeline(
        &mut self,
        commands: impl IntoIterator<Item: IntoIterator<Item: AsRef<[u8]>>>,
    ) -> Vec<Reply> {
        let requests: Vec<_> = commands.into_iter().map(encode).collect();
        let writer = self.reader.get_mut().send_pipeline(requests.concat());
        let replies = requests.iter().map(|_| self.read()).collect();
        if let Some(writer) = writer {
            writer.join().expect("the whole pipeline is sent");
        }
        replies
    }

    /// One field of an INFO section.
    #[track_caller]
    pub fn info(&mut self, section: &str, field: &str) -> Option<String> {
        let reply = self.call(["INFO", section]);
        reply.text().lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// Waits for the next byte, and tells whether the connection ended instead.
    pub fn is_closed(&mut self) -> bool {
        self.reader
            .fill_buf()
            .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, <[u8]>::is_empty)
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        let malformed = || io::Error::new(ErrorKind::InvalidData, format!("not a reply: {line:?}"));
        let (kind, rest) = line.split_at_checked(1).ok_or_else(malformed)?;
        let len = || rest.parse::<usize>().map_err(|_| malformed());
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).map_err(|_| malformed());
        Ok(match (kind, rest) {
            ("_", "") | ("$" | "*", "-1") => Reply::Nil,
            ("+", _) => Reply::Simple(rest.into()),
            ("-", _) => Reply::Error(rest.into()),
            (":", _) => Reply::Int(rest.parse().map_err(|_| malformed())?),
            (",", _) => Reply::Double(rest.parse().map_err(|_| malformed())?),
            ("(", _) => Reply::BigNumber(rest.into()),
            ("#", "t" | "f") => Reply::Bool(rest == "t"),
            ("$", _) => Reply::Bulk(self.read_blob(len()?)?),
            ("!", _) => Reply::Error(text(self.read_blob(len()?)?)?),
            ("=", _) => {
                Reply::Verbatim(text(self.read_blob(len()?)?)?.get(4..).ok_or_else(malformed)?.into())
            }
            ("*", _) => Reply::Array(self.read_items(len()?)?),
            ("~", _) => Reply::Set(self.read_items(len()?)?),
            (">", _) => Reply::Push(self.read_items(len()?)?),
            ("%", _) => {
                let pairs = (0..len()?).map(|_| Ok((self.try_read()?, self.try_read()?)));
                Reply::Map(pairs.collect::<io::Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }

    fn read_items(&mut self, count: usize) -> io::Result<Vec<Reply>> {
        (0..count).map(|_| self.try_read()).collect()
    }

    fn read_blob(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len + 2];
        self.reader.read_exact(&mut bytes)?;
        if bytes.split_off(len) != b"\r\n" {
            return Err(io::Error::new(ErrorKind::InvalidData, "a string is longer than announced"));
        }
        Ok(bytes)
    }
}

fn encode(command: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let words: Vec<_> = command.into_iter().collect();
    let mut request = format!("*{}\r\n", words.len()).into_bytes();
    for word in &words {
        request.extend_from_slice(format!("${}\r\n", word.as_ref().len()).as_bytes());
        request.extend_from_slice(word.as_ref());
        request.extend_from_slice(b"\r\n");
    }
    request
}
