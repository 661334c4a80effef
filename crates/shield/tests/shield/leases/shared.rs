//! A node's part in the leases of a fleet, against replies that the test chooses.

use std::collections::VecDeque;
use std::future::{Ready, pending, ready};

use parking_lot::Mutex;
use tidewall_shield::internal::{
    LeaseReader, LeaseTransport, LeaseWrite, ReplyKind, SharedLeases, SharedRead, WriteKind,
};

use super::App;
use crate::rig::{ms, pass, timed};

const KEY: &[u8] = b"page:a";

/// Gives its replies in order, and then nulls.
struct Redis {
    replies: Mutex<VecDeque<&'static str>>,
    commands: Mutex<Vec<Vec<String>>>,
}

impl Redis {
    fn replying(replies: &[&'static str]) -> Self {
        Self { replies: Mutex::new(replies.iter().copied().collect()), commands: Mutex::default() }
    }

    fn command(&self, index: usize) -> Vec<String> {
        self.commands.lock()[index].clone()
    }
}

impl LeaseTransport for &Redis {
    type Response = Ready<Vec<u8>>;

    fn hash_tag(&self) -> u32 {
        7
    }

    fn send(&self, command: &[&[u8]]) -> Self::Response {
        self.commands.lock().push(command.iter().map(|word| String::from_utf8_lossy(word).into()).collect());
        ready(self.replies.lock().pop_front().unwrap_or("null").into())
    }

    fn send_script(&self, command: &[&[u8]]) -> Self::Response {
        self.send(command)
    }

    fn kind_of(reply: &[u8]) -> ReplyKind {
        match str::from_utf8(reply).unwrap() {
            "null" => ReplyKind::Null,
            "moving" => ReplyKind::SlotMoving,
            "down" => ReplyKind::Unavailable,
            text => text.parse().map_or(ReplyKind::Other, ReplyKind::Integer),
        }
    }
}

fn leases() -> SharedLeases {
    SharedLeases::new("tw:", b"tw:forward:1".into(), b'E')
}

#[tokio::test(start_paused = true)]
async fn a_miss_takes_a_lease_that_outlives_its_time_by_the_pass_through() {
    let app = App::start(0, None);
    let redis = Redis::replying(&["0"]);
    assert_eq!(
        leases().read(&app.pages, KEY.into(), LeaseReader::default(), &redis, pending::<()>()).await,
        SharedRead::Granted
    );
    assert_eq!(
        redis.command(0)[3..9],
        ["page:a", "tw:lease:1:{7}page:a", "tw:stale:1:{7}page:a", "tw:taint:1:{7}page:a", "30000", "31000"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_with_a_message_a_lapse_or_an_interruption() {
    let app = App::start(0, None);
    let leases = leases();

    let redis = Redis::replying(&["900", "value"]);
    let wake = async {
        pass(40).await;
        leases.wake(KEY);
    };
    let (woken, ()) = tokio::join!(
        timed(leases.read(&app.pages, KEY.into(), LeaseReader::default(), &redis, pending::<()>())),
        wake
    );
    assert_eq!(woken, (SharedRead::Reply("value".into()), ms(40)));

    let redis = Redis::replying(&["900"]);
    let lapsed =
        timed(leases.read(&app.pages, KEY.into(), LeaseReader::default(), &redis, pending::<()>())).await;
    assert_eq!(lapsed, (SharedRead::Reply("null".into()), ms(920)));

    let redis = Redis::replying(&["900"]);
    let interrupted =
        timed(leases.read(&app.pages, KEY.into(), LeaseReader::default(), &redis, pass(10))).await;
    assert_eq!(interrupted, (SharedRead::Interrupted(()), ms(10)));
}

#[tokio::test(start_paused = true)]
async fn while_a_slot_moves_reads_take_no_lease_and_writes_delete_the_stale_copy() {
    let app = App::start(5000, None);
    let leases = leases();

    let redis = Redis::replying(&["moving", "value"]);
    let read = leases.read(&app.pages, KEY.into(), LeaseReader::default(), &redis, pending::<()>()).await;
    assert_eq!(read, SharedRead::Reply("value".into()));
    assert_eq!(redis.command(1), ["get", "page:a"]);

    let redis = Redis::replying(&["moving"]);
    leases.after_write(LeaseWrite::new(&app.pages, KEY, WriteKind::Delete), &redis).await;
    assert_eq!(redis.command(0)[7..], ["30000", "5000", "1", "tw:forward:1", "Epage:a"]);
    assert_eq!(redis.command(1), ["del", "tw:stale:1:{7}page:a"]);

    let redis = Redis::replying(&["down"]);
    leases.after_write(LeaseWrite::new(&app.pages, KEY, WriteKind::Other), &redis).await;
    assert_eq!(redis.commands.lock().len(), 1);
}
