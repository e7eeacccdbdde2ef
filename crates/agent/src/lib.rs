//! Carries out one node's assignments.
