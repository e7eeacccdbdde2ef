//! Clusters of the real binary, with each host in a network namespace of its own, on a real etcd and S3.

mod lab;
pub mod servers;
mod stack;

mod changes;
mod containers;
mod faults;
mod images;
mod outages;
mod trust;
mod webhooks;
