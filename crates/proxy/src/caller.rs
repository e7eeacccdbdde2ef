//! Calls the proxies' control sockets. Every request can be repeated, so one that fails is.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ipc::Channel;
use model::routes::{ProxyReply, ProxyRequest};
use tokio::time::sleep;

use crate::{ProxyError, lock};

const ATTEMPTS: u32 = 4;

/// It keeps one connection to each proxy, since a slot's move takes three calls in a row.
#[derive(Default)]
pub struct Caller {
    unused: Mutex<BTreeMap<PathBuf, Channel>>,
}

impl Caller {
    pub fn keep_only(&self, sockets: &[PathBuf]) {
        lock(&self.unused).retain(|socket, _| sockets.contains(socket));
    }

    /// Succeeds when the proxy has answered `Done`, or is gone.
    pub async fn tell(&self, socket: &Path, request: &ProxyRequest) -> Result<(), ProxyError> {
        let refused = |reason| ProxyError::Refused { socket: socket.to_owned(), reason };
        match self.call(socket, request).await? {
            None | Some(ProxyReply::Done) => Ok(()),
            Some(ProxyReply::Refused(reason)) => Err(refused(reason)),
            Some(other) => Err(refused(format!("unexpected reply {other:?}"))),
        }
    }

    /// `None` when the proxy is gone.
    pub async fn call(
        &self,
        socket: &Path,
        request: &ProxyRequest,
    ) -> Result<Option<ProxyReply>, ProxyError> {
        let mut attempt = 0;
        loop {
            let source = match self.try_call(socket, request).await {
                Ok(reply) => return Ok(Some(reply)),
                Err(error) => error,
            };
            attempt += 1;
            match source.kind() {
                ErrorKind::NotFound => return Ok(None),
                ErrorKind::ConnectionRefused => {
                    let _ = std::fs::remove_file(socket);
                    return Ok(None);
                }
                // It is probably exiting, which the next attempt to connect will prove.
                _ if attempt < ATTEMPTS => sleep(Duration::from_millis(4u64.pow(attempt - 1))).await,
                _ => return Err(ProxyError::Unreachable { socket: socket.to_owned(), source }),
            }
        }
    }

    /// A call that fails or is dropped takes its connection with it, so no later one gets its reply.
    async fn try_call(&self, socket: &Path, request: &ProxyRequest) -> io::Result<ProxyReply> {
        let kept = lock(&self.unused).remove(socket);
        let mut channel = match kept {
            Some(channel) => channel,
            None => Channel::connect(socket).await?,
        };
        let reply = channel.call(request).await?;
        lock(&self.unused).insert(socket.to_owned(), channel);
        Ok(reply)
    }
}
