//! The daemon's side of an anchor's socket.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ipc::Channel;
use model::ServiceName;
use model::port::Listen;

use super::scope::Scope;
use super::shared::Trouble;
use crate::anchor::wire::{Reply, Request};

const PATIENCE: Duration = Duration::from_secs(30);

/// The target of a service that only other nodes serve. Its declared ports open, and nothing else is forwarded.
pub const ELSEWHERE: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

impl Scope {
    /// Has the anchor listen on exactly these ports, and the supervisor hold its sockets.
    pub async fn hand_listeners(
        &self,
        service: &ServiceName,
        listens: &BTreeMap<u16, Listen>,
    ) -> Result<(), Trouble> {
        let ports: BTreeSet<_> = listens.keys().copied().collect();
        self.set_rules(service, &Request::Ports(ports)).await?;
        for (&port, &listen) in listens {
            let (_, socket) = self.ask(service, &Request::Lend(port)).await?;
            let socket =
                socket.ok_or_else(|| Trouble::Passing(format!("the anchor of {service} sent no socket")))?;
            self.shared.supervisor.hand(&self.stack, listen, socket).await?;
        }
        Ok(())
    }

    pub async fn forward(&self, service: &ServiceName, target: Option<IpAddr>) -> Result<(), Trouble> {
        self.set_rules(service, &Request::Forward(target)).await
    }

    async fn set_rules(&self, service: &ServiceName, request: &Request) -> Result<(), Trouble> {
        let problem = match self.ask(service, request).await? {
            (Reply::NoNat(_), _) if matches!(request, Request::Forward(Some(ELSEWHERE))) => None,
            (Reply::NoNat(why), _) => Some(format!(
                "calls to the name {service} reach only its declared TCP ports, and no others or UDP: {why}"
            )),
            _ => None,
        };
        self.shared.set_problem(&self.stack, Some(service), problem);
        Ok(())
    }

    /// One request a connection, since an anchor serves one connection at a time.
    async fn ask(
        &self,
        service: &ServiceName,
        request: &Request,
    ) -> Result<(Reply, Option<OwnedFd>), Trouble> {
        let exchange = async {
            let mut channel = Channel::connect(&self.anchor_socket(service)).await?;
            Ok((channel.call(request).await?, channel.take_descriptor()))
        };
        match tokio::time::timeout(PATIENCE, exchange).await.map_err(io::Error::from).flatten() {
            Ok((Reply::Refused(why), _)) => {
                Err(Trouble::Refused(format!("the anchor of {service} says that {why}")))
            }
            Ok(answer) => Ok(answer),
            Err(error) => Err(Trouble::Passing(format!("cannot reach the anchor of {service}: {error}"))),
        }
    }
}
