//! The caller's end of a tunnel: private sockets that stand for the server's, over one login at a time.
//!
//! It has a thread of its own, as its users block theirs, and some of them are other programs.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::Backoff;
use tempfile::TempDir;
use tokio::io::{copy_bidirectional, join};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::login::{Login, Ssh, Use};
use super::question::{CONNECTION_WINDOW, STREAM_WINDOW, Socket};
use super::{Server, sockets};
use crate::error::Error;

/// A client is turned away after this long without a login, and its own patience decides the rest.
const CLIENT_WAIT: Duration = Duration::from_secs(2);
const QUESTION_WAIT: Duration = Duration::from_secs(60);
/// Between logins. A server may ban whoever tries too often.
const RELOGIN: Backoff = Backoff::millis(250, 8_000);

type Sender = SendRequest<Full<Bytes>>;
/// The error says why there is no connection.
type State = Result<Sender, String>;

/// Dropping it ends ssh, and removes the sockets.
pub struct Tunnel {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
    _folder: TempDir,
}

/// A way into the tunnel.
#[derive(Clone)]
pub struct Link {
    runtime: Handle,
    state: watch::Receiver<State>,
    folder: PathBuf,
    /// Of the server's binary.
    pub version: String,
}

impl Tunnel {
    /// Returns once the first login has succeeded.
    pub fn open(server: &Server) -> Result<(Self, Link), Error> {
        let failed =
            |cause: io::Error| Error::unknown(format!("cannot prepare the sockets for ssh: {cause}"));
        let folder = sockets::make_folder().map_err(failed)?;
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (publish, state) = watch::channel(Err(String::new()));
        let link = Link {
            runtime: runtime.handle().clone(),
            state,
            folder: folder.path().to_owned(),
            version: String::new(),
        };
        for socket in Socket::ALL {
            let _entered = runtime.enter();
            runtime.spawn(link.clone().accept(ipc::listen(&link.socket(socket)).map_err(failed)?, socket));
        }
        let ((stop, stopped), (tell, first)) = (oneshot::channel(), mpsc::channel());
        let server = server.clone();
        let thread = thread::spawn(move || {
            runtime.block_on(async {
                let mut ssh = None;
                tokio::select! {
                    () = stay_logged_in(&server, &mut ssh, &publish, tell) => {}
                    _ = stopped => {}
                }
                if let Some(mut ssh) = ssh {
                    ssh.stop().await;
                }
            });
        });
        let tunnel = Self { stop: Some(stop), thread: Some(thread), _folder: folder };
        let version = first.recv().map_err(Error::unknown)??;
        Ok((tunnel, Link { version, ..link }))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        drop(self.stop.take());
        self.thread.take().map(JoinHandle::join);
    }
}

/// Returns only if the first login fails.
async fn stay_logged_in(
    server: &Server,
    running: &mut Option<Ssh>,
    publish: &watch::Sender<State>,
    first: mpsc::Sender<Result<String, Error>>,
) {
    let errand = server.errand(["helper", "tunnel"].map(Into::into).into());
    let (mut first, mut backoff) = (Some(first), RELOGIN);
    loop {
        let why = match Login::start(server, &errand, Use::Tunnel { is_first: first.is_some() }).await {
            Ok(Login { ssh, output, version }) => {
                let ssh = running.insert(ssh);
                first.take().map(|first| first.send(Ok(version)));
                if let Some(input) = ssh.child.stdin.take()
                    && let Ok((sender, connection)) = http2::Builder::new(TokioExecutor::new())
                        .initial_stream_window_size(STREAM_WINDOW)
                        .initial_connection_window_size(CONNECTION_WINDOW)
                        .handshake(TokioIo::new(join(output, input)))
                        .await
                {
                    drop(publish.send_replace(Ok(sender)));
                    backoff.reset();
                    let _ = connection.await;
                }
                drop(publish.send_replace(Err(format!("the connection to {} was lost", server.address))));
                ssh.stop().await;
                None
            }
            Err(error) => match first.take() {
                Some(first) => return drop(first.send(Err(error))),
                None => Some(error.message),
            },
        };
        why.map(|why| publish.send_replace(Err(why)));
        sleep(backoff.after_failure()).await;
    }
}

impl Link {
    pub fn socket(&self, socket: Socket) -> PathBuf {
        sockets::path(&self.folder, socket)
    }

    /// Why the server is out of reach, if it is.
    pub fn outage(&self) -> Option<String> {
        self.state.borrow().as_ref().err().cloned()
    }

    /// Posts a question until it is answered, and hands over the answer on the tunnel's thread.
    pub fn post(&self, question: Bytes, deliver: impl FnOnce(Result<Bytes, String>) + Send + 'static) {
        let mut link = self.clone();
        self.runtime.spawn(async move {
            let ask = async {
                loop {
                    let request = Request::post("http://server/").body(question.clone().into());
                    if let Some(response) = link.send(request.ok()?).await
                        && let Ok(answer) = response.collect().await
                    {
                        return Some(answer.to_bytes());
                    }
                    sleep(RELOGIN.after(1)).await;
                }
            };
            let answer = timeout(QUESTION_WAIT, ask).await.ok().flatten();
            deliver(
                answer.ok_or_else(|| link.outage().unwrap_or_else(|| "the server did not answer".to_owned())),
            );
        });
    }

    async fn send(&mut self, request: Request<Full<Bytes>>) -> Option<Response<hyper::body::Incoming>> {
        let connected = async { self.state.wait_for(Result::is_ok).await.ok()?.clone().ok() };
        let mut sender = timeout(CLIENT_WAIT, connected).await.ok()??;
        sender.send_request(request).await.ok()
    }

    async fn accept(self, listener: UnixListener, socket: Socket) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().carry(client, socket))),
                Err(_) => sleep(RELOGIN.after(1)).await,
            }
        }
    }

    /// Any failure closes the client's connection, as a daemon that went away would.
    async fn carry(mut self, mut client: UnixStream, socket: Socket) -> Option<()> {
        let request = Request::connect(format!("{}:1", socket.name())).body(Full::default()).ok()?;
        let response = self.send(request).await.filter(|response| response.status().is_success())?;
        let stream = hyper::upgrade::on(response).await.ok()?;
        copy_bidirectional(&mut client, &mut TokioIo::new(stream)).await.ok().map(drop)
    }
}
