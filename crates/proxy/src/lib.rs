//! Routes, holds and drains traffic.
