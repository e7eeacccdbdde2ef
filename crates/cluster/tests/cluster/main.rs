//! Members on loopback, with the real manager on SQLite and nodes that only listen.
#![cfg(test)]

mod harness;
mod link;
mod node;
mod trust;
