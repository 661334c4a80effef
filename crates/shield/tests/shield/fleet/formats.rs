//! The bytes in the tier, against files that follow `docs/formats.md`. A release must go on reading them.

use bytes::Bytes;
use tidewall_shield::{KeyState, Record};

use super::{Fleet, Node};
use crate::rig::{item, ms, pass, value};

const GENERATION: &[u8] = include_bytes!("../../golden/generation-v1.bin");
/// `item:1` is `golden`, for the 300 seconds of the rig's TTL.
const ENTRY: &[u8] = include_bytes!("../../golden/entry-v1.bin");
/// A notice of an unknown kind, and a change to `item:1`.
const MESSAGE: &[u8] = include_bytes!("../../golden/message-v1.bin");

/// A generation that was made in epoch 0.
const GENERATION_OF_EPOCH: &[u8] = include_bytes!("../../golden/generation-epoch-v1.bin");
/// A heartbeat of node 7, and then node 8's news that 7 has left after two messages.
const LEAVING: &[u8] = include_bytes!("../../golden/leaving-v1.bin");

fn variant() -> u64 {
    u64::from_le_bytes(ENTRY[2..10].try_into().unwrap())
}

async fn in_the_golden_generation() -> (Fleet, Node) {
    let fleet = Fleet::new().await;
    fleet.tier().at("g:item").put(0, &Record { bytes: GENERATION.into(), ttl: ms(60_000) });
    let [node] = fleet.join(|_| {}).await;
    (fleet, node)
}

#[tokio::test(start_paused = true)]
async fn an_entry_of_version_1_is_written_and_read() {
    let (fleet, node) = in_the_golden_generation().await;
    fleet.script().put(1, "golden");
    node.get(1).await;
    assert_eq!(
        fleet.tier().records("v0:item:1"),
        [(variant(), Record { bytes: ENTRY.into(), ttl: ms(300_000) })]
    );
    fleet.tier().at("v0:item:2").put(variant(), &Record { bytes: ENTRY.into(), ttl: ms(100_000) });
    assert_eq!(node.get(2).await, value("golden"));
    assert_eq!(node.source.explain(&item(2)).expires_in, Some(ms(100_000)));
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_damaged_or_of_another_version_is_a_miss() {
    let (fleet, node) = in_the_golden_generation().await;
    let mut later = [&[2], &ENTRY[1..ENTRY.len() - 8]].concat();
    later.extend(xxhash_rust::xxh3::xxh3_64(&later).to_le_bytes());
    let cut = (0..ENTRY.len()).map(|len| ENTRY[..len].to_vec());
    let flipped =
        (0..ENTRY.len()).map(|index| [&ENTRY[..index], &[!ENTRY[index]], &ENTRY[index + 1..]].concat());
    for (bytes, id) in cut.chain(flipped).chain([later]).zip(100..) {
        fleet.script().put(id, "loaded");
        fleet
            .tier()
            .at(format!("v0:item:{id}"))
            .put(variant(), &Record { bytes: bytes.into(), ttl: ms(1000) });
        assert_eq!(node.get(id).await, value("loaded"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_of_version_1_is_written_and_read() {
    let (fleet, node) = in_the_golden_generation().await;
    node.get_together([1, 2]).await;
    fleet.tier().publish(MESSAGE.into());
    pass(1).await;
    assert_eq!((node.state(1), node.state(2)), (KeyState::Absent, KeyState::Fresh));
    node.change(1, "new").await;
    let sent = fleet.tier().messages.pop().unwrap();
    assert_eq!((sent[0], &sent[33..]), (1, &MESSAGE[MESSAGE.len() - 15..]));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_cannot_be_read_empties_the_node_and_leaves_its_link_up() {
    let (fleet, node) = in_the_golden_generation().await;
    for message in [[&[2], &MESSAGE[1..]].concat(), MESSAGE[..MESSAGE.len() - 1].to_vec(), Vec::new()] {
        assert_eq!(node.get(2).await, value("v"));
        fleet.tier().publish(Bytes::from(message));
        pass(1).await;
        assert_eq!((node.state(2), node.shared().gaps), (KeyState::Absent, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_generation_that_names_its_epoch_is_kept_in_that_epoch_alone() {
    for (has_failed_over, renewals) in [(false, 0), (true, 1)] {
        let fleet = Fleet::new().await;
        if has_failed_over {
            fleet.tier().fail_over_to(Default::default());
        }
        fleet.tier().at("g:item").put(0, &Record { bytes: GENERATION_OF_EPOCH.into(), ttl: ms(60_000) });
        let [node] = fleet.join(|_| {}).await;
        assert_eq!(node.shared().renewals, renewals);
    }
}

#[tokio::test(start_paused = true)]
async fn the_number_of_a_sessions_last_message_is_read() {
    let (fleet, node) = in_the_golden_generation().await;
    let (heartbeat, news) = LEAVING.split_at(33);
    for (message, gaps) in [(heartbeat, 0), (news, 1)] {
        fleet.tier().publish(message.into());
        pass(1).await;
        assert_eq!(node.shared().gaps, gaps);
    }
}
