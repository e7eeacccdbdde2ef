use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::port::AppProtocol;
use model::routes::{Backend, ProxyRequest};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::rig::*;
use crate::wire::*;

/// A body that the test feeds.
pub struct Feed(mpsc::Receiver<Frame<Bytes>>);

impl Body for Feed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|frame| frame.map(Ok))
    }
}

pub fn request() -> (mpsc::Sender<Frame<Bytes>>, Request<Feed>) {
    let (feed, frames) = mpsc::channel(4);
    let request = Request::post("http://shop.test/a").header("te", "trailers");
    (feed, request.header("cookie", "a=1").header("cookie", "b=2").body(Feed(frames)).unwrap())
}

pub async fn connect(rig: &Rig) -> SendRequest<Feed> {
    let stream = TokioIo::new(TcpStream::connect(rig.address).await.unwrap());
    let (sender, connection) = handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// An h2c server that sends a request's headers, body and trailers back, with its URI.
pub fn mirror() -> Backend {
    let Server { backend, listener } = Server::new(1);
    let service = service_fn(async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let mut response = Response::builder().header("uri", head.uri.to_string());
        response.headers_mut().unwrap().extend(head.headers);
        response.body(body)
    });
    tokio::spawn(async move {
        loop {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(builder.serve_connection(stream, service));
        }
    });
    backend
}

pub async fn next(response: &mut Response<Incoming>) -> Frame<Bytes> {
    soon(response.frame()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_stream_flows_both_ways_with_trailers_and_holds_up_the_drain() {
    for protocol in [None, Some(AppProtocol::H2c)] {
        let (rig, backend) = (Rig::new(protocol, patient()).await, mirror());
        rig.route(&[&backend]).await;
        let (feed, request) = request();
        let mut response = soon(connect(&rig).await.send_request(request)).await.unwrap();
        let seen = ["uri", "x-forwarded-host"].map(|name| &response.headers()[name]);
        assert_eq!(seen, ["http://shop.test/a", "shop.test"]);
        rig.route(&[]).await;
        stays_pending(rig.drained(&backend)).await;
        for word in ["one", "two"] {
            feed.send(Frame::data(word.into())).await.unwrap();
            assert_eq!(next(&mut response).await.into_data().unwrap(), word);
        }
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        feed.send(Frame::trailers(trailers.clone())).await.unwrap();
        assert_eq!(next(&mut response).await.into_trailers().unwrap(), trailers);
        rig.drained(&backend).await;
    }
}

#[tokio::test]
async fn an_h2_client_is_translated_for_a_backend_that_speaks_http_1() {
    for protocol in [HTTP, None] {
        let (rig, server) = Rig::serving(protocol, patient()).await;
        let (feed, request) = request();
        feed.send(Frame::data("hi".into())).await.unwrap();
        drop(feed);
        let response = connect(&rig).await.send_request(request);
        if protocol.is_none() {
            let mut question = server.accept_used().await;
            question.until("SM\r\n\r\n").await;
            question.send("HTTP/1.0 505 Not Supported\r\n\r\n").await;
        }
        let mut backend = server.accept_used().await;
        let seen = backend.answer("ok").await;
        assert!(seen.head.starts_with("POST /a HTTP/1.1\r\n"));
        assert_eq!([seen.header("host"), seen.header("cookie")], [Some("shop.test"), Some("a=1; b=2")]);
        assert_eq!(backend.until("0\r\n\r\n").await, "2\r\nhi\r\n0\r\n\r\n");
        assert_eq!(soon(response).await.unwrap().collect().await.unwrap().to_bytes(), "ok");
    }
}

#[tokio::test]
async fn an_http_1_client_is_translated_for_an_h2c_route() {
    let rig = Rig::new(Some(AppProtocol::H2c), patient()).await;
    rig.route(&[&mirror()]).await;
    let mut client = rig.connect().await;
    for _ in 0..2 {
        let response = client.call(POST).await;
        assert_eq!((response.header("uri"), response.body.as_str()), (Some("http://shop.test/"), "hi"));
    }
}

#[tokio::test]
async fn more_streams_than_one_backend_connection_carries_are_all_served() {
    let rig = Rig::new(Some(AppProtocol::H2c), patient()).await;
    rig.route(&[&mirror()]).await;
    let (mut client, mut open) = (connect(&rig).await, Vec::new());
    for _ in 0..230 {
        let (feed, request) = request();
        open.push((feed, soon(client.send_request(request)).await.unwrap()));
    }
    assert!(open.iter().all(|(_, response)| response.status() == 200));
}

#[tokio::test]
async fn a_retiring_proxy_answers_an_h2_client_and_sends_it_away() {
    let rig = Rig::without_proxy(None);
    let mut proxy = rig.start("1", patient()).await;
    rig.route(&[&mirror()]).await;
    let mut client = connect(&rig).await;
    for retire in [false, true] {
        if retire {
            proxy.call(ProxyRequest::Retire).await;
        }
        let response = soon(client.send_request(request().1)).await.unwrap();
        assert_eq!(response.status(), 200);
        soon(response.collect()).await.unwrap();
    }
    soon(proxy.task).await.unwrap();
}
