//! What a published port carries.

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::instance::InstanceState;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::harness::{Connection, FOR_EVER, PATIENCE, Sandbox, Service, wait_until};

/// With `None`, the proxy has to tell the protocol by itself.
fn speaking(protocol: &str, declared: Option<&str>, version: &str) -> [Service; 1] {
    let mut port = json!({"target": 8080, "published": "${WEB_PORT}", "host_ip": "127.0.0.1"});
    if let Some(declared) = declared {
        port["app_protocol"] = declared.into();
    }
    [Service::web(version).app("PROTOCOL", protocol).set("ports", [port]).ours("drain", FOR_EVER)]
}

#[test]
fn bodies_stream_and_arrive_whole() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let mut connection = Connection::open(sandbox.port()).unwrap();
    connection.send("GET", "/stream/rest", "").unwrap();
    assert_eq!(connection.head().unwrap().status, 200);
    assert_eq!(connection.chunk().unwrap().unwrap(), "first");
    sandbox.open_gate("rest");
    assert_eq!([connection.chunk().unwrap(), connection.chunk().unwrap()], [Some("last".into()), None]);

    let large: String = (0..500_000).map(|number| format!("{number},")).collect();
    assert!(connection.request("POST", "/echo", &large).unwrap().body == large);
}

#[test]
fn the_app_learns_who_asked_and_sees_no_hop_by_hop_header() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let mut connection = Connection::open(sandbox.port()).unwrap();
    let headers = "host: shop.test\r\nconnection: x-hop\r\nx-hop: 1\r\nkeep-alive: timeout=5\r\nx-kept: 1";
    connection.write(format!("GET /headers HTTP/1.1\r\n{headers}\r\n\r\n")).unwrap();
    let seen = connection.answer().unwrap().body.to_lowercase();
    let forwarded = ["x-forwarded-for: 127.0.0.1", "x-forwarded-host: shop.test", "x-forwarded-proto: http"];
    for header in ["host: shop.test", "x-kept: 1"].into_iter().chain(forwarded) {
        assert!(seen.lines().any(|line| line == header), "no {header:?} in:\n{seen}");
    }
    assert!(!seen.contains("x-hop") && !seen.contains("timeout=5"), "{seen}");
}

#[test]
fn one_h2c_connection_is_served_through_an_update() {
    let runtime = Runtime::new().unwrap();
    for declared in [Some("h2c"), None] {
        let sandbox = Sandbox::running(speaking("h2c", declared, "v1"));
        let stream = runtime.block_on(tokio::net::TcpStream::connect(("127.0.0.1", sandbox.port()))).unwrap();
        let (mut sender, connection) =
            runtime.block_on(http2::handshake(TokioExecutor::new(), TokioIo::new(stream))).unwrap();
        runtime.spawn(connection);
        let mut get = || {
            let exchange = async {
                let request = hyper::Request::get("http://shop.test/").body(Empty::<Bytes>::new()).unwrap();
                let answer = sender.send_request(request).await.unwrap();
                assert_eq!(answer.status(), 200);
                answer.into_body().collect().await.unwrap().to_bytes()
            };
            runtime.block_on(async { tokio::time::timeout(*PATIENCE, exchange).await }).unwrap()
        };
        assert_eq!(get(), "v1");
        sandbox.define(speaking("h2c", declared, "v2"));
        let mut up = sandbox.start("up");
        wait_until("the update has ended", || get() == "v2" && !up.is_running());
        up.finish().exits(0);
        sandbox.settles_on(&["web.1=v2"]);
        assert_eq!(get(), "v2");
    }
}

#[test]
fn plain_tcp_in_which_the_server_speaks_first_is_carried_and_drained() {
    for declared in [Some("tcp"), None] {
        let sandbox = Sandbox::running(speaking("tcp", declared, "v1"));
        let mut old = Connection::open(sandbox.port()).unwrap();
        assert_eq!(old.line().unwrap(), "hello from v1");
        sandbox.define(speaking("tcp", declared, "v2"));
        let up = sandbox.start("up");
        sandbox.instance("v1 drains", |instance| instance.state == InstanceState::Draining);
        old.write("still there?\n").unwrap();
        assert_eq!(old.line().unwrap(), "still there?");
        drop(old);
        up.finish().exits(0);
        sandbox.settles_on(&["web.1=v2"]);
        assert_eq!(Connection::open(sandbox.port()).unwrap().line().unwrap(), "hello from v2");
    }
}
