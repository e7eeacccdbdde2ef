//! The process inside an anchor.

use std::ffi::OsString;

#[derive(Debug, thiserror::Error)]
pub enum AnchorError {
    #[error("usage: helper anchor SOCKET")]
    Usage,
}

pub fn run_anchor(_args: Vec<OsString>) -> Result<(), AnchorError> {
    Err(AnchorError::Usage)
}
