//! Deadlines that clients give to values.

use super::{Fleet, assert_all_read};
use crate::rig::{item, ms, pass, value};

#[tokio::test(start_paused = true)]
async fn a_new_deadline_holds_on_every_node_and_costs_no_query() {
    let (fleet, nodes) = Fleet::of::<2>(|_| ()).await;
    assert_all_read(&nodes, 1, value("v")).await;
    for millis in [900_000, 5000] {
        nodes[0].expire(1, millis);
        pass(100).await;
        assert_all_read(&nodes, 1, value("v")).await;
        let left = nodes[1].source.explain(&item(1)).expires_in.unwrap();
        assert!((ms(millis - 200)..=ms(millis)).contains(&left), "{left:?}");
    }
    assert_eq!(fleet.queries(), 1);
    fleet.assert_nothing_left(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_deadline_does_not_bring_back_what_another_node_has_just_deleted() {
    let (_fleet, nodes) = Fleet::of::<2>(|_| ()).await;
    for (id, head_start) in (0..10).zip(0..) {
        assert_all_read(&nodes, id, value("v")).await;
        nodes[1].write(id, "new");
        if head_start > 0 {
            pass(head_start).await;
        }
        nodes[0].expire(id, 900_000);
        pass(100).await;
        assert_all_read(&nodes, id, value("new")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_given_on_a_node_without_the_value_ends_it_on_the_others() {
    let (fleet, nodes) = Fleet::of::<2>(|_| ()).await;
    nodes[1].get(1).await;
    fleet.script().put(1, "new");
    nodes[0].expire(1, 50);
    pass(100).await;
    assert_all_read(&nodes, 1, value("new")).await;
}
