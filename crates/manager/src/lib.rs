//! The control loop and the HTTP API.
