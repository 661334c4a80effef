//! Shoppers, so that the dashboard has something to show: a steady stream, and now and then a small flood.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Pipeline, RedisResult};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::caller::TIMEOUT;
use super::shop::{self, PRODUCTS};

pub(super) const DURATION: Duration = Duration::from_secs(30 * 60);
const TICKS_PER_SECOND: u32 = 10;
/// The floods come round again after this many seconds.
const CYCLE_SECONDS: u32 = 60;
/// The products below this are left cold, for the user to try.
const FIRST_BROWSED: u32 = 100;
const SESSIONS: u32 = 4_000;
const CARTS: u32 = 1_500;

/// Ends after [`DURATION`], or at the first error, as when the user sets a password.
pub(super) async fn send(address: SocketAddr) -> RedisResult<()> {
    let options = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    let cache = Client::open(format!("redis://{address}"))?
        .get_multiplexed_async_connection_with_config(&options)
        .await?;
    timeout(DURATION, keep_shopping(cache)).await.unwrap_or(Ok(()))
}

async fn keep_shopping(mut cache: MultiplexedConnection) -> RedisResult<()> {
    let mut rng = Rng::new();
    let mut ticks = interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    initial_keys(&mut rng).exec_async(&mut cache).await?;
    for tick in 0.. {
        ticks.tick().await;
        let mut requests = browse(&mut rng, tick);
        flood(&mut requests, &mut rng, tick / TICKS_PER_SECOND % CYCLE_SECONDS);
        requests.exec_async(&mut cache).await?;
    }
    Ok(())
}

/// Keys of the application's own, beside the source's.
fn initial_keys(rng: &mut Rng) -> Pipeline {
    let mut requests = Pipeline::new();
    for session in 0..SESSIONS / 2 {
        requests.set_ex(format!("session:{session}"), filler(rng, 600), rng.u64(30..900));
    }
    for (report, size) in [("daily-sales", 400_000), ("stock", 250_000), ("returns", 120_000)] {
        requests.set(format!("report:{report}"), filler(rng, size));
    }
    requests
}

fn browse(rng: &mut Rng, tick: u32) -> Pipeline {
    let mut requests = Pipeline::new();
    let swell = (f64::from(tick) / 40.0).sin() * 12.0;
    for _ in 0..(70.0 + swell) as u32 {
        // A few products draw most of the readers.
        requests
            .get(shop::key(FIRST_BROWSED + (rng.f64().powi(8) * f64::from(PRODUCTS - FIRST_BROWSED)) as u32));
    }
    for _ in 0..4 {
        requests.set_ex(format!("session:{}", rng.u32(..SESSIONS)), filler(rng, 600), rng.u64(600..900));
    }
    for _ in 0..2 {
        requests.set_ex(format!("cart:{}", rng.u32(..CARTS)), filler(rng, 1_500), rng.u64(120..300));
    }
    requests
}

fn flood(requests: &mut Pipeline, rng: &mut Rng, second: u32) {
    match second {
        // Penetration: a crawler guesses ids.
        10..22 => {
            for _ in 0..90 {
                requests.get(shop::key(rng.u32(2 * PRODUCTS..)));
            }
        }
        // Breakdown: the price of a product on sale keeps changing.
        30..37 => {
            requests.del(shop::key(FIRST_BROWSED));
            for _ in 0..60 {
                requests.get(shop::key(FIRST_BROWSED));
            }
        }
        // Avalanche: many keys leave the cache at once.
        46..51 => {
            let keys: Vec<_> = (rng.u32(FIRST_BROWSED..PRODUCTS - 60)..).take(60).map(shop::key).collect();
            requests.del(&keys).mget(&keys);
        }
        _ => {}
    }
}

fn filler(rng: &mut Rng, about: usize) -> String {
    "x".repeat(rng.usize(about / 2..about * 3 / 2))
}
