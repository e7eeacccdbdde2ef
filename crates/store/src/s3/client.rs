//! The few requests to S3 that we need, in path style. Every call blocks.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Response, StatusCode};
use model::{Digest, Timestamp};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::sign::{Unsigned, encode};
use crate::blobs::FETCHES_AT_ONCE;
use crate::net::{self, Address, block, cause};
use crate::{BlobError, Blobs, S3Settings};

/// How long a request may make no progress.
const PATIENCE: Duration = Duration::from_secs(5);
/// A server may take a second more to answer for each this many bytes that it was sent.
const BYTES_PER_SECOND: u64 = 16 << 20;
const TRIES: u32 = 3;
/// A page of a listing has 1,000 names.
const TEXT_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: u64 = 256 << 10;

type Sender = SendRequest<BoxBody<Bytes, io::Error>>;

pub struct Client {
    runtime: &'static Handle,
    settings: S3Settings,
    address: Address,
    bucket: String,
    /// Empty, or with a `/` at its end.
    prefix: String,
    tls: Option<TlsConnector>,
    idle: Mutex<Vec<Sender>>,
}

pub struct Object {
    /// Below the prefix.
    pub name: String,
    /// By the server's clock.
    pub age: Duration,
}

enum Content<'a> {
    Text(&'a str),
    File(&'a Arc<File>, &'a Digest),
}

/// The body of an answer.
pub struct Download {
    runtime: &'static Handle,
    body: Incoming,
    chunk: Bytes,
}

impl Client {
    pub fn new(settings: &S3Settings) -> Result<Self, String> {
        let invalid = |fault| format!("the S3 URL is not valid: {fault}");
        let (address, path) = Address::parse(&settings.url, None).map_err(invalid)?;
        let is_plain = |part: &str| !part.trim_matches('.').is_empty() && encode(part) == part;
        if !path.split('/').all(is_plain) {
            return Err(invalid("its path must be /BUCKET or /BUCKET/PREFIX, of letters, digits and -._~"));
        }
        if !is_plain(&settings.region) {
            return Err("the S3 region must be a name such as us-east-1".into());
        }
        let (bucket, prefix) =
            path.split_once('/').map_or((&*path, String::new()), |(b, p)| (b, format!("{p}/")));
        Ok(Self {
            runtime: net::runtime()?,
            settings: settings.clone(),
            tls: address.is_secure.then(|| net::connector(None, None, "http/1.1")).transpose()?,
            address,
            bucket: bucket.into(),
            prefix,
            idle: Mutex::default(),
        })
    }

    /// Makes the bucket if there is none, and tries every kind of request on it.
    pub fn prepare(&self) -> Result<(), BlobError> {
        if self.send("GET", None, &self.list_query("probe-", None), &Content::Text(""))?.is_none() {
            let place = match &*self.settings.region {
                "us-east-1" => String::new(),
                region => format!(
                    "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint>\
                     </CreateBucketConfiguration>"
                ),
            };
            self.send("PUT", None, "", &Content::Text(&place))?;
        }
        let name = format!("probe-{}", net::unique());
        self.send("PUT", Some(&name), "", &Content::Text("probe"))?.ok_or_else(|| self.no_bucket())?;
        let read = self.get(&name).and_then(|found| self.text(found.ok_or_else(|| self.no_bucket())?));
        self.delete(&name).and(read).map(drop)
    }

    pub fn put(&self, name: &str, file: File, digest: &Digest) -> Result<(), BlobError> {
        let answer = self.send("PUT", Some(name), "", &Content::File(&Arc::new(file), digest))?;
        answer.map(drop).ok_or_else(|| self.no_bucket())
    }

    pub fn get(&self, name: &str) -> Result<Option<Download>, BlobError> {
        Ok(self.send("GET", Some(name), "", &Content::Text(""))?.map(Response::into_body))
    }

    pub fn delete(&self, name: &str) -> Result<(), BlobError> {
        self.send("DELETE", Some(name), "", &Content::Text("")).map(drop)
    }

    pub fn list(&self, start: &str) -> Result<Vec<Object>, BlobError> {
        let (mut objects, mut token) = (Vec::new(), None);
        loop {
            let query = self.list_query(start, token.as_deref());
            let answer =
                self.send("GET", None, &query, &Content::Text(""))?.ok_or_else(|| self.no_bucket())?;
            let date = answer.headers().get("date").and_then(|date| date.to_str().ok());
            let now = date.and_then(|date| jiff::fmt::rfc2822::parse(date).ok());
            let now = now.map_or_else(|| Timestamp::now().to_jiff(), |now| now.timestamp());
            let page = self.text(answer.into_body())?;
            // Any other page would read as "there is no such blob".
            if !page.contains("</ListBucketResult>") {
                return Err(self.error("its answer is not the listing of a bucket"));
            }
            objects.extend(page.split("<Contents>").skip(1).filter_map(|entry| {
                let name = element(entry, "Key")?.strip_prefix(&self.prefix)?.to_owned();
                let written: jiff::Timestamp = element(entry, "LastModified")?.parse().ok()?;
                Some(Object { name, age: now.duration_since(written).try_into().unwrap_or_default() })
            }));
            if element(&page, "IsTruncated") != Some("true") {
                return Ok(objects);
            }
            match element(&page, "NextContinuationToken") {
                Some(next) if token.as_deref() != Some(next) => token = Some(next.to_owned()),
                _ => return Err(self.error("its listing does not go on")),
            }
        }
    }

    pub fn error(&self, cause: impl ToString) -> BlobError {
        BlobError::Bucket { url: self.settings.url.clone(), cause: cause.to_string() }
    }

    fn no_bucket(&self) -> BlobError {
        self.error("there is no such bucket")
    }

    fn list_query(&self, start: &str, token: Option<&str>) -> String {
        let token = token.map(|token| format!("continuation-token={}&", encode(token))).unwrap_or_default();
        format!("{token}list-type=2&prefix={}", encode(&[&self.prefix, start].concat()))
    }

    fn text(&self, body: Download) -> Result<String, BlobError> {
        io::read_to_string(body.take(TEXT_BYTES)).map_err(|error| self.error(error))
    }

    /// `None` if the object or the bucket is not found. Every request of ours may be repeated.
    fn send(
        &self,
        method: &str,
        name: Option<&str>,
        query: &str,
        content: &Content<'_>,
    ) -> Result<Option<Response<Download>>, BlobError> {
        let object = name.map(|name| format!("/{}{name}", self.prefix)).unwrap_or_default();
        let (path, mut why) = (format!("/{}{object}", self.bucket), String::new());
        for tried in 0..TRIES {
            std::thread::sleep(Duration::from_millis(100) * tried * tried);
            let answer = match block(self.runtime, self.exchange(method, &path, query, content)) {
                Ok(answer) => {
                    answer.map(|body| Download { runtime: self.runtime, body, chunk: Bytes::new() })
                }
                Err(cause) => {
                    self.idle().clear();
                    why = cause;
                    continue;
                }
            };
            let status = answer.status();
            if status.is_success() || status == StatusCode::NOT_FOUND {
                return Ok(status.is_success().then_some(answer));
            }
            let text = self.text(answer.into_body()).unwrap_or_default();
            let words = ["Code", "Message"].into_iter().filter_map(|name| element(&text, name));
            why = words.fold(format!("it answers {status}"), |why, words| format!("{why}: {words:.200}"));
            if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
                break;
            }
        }
        Err(self.error(why))
    }

    async fn exchange(
        &self,
        method: &str,
        path: &str,
        query: &str,
        content: &Content<'_>,
    ) -> Result<Response<Incoming>, String> {
        let sent = Arc::new(AtomicU64::new(0));
        let (body, length, digest) = match *content {
            Content::Text(text) => {
                let body = Full::from(text.to_owned()).map_err(|never| match never {}).boxed();
                (body, text.len() as u64, Blobs::digest(text.as_bytes()))
            }
            Content::File(file, digest) => {
                let length = file.metadata().map_err(|error| cause(&error))?.len();
                (Upload { file: file.clone(), length, sent: sent.clone() }.boxed(), length, digest.clone())
            }
        };
        let unsigned = Unsigned { method, host: &self.address.authority, path, query, content: &digest };
        let target = if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") };
        let head = Request::builder().method(method).uri(target).header("content-length", length);
        let headers = unsigned.headers(&self.settings, Timestamp::now().to_jiff());
        let request =
            headers.into_iter().fold(head, |head, (name, value)| head.header(name, value)).body(body);
        let request = request.map_err(|_| "the access key is not valid")?;

        let mut answer = std::pin::pin!(async {
            let mut sender = self.connection().await?;
            let answer = sender.send_request(request).await.map_err(|error| cause(&error))?;
            let mut idle = self.idle();
            idle.truncate(FETCHES_AT_ONCE - 1);
            idle.insert(0, sender);
            Ok(answer)
        });
        loop {
            let before = sent.load(Ordering::Relaxed);
            match timeout(PATIENCE + Duration::from_secs(before / BYTES_PER_SECOND), &mut answer).await {
                Ok(answer) => return answer,
                Err(_) if sent.load(Ordering::Relaxed) > before => {}
                Err(_) => return Err("no answer in time".into()),
            }
        }
    }

    async fn connection(&self) -> Result<Sender, String> {
        let ready = self.idle().extract_if(.., |sender| sender.is_ready()).next();
        if let Some(sender) = ready {
            return Ok(sender);
        }
        let stream = self.address.connect(self.tls.as_ref()).await?;
        let (sender, driver) = handshake(stream).await.map_err(|error| cause(&error))?;
        tokio::spawn(driver);
        Ok(sender)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Sender>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Our names need no escapes, so S3's flat answers need no parser.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match block(self.runtime, async { timeout(PATIENCE, self.body.frame()).await })? {
                Some(frame) => self.chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default(),
                None => return Ok(0),
            }
        }
        let part = self.chunk.split_to(self.chunk.len().min(buffer.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

struct Upload {
    file: Arc<File>,
    length: u64,
    sent: Arc<AtomicU64>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let sent = self.sent.load(Ordering::Relaxed);
        let mut chunk = vec![0; (self.length - sent).min(CHUNK_BYTES) as usize];
        if chunk.is_empty() {
            return Poll::Ready(None);
        }
        self.sent.fetch_add(chunk.len() as u64, Ordering::Relaxed);
        // The file has just been read for its digest, so this hardly waits.
        Poll::Ready(Some(self.file.read_exact_at(&mut chunk, sent).map(|()| Frame::data(chunk.into()))))
    }
}
