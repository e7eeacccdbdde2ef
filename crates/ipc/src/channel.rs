//! JSON messages over a Unix socket, one a line, each with at most one descriptor.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

const MESSAGE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 16 << 10;

pub struct Channel {
    stream: UnixStream,
    received: Vec<u8>,
    /// How much of `received` is known to hold no newline.
    scanned: usize,
    descriptors: VecDeque<OwnedFd>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, received: Vec::new(), scanned: 0, descriptors: VecDeque::new() }
    }

    pub async fn connect(path: &Path) -> io::Result<Self> {
        crate::connect(path).await.map(Self::new)
    }

    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    /// Not cancel-safe: after dropping the future, drop the channel.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, None).await
    }

    /// Sends a descriptor beside the message. The peer gets it from [`Self::take_descriptor`].
    pub async fn send_with(
        &mut self,
        message: &impl Serialize,
        fd: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut sent = 0;
        while sent < line.len() {
            let attached = if sent == 0 { fd.as_slice() } else { &[] };
            let write = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !attached.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(attached));
                }
                let bytes = [IoSlice::new(&line[sent..])];
                Ok(rustix::net::sendmsg(&self.stream, &bytes, &mut control, SendFlags::NOSIGNAL)?)
            };
            sent += self.stream.async_io(Interest::WRITABLE, write).await?;
        }
        Ok(())
    }

    /// The next message, or `None` once the peer has closed. Cancel-safe.
    ///
    /// A message that does not decode gives `InvalidData` and is skipped, so the channel stays usable.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(offset) = self.received[self.scanned..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.received.drain(..=self.scanned + offset).collect();
                self.scanned = 0;
                let message = serde_json::from_slice(&line);
                return message.map(Some).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
            }
            self.scanned = self.received.len();
            if self.scanned > MESSAGE_BYTES {
                return Err(io::Error::other("a message is larger than 64 MiB"));
            }
            if self.fill().await? == 0 {
                return Ok(None);
            }
        }
    }

    /// Sends a request and waits for the next message.
    pub async fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<T> {
        self.send(request).await?;
        self.receive().await?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// The oldest descriptor not yet taken. Call it after a message that is known to carry one.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptors.pop_front()
    }

    async fn fill(&mut self) -> io::Result<usize> {
        let Self { stream, received, descriptors, .. } = self;
        let read = || {
            let mut bytes = [0; READ_BYTES];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let slices = &mut [IoSliceMut::new(&mut bytes)];
            let count = rustix::net::recvmsg(&*stream, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    descriptors.extend(fds);
                }
            }
            received.extend_from_slice(&bytes[..count]);
            Ok(count)
        };
        stream.async_io(Interest::READABLE, read).await
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;

    use super::*;

    #[tokio::test]
    async fn large_messages_and_descriptors_arrive_in_order() {
        let (a, b) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Channel::new(a), Channel::new(b));
        let (reader, mut writer) = io::pipe().unwrap();
        let large = "line\n".repeat(300_000);
        let send = async {
            sender.send(&large).await.unwrap();
            sender.send(&7).await.unwrap();
            sender.send_with(&"pipe", Some(reader.as_fd())).await.unwrap();
            drop(sender);
        };
        let receive = async {
            assert_eq!(receiver.receive::<String>().await.unwrap().unwrap(), large);
            assert_eq!(receiver.receive::<String>().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
            assert_eq!(receiver.receive::<String>().await.unwrap().unwrap(), "pipe");
            assert_eq!(receiver.receive::<String>().await.unwrap(), None);
        };
        tokio::join!(send, receive);

        writer.write_all(b"x").unwrap();
        let mut byte = [0];
        std::fs::File::from(receiver.take_descriptor().unwrap()).read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"x");
    }
}
