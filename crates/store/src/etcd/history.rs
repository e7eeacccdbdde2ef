//! Keeps etcd's history from filling its quota.
//!
//! A compaction holds for the whole of etcd, and would break the reads and watches of others. So one
//! is made only while etcd holds no key but ours.

use std::convert::Infallible;
use std::time::Duration;

use super::client::Client;
use super::member::Fault;
use super::proto::{Compact, Range, end_of};

pub async fn compact(client: &Client, kept: Duration) -> Infallible {
    let (mut earlier, mut has_warned) = (None, false);
    loop {
        match revision_if_alone(client).await {
            Ok(Some(now)) => {
                if let Some(revision) = earlier.replace(now) {
                    // It fails harmlessly if nothing has been written since the last one.
                    let _ = client.call(&Compact { revision }).await;
                }
            }
            Ok(None) | Err(Fault::Refused(_)) if !has_warned => {
                has_warned = true;
                tracing::warn!(
                    "etcd may hold the keys of others, so its history is left alone; \
                     run it with --auto-compaction-retention"
                );
            }
            Ok(None) | Err(_) => {}
        }
        tokio::time::sleep(kept).await;
    }
}

async fn revision_if_alone(client: &Client) -> Result<Option<i64>, Fault> {
    let (root, mut revision) = (client.key(""), None);
    // As a start, a zero byte is the first key. As an end, it is no end.
    for (key, range_end) in [(vec![0], root.clone()), (end_of(&root), vec![0])] {
        let found = client.call(&Range { key, range_end, limit: 1, keys_only: true, revision: 0 }).await?;
        if !found.kvs.is_empty() {
            return Ok(None);
        }
        revision = Some(found.header.revision);
    }
    Ok(revision)
}
