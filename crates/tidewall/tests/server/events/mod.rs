//! What clients are told without asking, and the controls of CLIENT.

mod channels;
mod control;
mod sources;
mod streams;
mod tracking;

use tidewall_testclient::pushes::exchange;
use tidewall_testkit::Redis;

use crate::rig::{Talk, start};

/// Plays a scene in both protocols on Tidewall and on Redis. In each step, one of three clients sends commands.
/// `$2` stands for the last client's number.
#[track_caller]
fn assert_plays_as_on_redis<S: AsRef<str>>(steps: &[(usize, S)]) {
    let node = start("");
    let redis = Redis::start();
    for protocol in ["2", "3"] {
        let mut casts = [[(); 3].map(|()| node.client()), [(); 3].map(|()| redis.client())];
        let ids = casts.each_mut().map(|cast| {
            cast.iter_mut().for_each(|client| _ = client.call(["HELLO", protocol]));
            cast[0].check("FLUSHALL => +OK");
            cast[2].ask("CLIENT ID").int().to_string()
        });
        for (at, (who, commands)) in steps.iter().enumerate() {
            let commands = commands.as_ref();
            let [ours, theirs] =
                [0, 1].map(|side| exchange(&mut casts[side][*who], &commands.replace("$2", &ids[side])));
            assert_eq!(ours, theirs, "RESP{protocol}, step {at}: {commands}");
        }
        casts.iter_mut().flatten().for_each(|client| _ = exchange(client, "RESET"));
    }
}
