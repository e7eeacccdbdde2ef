//! `port`: where a service's port is published.

use std::net::{Ipv4Addr, SocketAddr};

use model::StackName;
use model::api::{PortStatus, StackStatus};
use model::port::Transport;

use crate::args::{Port, Protocol};
use crate::error::{Error, Exit};
use crate::output::{Output, words};
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Port, target: &Target, out: &Output) -> Result<Exit, Error> {
    let status: StackStatus = super::look(&format!("/v1/stacks/{stack}"), target, out).await?;
    let service = super::slots::service(&status, &args.service)?;
    if args.slot.is_some() {
        super::exec::choose(&status, &args.service, args.slot)?;
    }
    let transport = if args.protocol == Protocol::Udp { Transport::Udp } else { Transport::Tcp };
    let is_wanted = |port: &&PortStatus| (port.target, port.protocol) == (args.private_port, transport);
    let port = service.ports.iter().find(is_wanted).ok_or_else(|| {
        let error = Error::refused(format!(
            "{} does not publish {}",
            service.name,
            name(args.private_port, transport)
        ));
        match words::list(service.ports.iter().map(|port| name(port.target, port.protocol))) {
            known if known.is_empty() => error.hint("it has no `ports`"),
            known => error.hint(format!("it publishes {known}")),
        }
    })?;
    if out.is_json() {
        out.document(port);
    } else {
        out.say(
            SocketAddr::new(port.host_ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port.published).to_string(),
        );
    }
    Ok(Exit::SUCCESS)
}

fn name(port: u16, transport: Transport) -> String {
    format!("{port}/{}", if transport == Transport::Udp { "udp" } else { "tcp" })
}
