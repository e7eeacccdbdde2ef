use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};

use model::port::{BindCause, BindError, Listen};
use rollwright_supervisor::Error;
use tokio::io::AsyncReadExt;

use crate::node::*;

/// Any port of a loopback address that nobody else uses, so a port that is let go stays free.
pub fn private_address(test: u8) -> Listen {
    let [.., high, low] = std::process::id().to_be_bytes();
    Listen { ip: Some(Ipv4Addr::new(127, test, high, low).into()), port: 0 }
}

fn address(listen: Listen) -> SocketAddr {
    SocketAddr::new(listen.ip.unwrap(), listen.port)
}

fn refusal(listen: Listen, cause: BindCause) -> Result<Vec<Listen>, Error> {
    Err(Error::Bind(BindError { listen, cause }))
}

#[tokio::test]
async fn a_stack_holds_exactly_what_it_asked_for_last() {
    let node = Node::new().await;
    let (shop, any) = (stack("shop"), private_address(2));
    let first = node.supervisor.listen(&shop, vec![any, any]).await.unwrap();
    let second = node.supervisor.listen(&shop, vec![ANY_PORT, first[1], first[1]]).await.unwrap();
    assert_eq!(second[1..], [first[1], first[1]]);
    assert_eq!(visit(second[0].port).await.1, node.helpers().await[1]);
    TcpStream::connect(address(first[1])).unwrap();
    TcpListener::bind(address(first[0])).unwrap();
}

#[tokio::test]
async fn a_taken_port_names_its_holder_and_changes_nothing() {
    let (node, other_folder) = (Node::new().await, Node::new().await);
    let (shop, blog) = (stack("shop"), stack("blog"));
    let (held, foreign) = (node.listen().await, other_folder.listen().await);
    assert_eq!(
        node.supervisor.listen(&blog, vec![held]).await,
        refusal(held, BindCause::OtherStack(shop.clone()))
    );

    let free = node.supervisor.listen(&blog, vec![private_address(3)]).await.unwrap()[0];
    node.supervisor.listen(&blog, vec![]).await.unwrap();
    assert_eq!(node.supervisor.listen(&shop, vec![free, foreign]).await, refusal(foreign, BindCause::InUse));
    visit(held.port).await;
    TcpListener::bind(address(free)).unwrap();

    let absent = Listen { ip: Some(Ipv4Addr::new(192, 0, 2, 77).into()), port: 0 };
    assert_eq!(node.supervisor.listen(&shop, vec![absent]).await, refusal(absent, BindCause::NoSuchAddress));
}

#[tokio::test]
async fn a_stack_moves_between_one_address_and_all_while_others_stay_out() {
    let (node, other_folder) = (Node::new().await, Node::new().await);
    let shop = stack("shop");
    let all = node.supervisor.listen(&shop, vec![Listen { ip: None, port: 0 }]).await.unwrap()[0];
    let one = Listen { ip: LOOPBACK, ..all };
    for step in [vec![all, one], vec![one], vec![one, all], vec![all]] {
        assert_eq!(node.supervisor.listen(&shop, step.clone()).await, Ok(step));
        visit(all.port).await;
        for listen in [one, all] {
            assert_eq!(
                other_folder.supervisor.listen(&shop, vec![listen]).await,
                refusal(listen, BindCause::InUse)
            );
        }
    }
}

#[tokio::test]
async fn no_address_means_both_families_and_an_ipv6_address_means_only_its_own() {
    let node = Node::new().await;
    let shop = stack("shop");
    let all = node.supervisor.listen(&shop, vec![Listen { ip: None, port: 0 }]).await.unwrap()[0];
    visit(all.port).await;
    if TcpListener::bind("[::1]:0").is_ok() {
        TcpStream::connect(("::1", all.port)).unwrap();
        let six = Listen { ip: Some(Ipv6Addr::UNSPECIFIED.into()), ..all };
        node.supervisor.listen(&shop, vec![six]).await.unwrap();
        TcpStream::connect(("::1", all.port)).unwrap();
        TcpListener::bind(address(Listen { port: all.port, ..private_address(4) })).unwrap();
    }
}

#[tokio::test]
async fn connections_wait_while_the_proxy_keeps_dying() {
    let node = Node::new().await;
    let port = node.listen().await.port;
    let proxy = node.helpers().await[1];
    node.folder.touch("data/proxy-fails");
    kill(proxy).await;
    let mut waiting = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    node.folder.wait_for_numbers("data/proxy-starts", 4).await;
    std::fs::remove_file(node.folder.path("data/proxy-fails")).unwrap();
    assert_eq!(soon(waiting.read_u32()).await.unwrap(), node.helpers().await[1]);
    assert_eq!(std::fs::read_dir(node.folder.data_dir.proxy_sockets()).unwrap().count(), 1);
}
