//! One TCP or HTTP probe of an instance's port.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::clients::ProxyProtocol;
use proxy::Ends;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{OUTPUT_BYTES, Outcome};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The status has decided by then, and the body only explains.
const BODY_TIMEOUT: Duration = Duration::from_millis(250);

pub async fn probe(
    address: SocketAddr,
    path: Option<&str>,
    h2c: bool,
    header: Option<ProxyProtocol>,
) -> Outcome {
    let port = address.port();
    let attempt = async {
        let stream = match connect(address, header).await {
            Ok(stream) => stream,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return Outcome::Failed(format!("connection refused on port {port}"));
            }
            Err(error) => {
                return Outcome::of_error(&error, format!("cannot connect to port {port}: {error}"));
            }
        };
        let Some(path) = path.map(encode) else { return Outcome::Passed };
        get(stream, address, &path, h2c)
            .await
            .unwrap_or_else(|error| Outcome::Failed(format!("GET {path} failed: {error}")))
    };
    timeout(TIMEOUT, attempt).await.unwrap_or_else(|_| {
        let what = path.map_or(format!("port {port}"), |path| format!("GET {}", encode(path)));
        Outcome::Failed(format!("{what} gave no answer within {} s", TIMEOUT.as_secs()))
    })
}

async fn connect(address: SocketAddr, header: Option<ProxyProtocol>) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    // TCP lets a socket meet itself when the kernel picks that very port to connect from.
    if stream.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    let _ = stream.set_nodelay(true);
    if let Some(version) = header {
        // With its own addresses, since some servers refuse a header that names none.
        stream.write_all(&Ends::new(stream.local_addr()?, address).header(version)).await?;
    }
    Ok(stream)
}

async fn get(
    stream: TcpStream,
    address: SocketAddr,
    path: &str,
    h2c: bool,
) -> Result<Outcome, Box<dyn Error + Send + Sync>> {
    let (stream, host) = (TokioIo::new(stream), address.to_string());
    let request =
        Request::builder().header(header::USER_AGENT, "rollwright-probe").header(header::ACCEPT, "*/*");
    if h2c {
        let request = request.uri(format!("http://{host}{path}")).body(Empty::<Bytes>::new())?;
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        Ok(judge(path, sender.send_request(request), connection).await?)
    } else {
        let request = request.uri(path).header(header::HOST, host).header(header::CONNECTION, "close");
        let (mut sender, connection) = http1::handshake(stream).await?;
        Ok(judge(path, sender.send_request(request.body(Empty::<Bytes>::new())?), connection).await?)
    }
}

async fn judge(
    path: &str,
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
    connection: impl Future<Output = hyper::Result<()>>,
) -> hyper::Result<Outcome> {
    let answer = async {
        let (head, mut body) = response.await?.into_parts();
        // A good answer is read too: hanging up on it makes many servers log an error.
        let mut said = Vec::new();
        let read = async {
            while said.len() < OUTPUT_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                said.extend(frame.data_ref().into_iter().flatten().take(OUTPUT_BYTES));
            }
        };
        let _ = timeout(BODY_TIMEOUT, read).await;
        Ok(match head.status.as_u16() {
            200..400 => Outcome::Passed,
            status => Outcome::failed(&format!("GET {path} answered {status}"), &said),
        })
    };
    let mut answer = std::pin::pin!(answer);
    tokio::select! {
        outcome = &mut answer => outcome,
        _ = connection => answer.await,
    }
}

/// Escapes what a request line cannot carry, and leaves escapes as they are.
fn encode(path: &str) -> String {
    let mut encoded = String::from(if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%[]".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded.push_str(&format!("%{byte:02X}"));
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// The outcome of a probe that gets this answer, and the request's first line.
    async fn exchange(path: &str, answer: &str) -> (Outcome, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let serve = async {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap());
            }
            let _ = stream.write_all(answer.as_bytes()).await;
            String::from_utf8(request).unwrap().lines().next().unwrap().to_owned()
        };
        tokio::join!(probe(listener.local_addr().unwrap(), Some(path), false, None), serve)
    }

    #[tokio::test]
    async fn a_port_passes_once_it_listens() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        assert_eq!(
            probe(address, None, false, None).await,
            Outcome::Failed(format!("connection refused on port {}", address.port()))
        );
        let _listener = socket.listen(1).unwrap();
        assert_eq!(probe(address, None, false, None).await, Outcome::Passed);
    }

    #[tokio::test]
    async fn statuses_from_200_to_399_pass() {
        for (status, passes) in [(200, true), (204, true), (302, true), (400, false), (503, false)] {
            let (outcome, _) = exchange("/", &format!("HTTP/1.0 {status} X\r\n\r\n")).await;
            assert_eq!(outcome == Outcome::Passed, passes, "{status}");
        }
    }

    #[tokio::test]
    async fn a_failure_quotes_the_start_of_the_body_as_plain_text() {
        let answer = format!("HTTP/1.1 500 X\r\n\r\nno\r\n\x1b[2Jdatabase {}", "x".repeat(9000));
        let (Outcome::Failed(output), _) = exchange("/health", &answer).await else { panic!() };
        assert!(output.starts_with("GET /health answered 500: no [2Jdatabase xx"), "{output}");
        assert!(output.len() < OUTPUT_BYTES + 30);
    }

    #[tokio::test]
    async fn silence_and_other_protocols_fail() {
        for answer in ["", "SSH-2.0-x\r\n"] {
            assert!(
                matches!(exchange("/", answer).await.0, Outcome::Failed(output) if output.starts_with("GET / failed"))
            );
        }
    }

    #[tokio::test]
    async fn a_path_cannot_add_to_the_request() {
        let (_, line) = exchange("/é b?q=%20\r\nX: 1", "HTTP/1.0 200 X\r\n\r\n").await;
        assert_eq!(line, "GET /%C3%A9%20b?q=%20%0D%0AX:%201 HTTP/1.1");
    }

    #[tokio::test]
    async fn an_h2c_port_is_asked_in_http_2() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let answer =
                hyper::service::service_fn(async |_| io::Result::Ok(Response::new(Empty::<Bytes>::new())));
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(stream, answer)
                .await
        });
        assert_eq!(probe(address, Some("/health"), true, None).await, Outcome::Passed);
    }
}
