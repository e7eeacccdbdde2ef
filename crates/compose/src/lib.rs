//! Turns Compose files into a resolved spec, with diagnostics.
