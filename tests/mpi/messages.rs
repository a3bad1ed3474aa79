//! The application's own messages.

use std::time::Duration;

use hlostream::ErrorKind::{Closed, InvalidArgument};

use crate::support::fails;

in_ranks! {
    2: async fn messages_keep_their_order_and_outlast_a_dropped_wait(rank) {
        let group = &rank.group;
        let messages = [0, 1, 3 << 20, 70].map(|length| Vec::from_iter((0..length).map(|n| n as u8)));
        fails(group.send(2, Vec::new()).await, InvalidArgument, &["no rank 2"]);
        if rank.number == 0 {
            assert!(tokio::time::timeout(Duration::from_millis(20), group.receive(1)).await.is_err());
            group.send(1, Vec::new()).await?;
            for message in messages {
                assert!(group.receive(1).await? == message);
            }
        } else {
            group.receive(0).await?;
            for message in messages {
                group.send(0, message).await?;
            }
        }
    }

    2: async fn nobody_waits_for_a_rank_that_has_exited(rank) {
        if rank.number == 0 {
            rank.group.send(1, vec![1]).await?;
            fails(rank.group.send(1, vec![2; 1 << 20]).await, Closed, &["rank 1 has left"]);
            fails(rank.group.receive(1).await, Closed, &["rank 1 has left"]);
        } else {
            assert_eq!(rank.group.receive(0).await?, [1]);
        }
    }
}
