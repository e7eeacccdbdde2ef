//! Carries out one node's assignments.

pub mod resolver;
