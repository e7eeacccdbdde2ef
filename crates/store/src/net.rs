//! What the clients of etcd and S3 share: threads, addresses and connections.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use hyper::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Handle, Runtime, RuntimeFlavor};
use tokio_rustls::TlsConnector;

/// Threads of our own, so that a busy daemon does not miss its lease. They start on first use.
pub fn runtime() -> Result<&'static Handle, String> {
    static RUNTIME: OnceLock<Result<Runtime, String>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).thread_name("shared-store").enable_all();
        builder.build().map_err(|error| format!("cannot start a thread: {error}"))
    });
    runtime.as_ref().map(Runtime::handle).map_err(Clone::clone)
}

/// Unlike `Handle::block_on`, it may be called from within another runtime, as the control loop does.
pub fn block<T>(runtime: &Handle, future: impl Future<Output = T>) -> T {
    match Handle::try_current().map(|caller| caller.runtime_flavor()) {
        // Another thread takes over the caller's other tasks, such as the links' pings.
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(|| park(runtime, future)),
        _ => park(runtime, future),
    }
}

fn park<T>(runtime: &Handle, future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let _entered = runtime.enter();
    // The budget of the caller's task cannot be refilled while its thread waits here.
    let mut future = pin!(tokio::task::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// A name that nothing else has had.
pub fn unique() -> String {
    format!("{:016x}{:08x}", fastrand::u64(..), model::Timestamp::now().0 as u32)
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone, Debug)]
pub struct Address {
    pub is_secure: bool,
    /// As it was written.
    pub authority: String,
    host: String,
    port: u16,
}

impl Address {
    /// Also returns the path, without slashes at its ends. No error repeats the URL, which may hold a password.
    pub fn parse(url: &str, usual_port: Option<u16>) -> Result<(Self, String), &'static str> {
        const FORM: &str = "write it as http://HOST:PORT or https://HOST:PORT";
        let url: Uri = url.parse().map_err(|_| FORM)?;
        let (is_secure, authority) = match (url.scheme_str(), url.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => (scheme == "https", authority),
            _ => return Err(FORM),
        };
        if authority.as_str().contains('@') {
            return Err("it may not hold a user or a password");
        }
        let has_bad_port = authority.port_u16().is_none() && authority.as_str() != authority.host();
        if authority.host().is_empty() || has_bad_port || url.query().is_some() {
            return Err(FORM);
        }
        let address = Self {
            is_secure,
            authority: authority.as_str().into(),
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16().or(usual_port).unwrap_or(if is_secure { 443 } else { 80 }),
        };
        Ok((address, url.path().trim_matches('/').into()))
    }

    /// `tls` is used if the address is secure. The caller sets the time limit.
    pub async fn connect(&self, tls: Option<&TlsConnector>) -> Result<TokioIo<Box<dyn Stream>>, String> {
        let stream = TcpStream::connect((&*self.host, self.port)).await.map_err(|error| cause(&error))?;
        stream.set_nodelay(true).map_err(|error| cause(&error))?;
        let Some(tls) = tls.filter(|_| self.is_secure) else { return Ok(TokioIo::new(Box::new(stream))) };
        let name = ServerName::try_from(self.host.clone()).map_err(|error| cause(&error))?;
        Ok(TokioIo::new(Box::new(tls.connect(name, stream).await.map_err(|error| cause(&error))?)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority)
    }
}

/// Trusts `ca`, or else the machine's roots.
pub fn connector(ca: Option<&str>, identity: Option<&str>, protocol: &str) -> Result<TlsConnector, String> {
    let own = identity.map(|pem| (pem.as_bytes(), pem.as_bytes()));
    let mut config = tls::client_config(ca.map(str::as_bytes), own).map_err(|error| error.to_string())?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

/// The innermost cause, which is the one that says what happened.
pub fn cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}
