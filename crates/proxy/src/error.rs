//! What can go wrong in starting a proxy or in telling it something.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("cannot start the proxy: {0}")]
    Start(#[source] io::Error),
    #[error("cannot listen on {}: {source}", socket.display())]
    Listen { socket: PathBuf, source: io::Error },
    #[error("cannot read the kernel's boot ID: {0}")]
    BootId(#[source] io::Error),
    #[error("cannot list the proxies in {}: {source}", folder.display())]
    List { folder: PathBuf, source: io::Error },
    #[error("cannot replace or remove the outdated routes in {}: {source}", file.display())]
    StaleRoutes { file: PathBuf, source: io::Error },
    #[error("cannot reach the proxy at {}: {source}", socket.display())]
    Unreachable { socket: PathBuf, source: io::Error },
    #[error("the proxy at {} does not answer", socket.display())]
    Frozen { socket: PathBuf },
    #[error("the proxy at {} refused: {reason}", socket.display())]
    Refused { socket: PathBuf, reason: String },
}
