//! Sockets that the supervisor is given, and does not bind.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use model::port::Listen;
use rollwright_supervisor::Error;

use crate::helpers::copy_of_binary;
use crate::listeners::private_address;
use crate::node::*;

/// No address of this machine.
fn key(port: u16) -> Listen {
    Listen { ip: Some(Ipv4Addr::new(192, 0, 2, 77).into()), port }
}

fn socket() -> (OwnedFd, u16) {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket.into(), port)
}

fn is_open_in(pid: u32, socket: impl AsFd) -> bool {
    let name = format!("socket:[{}]", rustix::fs::fstat(socket).unwrap().st_ino);
    let mut open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    open.any(|fd| std::fs::read_link(fd.unwrap().path()).is_ok_and(|target| target.as_os_str() == &*name))
}

async fn holders(node: &Node, socket: &OwnedFd) -> usize {
    node.helpers().await.into_iter().filter(|&pid| is_open_in(pid, socket)).count()
}

#[tokio::test]
async fn a_handed_socket_is_served_beside_the_same_published_port_and_independently_of_it() {
    let node = Node::new().await;
    let (shop, blog, (socket, port)) = (stack("shop"), stack("blog"), socket());
    let all = node.supervisor.listen(&blog, vec![Listen { ip: None, port: 0 }]).await.unwrap()[0];
    node.supervisor.hand(&shop, key(all.port), socket.try_clone().unwrap()).await.unwrap();
    node.supervisor.listen(&blog, vec![]).await.unwrap();
    node.supervisor.listen(&blog, vec![all]).await.unwrap();
    node.supervisor.listen(&shop, vec![]).await.unwrap();
    node.supervisor.retain_handed(&blog, [].into()).await.unwrap();
    node.supervisor.retain_handed(&shop, [key(all.port)].into()).await.unwrap();
    assert_eq!(visit(port).await.1, visit(all.port).await.1);

    node.supervisor.retain_handed(&shop, [].into()).await.unwrap();
    assert_eq!(holders(&node, &socket).await, 0);
    assert!(rustix::net::sockopt::socket_acceptconn(&socket).unwrap(), "its owner's copy still listens");
}

#[tokio::test]
async fn another_socket_under_the_same_key_replaces_the_first() {
    let node = Node::new().await;
    let (shop, (old, _), (new, port)) = (stack("shop"), socket(), socket());
    for socket in [&old, &new, &new] {
        node.supervisor.hand(&shop, key(80), socket.try_clone().unwrap()).await.unwrap();
    }
    visit(port).await;
    assert_eq!((holders(&node, &old).await, holders(&node, &new).await), (0, 2));

    let file = std::fs::File::open("/dev/null").unwrap();
    assert!(matches!(node.supervisor.hand(&shop, key(80), file.into()).await, Err(Error::Refused(_))));
    visit(port).await;
}

#[tokio::test]
async fn a_handed_socket_outlives_an_upgrade_the_supervisor_and_the_proxy() {
    let node = Node::new().await;
    let (socket, port) = socket();
    node.supervisor.hand(&stack("shop"), key(80), socket).await.unwrap();
    for helper in [0, 1] {
        kill(node.helpers().await[helper]).await;
        assert_eq!(node.helpers().await[1], visit(port).await.1);
    }
    node.supervisor.upgrade(&copy_of_binary(&node.folder)).await.unwrap();
    kill(node.helpers().await[1]).await;
    let proxy = node.helpers().await[1];
    node.supervisor.detach().await.unwrap();
    assert_eq!(visit(port).await.1, proxy);
}

#[tokio::test]
async fn the_key_of_a_socket_that_was_lost_is_not_bound() {
    let node = Node::new().await;
    let (socket, port) = socket();
    let free = Listen { port, ..private_address(9) };
    node.supervisor.hand(&stack("shop"), free, socket).await.unwrap();
    let proxy = node.helpers().await[1];
    let folder = node.abandon().await;
    kill(proxy).await;
    let (node, _) = folder.attach().await;
    node.helpers().await;
    TcpListener::bind((free.ip.unwrap(), port)).unwrap();
}
