//! `tidewall demo`, run as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Lines, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tidewall_testkit::{Client, Reply, eventually};

/// A running demo with a temporary folder of its own, killed when dropped.
struct Demo {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    temporary: TempDir,
}

impl Demo {
    /// In `script`, `$0` is the binary.
    fn start(script: &str) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut child = Command::new("sh")
            .args(["-c", script, env!("CARGO_BIN_EXE_tidewall")])
            .env("TMPDIR", temporary.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, output, temporary }
    }

    /// Reads on to the next line that starts with `start`, and gives the rest of it.
    #[track_caller]
    fn line_after(&mut self, start: &str) -> String {
        let rest = self.output.find_map(|line| Some(line.unwrap().trim().strip_prefix(start)?.to_owned()));
        rest.unwrap_or_else(|| panic!("the demo printed no line that starts with {start:?}"))
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.temporary.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn interrupt(&self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    fn assert_table_shows_protection(&mut self) {
        self.line_after("What the database saw");
        for (flood, all_reads, most_queries) in
            [("breakdown", 1_000, 1), ("penetration", 20_000, 10), ("avalanche", 2_000, 40)]
        {
            let row = self.line_after(flood).replace(',', "");
            let figures: Vec<u32> = row.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
            let [reads, aside, ours, aside_peak, our_peak] = figures[..] else { panic!("{flood}{row}") };
            assert_eq!(reads, all_reads, "{flood}{row}");
            assert!(ours <= most_queries && our_peak <= ours.min(16), "{flood}{row}");
            assert!(aside > ours && (1..=aside).contains(&aside_peak), "{flood}{row}");
            match flood {
                "breakdown" => assert_eq!((ours, our_peak), (1, 1)),
                _ => assert_eq!(aside, reads, "{flood}{row}"),
            }
        }
    }

    fn assert_ends_cleanly(mut self) {
        eventually("the demo exits", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
        assert_eq!(self.files(), [] as [PathBuf; 0]);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).expect("the demo is a child of ours");
    }
}

#[test]
fn exit_stops_after_the_table_even_with_few_files_to_open() {
    let mut demo = Demo::start(r#"ulimit -n 100 && exec "$0" demo --exit"#);
    demo.assert_table_shows_protection();
    demo.assert_ends_cleanly();
}

#[test]
fn the_shop_is_served_under_traffic_on_other_ports_when_the_usual_ones_are_taken() {
    let [held, _held_for_http] = [6379, 9379].map(|port| {
        let held = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        assert!(held.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::AddrInUse), "{held:?}");
        held
    });
    let mut demo = Demo::start(r#"exec "$0" demo"#);
    demo.assert_table_shows_protection();

    let advice = demo.line_after("redis-cli -p ");
    let (port, command) = advice.split_once(' ').unwrap();
    assert!(held.is_err() || port != "6379");
    let mut client = Client::connect(port.parse().unwrap());
    assert_eq!(client.call(command.split(' ')).text(), r#"{"id":42,"name":"Oak bucket","cents":2899}"#);
    assert_eq!(client.call(["GET", "product:10001"]), Reply::Nil);

    let shop = rusqlite::Connection::open(demo.files()[0].join("shop.db")).unwrap();
    shop.execute("UPDATE products SET cents = 99 WHERE id = 42", ()).unwrap();
    client.call(["DEL", "product:42"]);
    assert_eq!(client.call(["GET", "product:42"]).text(), r#"{"id":42,"name":"Oak bucket","cents":99}"#);

    assert_eq!(client.call(["SAVE"]), Reply::ok());
    assert!(demo.files()[0].join("dump.rdb").exists());

    let dashboard = demo.line_after("http://");
    eventually("the dashboard shows that shoppers were spared queries", || {
        let mut stream = TcpStream::connect(dashboard.trim_end_matches('/')).unwrap();
        let mut page = String::new();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let saved = page.split_once(r#"id="saved">"#).unwrap().1.split_once('<').unwrap().0;
        saved.replace(',', "").parse::<u64>().unwrap() > 100
    });

    demo.interrupt();
    demo.assert_ends_cleanly();
}

#[test]
fn an_interrupt_during_the_floods_removes_the_shop() {
    let mut demo = Demo::start(r#"exec "$0" demo --exit"#);
    demo.line_after("breakdown");
    demo.interrupt();
    demo.assert_ends_cleanly();
}
