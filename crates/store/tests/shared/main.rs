//! The stores and the blobs on real servers: `etcd` on the `PATH`, and SeaweedFS for S3.

#![cfg(test)]

mod blobs;
mod election;
mod etcd;
mod relay;
mod servers;
mod stores;
