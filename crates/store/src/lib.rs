//! Transactions over SQLite, and blobs.
