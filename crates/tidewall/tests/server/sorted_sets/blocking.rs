//! Clients that wait for members.

use tidewall_testkit::{Client, Reply};

use crate::rig::{Talk, start};

#[test]
fn each_member_reaches_one_of_many_takers() {
    let node = start("");
    let take = |mut client: Client, command| {
        let replies = std::iter::repeat_with(|| client.ask(command)).filter(|reply| *reply != Reply::Nil);
        replies.take(150).map(|reply| reply.items()[1].text().parse::<usize>().unwrap()).collect::<Vec<_>>()
    };
    let mut taken: Vec<_> = std::thread::scope(|scope| {
        let takers = ["BZPOPMIN x y 0", "BZPOPMAX y x 0", "BZPOPMIN x y 0.001", "BZPOPMAX y x 0.001"]
            .map(|command| (node.client(), command))
            .map(|(client, command)| scope.spawn(move || take(client, command)));
        for (key, first) in [("x", 0), ("y", 300)] {
            let mut writer = node.client();
            scope.spawn(move || {
                (first..first + 300).for_each(|at| _ = writer.ask(&format!("ZADD {key} 1 {at}")))
            });
        }
        takers.into_iter().flat_map(|taker| taker.join().unwrap()).collect()
    });
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..600));
}
