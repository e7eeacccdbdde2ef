use std::fs;

use model::routes::{ProxyReply, ProxyRequest, Routes};
use rollwright_proxy::{Proxies, ProxyError, Settings};

use crate::rig::*;
use crate::wire::*;

fn stored(rig: &Rig) -> Routes {
    serde_json::from_slice(&fs::read(rig.data_dir.routes()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_new_proxy_starts_from_the_stored_routes() {
    let (rig, app) = (Rig::without_proxy(HTTP), App::new(1, &Journal::default()));
    rig.route(&[&app.backend]).await;
    rig.start("1", patient()).await;
    assert_eq!(rig.connect().await.call(GET).await.body, "1");
}

#[tokio::test]
async fn routes_that_are_damaged_or_from_another_boot_are_ignored() {
    for damaged in [false, true] {
        let (rig, app) = (Rig::without_proxy(HTTP), App::new(1, &Journal::default()));
        rig.route(&[&app.backend]).await;
        let json = serde_json::to_vec(&Routes { boot: "other".into(), ..stored(&rig) }).unwrap();
        fs::write(rig.data_dir.routes(), if damaged { &json[..20] } else { &json }).unwrap();
        rig.start("1", Settings { hold: SHORT, ..patient() }).await;
        assert_eq!(rig.connect().await.call(GET).await.status(), 503);
    }
}

#[tokio::test]
async fn an_older_table_is_refused_and_a_new_daemon_never_makes_one() {
    let rig = Rig::without_proxy(HTTP);
    let mut proxy = rig.start("1", patient()).await;
    rig.route(&[]).await;
    let first = stored(&rig);
    fs::remove_file(rig.data_dir.routes()).unwrap();
    Proxies::new(rig.data_dir.clone()).with_patience(LONG).publish(Vec::new()).await.unwrap();
    assert!(matches!(proxy.call(ProxyRequest::SetRoutes(first)).await, ProxyReply::Refused(_)));
    assert_eq!(proxy.call(ProxyRequest::SetRoutes(stored(&rig))).await, ProxyReply::Done);
}

#[tokio::test]
async fn routes_that_cannot_be_stored_reach_the_proxy_and_leave_no_stale_file() {
    let (rig, app) = (Rig::new(HTTP, patient()).await, App::new(1, &Journal::default()));
    fs::create_dir(rig.data_dir.routes().with_added_extension("new")).unwrap();
    rig.route(&[&app.backend]).await;
    assert!(!rig.data_dir.routes().exists());
    assert_eq!(rig.connect().await.call(GET).await.body, "1");
}

#[tokio::test]
async fn a_dead_proxy_is_cleared_away() {
    let rig = Rig::new(HTTP, patient()).await;
    let socket = rig.data_dir.proxy_sockets().join("2.sock");
    drop(ipc::listen(&socket).unwrap());
    rig.route(&[]).await;
    assert!(!socket.exists());
}

#[tokio::test]
async fn a_frozen_proxy_is_an_error_and_holds_up_a_drain_until_it_dies() {
    let (rig, (backend, _)) = (Rig::without_proxy(HTTP), refusing(1));
    let frozen = ipc::listen(&rig.data_dir.proxy_sockets().join("1.sock")).unwrap();
    let error = rig.proxies.clone().with_patience(SHORT).publish(Vec::new()).await.unwrap_err();
    assert!(matches!(error, ProxyError::Frozen { .. }), "{error}");
    let mut drained = Box::pin(rig.drained(&backend));
    stays_pending(&mut drained).await;
    drop(frozen);
    drained.await;
}

#[tokio::test]
async fn bad_requests_are_refused_and_the_channel_lives_on() {
    let rig = Rig::without_proxy(HTTP);
    let mut proxy = rig.start("1", patient()).await;
    let other = model::port::Listen { ip: None, port: 1 };
    assert!(matches!(proxy.channel.call(&"dance").await.unwrap(), ProxyReply::Refused(_)));
    for request in [ProxyRequest::AddListener(other), ProxyRequest::LendListener(other)] {
        assert!(matches!(proxy.call(request).await, ProxyReply::Refused(_)));
    }
    let status = ProxyReply::Status { pid: std::process::id(), retiring: false, listeners: vec![rig.listen] };
    assert_eq!(proxy.call(ProxyRequest::Status).await, status);
}

#[tokio::test]
async fn a_listener_is_lent_and_then_really_closed() {
    let rig = Rig::without_proxy(HTTP);
    let mut proxy = rig.start("1", patient()).await;
    assert_eq!(proxy.call(ProxyRequest::LendListener(rig.listen)).await, ProxyReply::Done);
    let lent = std::net::TcpListener::from(proxy.channel.take_descriptor().unwrap());
    assert_eq!(lent.local_addr().unwrap(), rig.address);
    assert_eq!(proxy.call(ProxyRequest::RemoveListener(rig.listen)).await, ProxyReply::Done);

    let name = format!("socket:[{}]", rustix::fs::fstat(&lent).unwrap().st_ino);
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    assert_eq!(targets.filter(|target| *target == *name).count(), 2, "only the rig's and the lent one");
    assert!(rustix::net::sockopt::socket_acceptconn(&lent).unwrap());
}

#[tokio::test]
async fn a_retiring_proxy_serves_an_idle_client_once_more_on_the_new_routes_and_exits() {
    let rig = Rig::without_proxy(HTTP);
    let mut old = rig.start("1", patient()).await;
    let (first, second) = (App::new(1, &Journal::default()), Server::new(2));
    rig.route(&[&first.backend]).await;
    let mut client = rig.connect().await;
    client.call(GET).await;
    assert_eq!(old.call(ProxyRequest::Retire).await, ProxyReply::Done);
    rig.route(&[&second.backend]).await;
    stays_pending(client.has_more()).await;

    client.send(POST).await;
    let mut backend = second.accept().await;
    stays_pending(rig.drained(&second.backend)).await;
    backend.answer("2").await;
    let response = client.message().await;
    assert_eq!((response.header("connection"), response.body.as_str()), (Some("close"), "2"));
    assert_eq!(client.rest().await, b"");
    drop(client);
    soon(old.task).await.unwrap();
    assert!(!old.socket.exists());

    let mut queued = rig.send(GET).await;
    rig.start("2", patient()).await;
    second.accept().await.answer("3").await;
    assert_eq!(queued.message().await.body, "3");
}

#[tokio::test]
async fn clients_past_the_descriptor_limit_wait_for_their_turn() {
    let rig = Rig::new(HTTP, Settings { connections: 1, ..patient() }).await;
    let app = App::new(1, &Journal::default());
    rig.route(&[&app.backend]).await;
    let mut first = rig.connect().await;
    first.call(GET).await;
    let mut second = rig.send(GET).await;
    stays_pending(second.has_more()).await;
    drop(first);
    assert_eq!(second.message().await.status(), 200);
}
