use std::fs;
use std::path::Path;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use model::Millis;
use model::api::{ApiError, LogQuery};
use model::cluster::NodeFacts;
use rollwright_cluster::{DialError, Joined, Lead, LinkState, Member, Pinned, Token, TokenSummary};
use serde_json::json;
use store::Vault;
use tls::Identity;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::{Cluster, Echo, Host, Machine, empty, exchange, in_time, read, until};

fn identity(path: &Path) -> Identity {
    Identity::from_pem(&fs::read_to_string(path).unwrap()).unwrap()
}

/// Shows that certificate, and trusts the server whoever issued it.
async fn with_certificate(shown: &Identity, server: &Machine, request: Request) -> Response {
    let mut config = (*identity(&server.host.identity()).client_config()).clone();
    config.client_auth_cert_resolver = shown.client_config().client_auth_cert_resolver.clone();
    let stream = TcpStream::connect(server.host.address()).await.unwrap();
    let secured = TlsConnector::from(std::sync::Arc::new(config))
        .connect(tls::MANAGER_NAME.try_into().unwrap(), stream);
    match secured.await {
        Ok(secured) => exchange(secured, request).await,
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

async fn assert_denied(response: Response, status: u16, why: &str) {
    assert_eq!(response.status(), status, "{why}");
    let error: ApiError = read(response).await;
    assert!(error.message.contains(why), "{error}");
}

fn get(path: &str) -> Request {
    empty(Request::get(path))
}

async fn locked_out(machine: &Machine) -> String {
    until("the lockout", async || matches!(machine.member.state(), LinkState::LockedOut(_))).await;
    machine.member.state().problem().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_has_its_own_rights_at_the_leader_and_at_a_follower() {
    let cluster = Cluster::new(None).await;
    let follower = cluster.add("b", "manager").await;
    let token = async |role| cluster.token(json!({"role": role})).await;
    let (reader, deployer, joiner) = (token("read").await, token("deploy").await, token("manager").await);
    let wrong: Token = reader.expose().replace(reader.id(), deployer.id()).parse().unwrap();
    for manager in [&cluster.first, &follower] {
        let ask = async |token, request| manager.with_token(token, request).await;
        assert_eq!(ask(&reader, get("/v1/stacks")).await.status(), StatusCode::OK);
        let large = Request::post("/v1/stacks/shop/up").body(vec![b' '; 4 << 20].into()).unwrap();
        assert_denied(ask(&reader, large).await, 403, "a read token does not allow").await;
        assert_denied(
            ask(&deployer, empty(Request::post("/v1/cluster/tokens"))).await,
            403,
            "no token allows",
        )
        .await;
        assert_denied(ask(&deployer, get("/v1/peer/who")).await, 403, "no token allows").await;
        assert_denied(ask(&joiner, get("/v1/stacks")).await, 403, "only joins").await;
        assert_denied(ask(&wrong, get("/v1/stacks")).await, 401, "not valid").await;
        let bare = Pinned::new(manager.host.address(), reader.clone()).connect().await.unwrap();
        assert_denied(exchange(bare, get("/v1/stacks")).await, 401, "no token").await;
    }
    let refused = Host::new("c").await.join(&cluster.first.host, &deployer).await.err().unwrap();
    assert_eq!(refused.message, "a deploy token joins no machine");

    let stored =
        cluster.manager.with_store(|store| store.range("cluster/").map_err(ApiError::internal)).await;
    let stored: String = stored.unwrap().iter().map(|entry| String::from_utf8_lossy(&entry.value)).collect();
    assert!(stored.contains(reader.id()) && !stored.contains(reader.expose().split('-').nth(2).unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_is_revoked_or_expires_loses_even_its_open_streams() {
    let mut cluster = Cluster::new(None).await;
    let follower = cluster.add("b", "manager").await;
    let deploy = || json!({"role": "deploy"});
    let (revoked, kept) = (cluster.token(deploy()).await, cluster.token(deploy()).await);
    let direct = Echo::open(async |request| cluster.first.with_token(&revoked, request).await).await;
    let forwarded = Echo::open(async |request| follower.with_token(&revoked, request).await).await;
    let mut other = Echo::open(async |request| follower.with_token(&kept, request).await).await;
    let removal = empty(Request::delete(format!("/v1/cluster/tokens/{}", revoked.id())));
    assert_eq!(read::<TokenSummary>(follower.as_owner(removal).await).await.id, revoked.id());
    direct.breaks().await;
    forwarded.breaks().await;
    assert!(other.answers().await);

    // A slow machine may miss a short life altogether.
    let mut ttl = 200;
    let (expired, stream) = loop {
        let token = cluster.token(json!({"role": "deploy", "ttl": ttl})).await;
        match Echo::try_open(async |request| cluster.first.with_token(&token, request).await).await {
            Some(stream) => break (token, stream),
            None => ttl *= 2,
        }
    };
    stream.breaks().await;
    cluster.term = None;
    cluster.term = Some(cluster.lead(&cluster.first, None).await);
    assert_denied(follower.with_token(&revoked, get("/v1/stacks")).await, 401, "not valid").await;
    assert_denied(follower.with_token(&expired, get("/v1/stacks")).await, 401, "expired at").await;
    assert_eq!(follower.with_token(&kept, get("/v1/stacks")).await.status(), StatusCode::OK);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_another_cluster_nor_an_agent_passes_for_a_manager() {
    let (cluster, other) = (Cluster::new(None).await, Cluster::new(None).await);
    let agent = cluster.add("a", "agent").await;
    let token = cluster.token(json!({"role": "agent"})).await;
    for (server, why) in [(&other.first, "is not from this cluster's CA"), (&agent, "is not a manager's")] {
        let refusal = Pinned::new(server.host.address(), token.clone()).connect().await.err().unwrap();
        assert!(matches!(&refusal, DialError::Untrusted(said) if said.ends_with(why)), "{refusal}");
        assert!(Host::new("c").await.join(&server.host, &token).await.err().unwrap().message.ends_with(why));
    }
    let ask = async |shown: &Machine, path| {
        with_certificate(&identity(&shown.host.identity()), &cluster.first, get(path)).await
    };
    assert_denied(ask(&other.first, "/v1/stacks").await, 401, "is not from this cluster's CA").await;
    assert_denied(ask(&agent, "/v1/stacks").await, 403, "an agent cannot").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_node_is_locked_out_and_says_so() {
    let cluster = Cluster::new(None).await;
    for role in ["agent", "manager"] {
        let machine = cluster.add(role, role).await;
        cluster.manager.remove_node(machine.id, true).await.unwrap();
        assert!(locked_out(&machine).await.contains("was removed from the cluster"));
        for path in ["/v1/peer/who", "/v1/stacks"] {
            let answer =
                with_certificate(&identity(&machine.host.identity()), &cluster.first, get(path)).await;
            assert_denied(answer, 401, "was removed").await;
        }
        // As if it had won an election.
        let vault = Vault::open(&cluster.first.host.identity().with_file_name("key")).unwrap();
        let (manager, api, for_nodes) = (cluster.manager.clone(), Router::new(), Router::new());
        let term = machine.member.lead(Lead { manager, vault, api, for_nodes, for_managers: None }).await;
        let refusal = term.err().expect("it leads");
        assert!(refusal.message.contains("was removed"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_is_repeated_finds_the_same_node_and_takes_no_other_name_or_role() {
    let mut cluster = Cluster::new(None).await;
    let (token, host) = (cluster.token(json!({"role": "agent"})).await, Host::new("a").await);
    // The cluster takes it in, and the machine cannot keep the answer.
    let obstacle = host.identity().with_added_extension("new");
    fs::create_dir(&obstacle).unwrap();
    assert!(host.join(&cluster.first.host, &token).await.is_err());
    let enrolled = cluster.manager.nodes().await.unwrap();
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(host.join(&cluster.first.host, &token).await.unwrap().id, enrolled[1].id);

    assert!(Host::new("a").await.join(&cluster.first.host, &token).await.is_err());
    let token = cluster.token(json!({"role": "manager"})).await;
    assert!(host.join(&cluster.first.host, &token).await.err().unwrap().message.contains("another role"));
    cluster.term = Some(cluster.lead(&cluster.first, None).await);
    let refused = Host::new("b").await.join(&cluster.first.host, &token).await.err().unwrap();
    assert!(refused.hint.unwrap().contains("cluster move"));
    assert_eq!(cluster.manager.nodes().await.unwrap().len(), 2);
}

/// On a slow machine a short certificate may expire before it is used, the leader's too.
async fn join_in_time(cluster: &Cluster, host: &Host) -> Joined {
    let (token, mut joined) = (cluster.token(json!({"role": "agent"})).await, None);
    until("a join", async || {
        joined = host.join(&cluster.first.host, &token).await.ok();
        joined.is_some()
    })
    .await;
    joined.unwrap()
}

async fn link_in_time(cluster: &Cluster, machine: &mut Machine) {
    until("a link", async || {
        if matches!(machine.member.state(), LinkState::LockedOut(_)) {
            machine.switch_off().await;
            assert_eq!(join_in_time(cluster, &machine.host).await.id, machine.id);
            machine.member =
                Member::open(machine.id, &machine.host.identity(), vec![cluster.first.host.address()])
                    .unwrap();
            machine.switch_on();
        }
        cluster.manager.reach(machine.id).await.is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_renew_over_a_link_even_late_and_without_one_an_expired_one_takes_a_new_join() {
    let cluster = Cluster::new(Some(Millis::seconds(2))).await;
    let add = async |name| {
        let host = Host::new(name).await;
        let joined = join_in_time(&cluster, &host).await;
        let mut machine = host.start(joined.id, joined.managers);
        link_in_time(&cluster, &mut machine).await;
        machine
    };
    let (awake, mut asleep) = (add("a").await, add("b").await);
    asleep.switch_off().await;
    let obstacle = awake.host.identity().with_added_extension("new");
    until("no renewal to be possible", async || fs::create_dir(&obstacle).is_ok()).await;
    let old = identity(&awake.host.identity());
    for expiring in [&old, &identity(&asleep.host.identity())] {
        until("it to be refused as expired", async || {
            let answer = with_certificate(expiring, &cluster.first, get("/v1/peer/who")).await;
            answer.status() == 401 && read::<ApiError>(answer).await.message.contains("has expired")
        })
        .await;
    }
    fs::remove_dir(obstacle).unwrap();
    until("a renewed certificate to work", async || awake.member.get("/v1/peer/who").await.is_ok()).await;
    assert_eq!(identity(&awake.host.identity()).own(), old.own());

    asleep.switch_on();
    assert!(locked_out(&asleep).await.contains("node join"));
    link_in_time(&cluster, &mut asleep).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_of_logs_cannot_fill_a_link_nor_a_node_the_store() {
    let cluster = Cluster::new(None).await;
    let agent = cluster.add("a", "agent").await;
    let node = cluster.manager.reach(agent.id).await.unwrap().node;
    let opened = || agent.node.quiet_logs.lock().unwrap().len();
    let mut readers: Vec<_> =
        (0..1100).map(|_| node.logs("quiet".parse().unwrap(), LogQuery::default())).collect();
    until("logs to be open", async || opened() >= 512).await;
    assert_eq!(in_time("a call", node.supervisor_pid()).await, Some(42));
    assert_eq!(opened(), 512);
    readers.drain(..700);
    until("a reader that waited to get its turn", async || opened() > 512).await;

    let facts = NodeFacts { hostname: "a".repeat(100_000), ..NodeFacts::default() };
    assert!(cluster.manager.set_facts(agent.id, facts).await.unwrap_err().message.contains("64 KiB"));
}
