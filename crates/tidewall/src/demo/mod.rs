//! `tidewall demo`: three floods at an SQLite shop, with and without protection, and then a server to try.

mod caller;
mod flood;
mod loader;
mod report;
mod shop;
mod traffic;
mod trial;

use std::error::Error;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, io, thread};

use tokio::net::TcpSocket;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use self::loader::CountingLoader;
use self::shop::Shop;
use self::trial::Trial;
use crate::serve::{Logging, Running};

type Fallible<T> = Result<T, Box<dyn Error>>;

const REDIS_PORT: u16 = 6379;
const HTTP_PORT: u16 = 9379;
const ANY_PORT: u16 = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum AfterResults {
    Serve,
    Exit,
}

pub fn run(after_results: AfterResults) -> Fallible<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    // Signals are caught for as long as the shop exists, so that its folder is always removed.
    let mut stopped = Box::pin(runtime.block_on(async { stop_signal() })?);
    let shop = Shop::create()?;

    let mut trial = Trial::start(shop.config("port = 0")?)?;
    let finished = runtime.block_on(async {
        tokio::select! {
            compared = compare(&mut trial) => compared.map(|()| true),
            () = &mut stopped => Ok(false),
        }
    });
    trial.stop();
    if !finished? || after_results == AfterResults::Exit {
        return Ok(());
    }

    let running = start_on_best_ports(&shop)?;
    let logging = Logging::start(&running.server.settings());
    let server = Arc::clone(&running.server);
    let address = running.addresses[0];
    let dashboard = server.settings().http.expect("the demo sets it");
    runtime.spawn(async move {
        if let Err(error) = traffic::send(address).await {
            tracing::debug!("the shoppers have left: {error}");
        }
    });
    // The server does not see a signal that comes before it begins to wait for one.
    thread::spawn(move || {
        runtime.block_on(stopped);
        server.shutdown.notify_one();
    });
    report::instructions(&shop, address, dashboard)?;
    open_in_browser(dashboard);
    running.serve_until_stopped(&logging)
}

async fn compare(trial: &mut Trial) -> Fallible<()> {
    report::introduction(trial.wait_until_ready().await?)?;
    let mut outcomes = Vec::new();
    for flood in flood::all(trial.maxclients()) {
        report::flood(&flood)?;
        outcomes.push(trial.send(flood).await?);
    }
    Ok(report::table(&outcomes)?)
}

fn start_on_best_ports(shop: &Shop) -> Fallible<Running> {
    let start = |port, http_port| {
        let mut config = shop.config(&shop::serving_at(port, http_port))?;
        // Wrapped only for the added delay. Without it, no reader would ever find a load in progress.
        config.sources[0].loader = Arc::new(CountingLoader::new(Arc::clone(&config.sources[0].loader)));
        Running::start(config)
    };
    start(if_free(REDIS_PORT), if_free(HTTP_PORT)).or_else(|_| start(ANY_PORT, ANY_PORT))
}

fn if_free(port: u16) -> u16 {
    // The server sets SO_REUSEADDR, which on macOS would take the clients of a Redis bound to 0.0.0.0.
    let bound = TcpSocket::new_v4().and_then(|socket| socket.bind((Ipv4Addr::LOCALHOST, port).into()));
    if bound.is_ok() { port } else { ANY_PORT }
}

/// Only for a person at a desktop: elsewhere xdg-open would put a text browser on the terminal.
fn open_in_browser(dashboard: SocketAddr) {
    let is_mac = cfg!(target_os = "macos");
    let has_desktop = is_mac || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    if has_desktop && io::stdout().is_terminal() {
        let mut opener = Command::new(if is_mac { "open" } else { "xdg-open" });
        opener
            .arg(format!("http://{dashboard}/"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // In a group of its own, so that Ctrl-C does not close the browser.
        thread::spawn(move || opener.process_group(0).status());
    }
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
