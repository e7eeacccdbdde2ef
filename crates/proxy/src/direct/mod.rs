//! HTTP/1.1 for the common request: one that arrives whole and asks for nothing special.
//!
//! hyper gives each connection to an instance a task, keeps two buffers for every connection, and
//! copies every body. Here a request stays in its client's task, an idle connection has no buffer,
//! and a long response is spliced.
//!
//! Only reading and writing differ: `forward` and `headers` decide everything on both paths. This
//! one refuses no request. What it is unsure of goes to hyper unread, with the rest of its connection.

mod chunks;
mod download;
mod head;
mod loan;
mod send;
mod serve;

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, ReadBuf};

pub use download::Reader;
pub use loan::{Loan, lend};
pub use send::{Failure, is_idle, send};
pub use serve::{Parting, serve};

/// No more is read for a request once it has this many bytes.
const READ_BYTES: usize = 16 << 10;

/// Reads on the stack, so that waiting takes no memory. No bytes mean that the peer has closed.
pub fn poll_bytes(cx: &mut Context<'_>, source: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<Bytes>> {
    let mut space = [MaybeUninit::uninit(); READ_BYTES];
    let mut read = ReadBuf::uninit(&mut space);
    ready!(Pin::new(source).poll_read(cx, &mut read))?;
    Poll::Ready(Ok(Bytes::copy_from_slice(read.filled())))
}

/// Takes time in proportion to `more` alone, as long as nothing else shares `bytes`.
fn append(bytes: &mut Bytes, more: Bytes) {
    if bytes.is_empty() {
        *bytes = more;
    } else {
        let mut joined = bytes::BytesMut::from(std::mem::take(bytes));
        joined.extend_from_slice(&more);
        *bytes = joined.freeze();
    }
}

/// The message breaks HTTP's rules or our limits.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is malformed")]
struct Malformed;
