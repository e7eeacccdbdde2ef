//! `x-rollwright.trusted_proxies` and `x-rollwright.proxy_protocol`.

use model::clients::{ClientAddresses, Network, ProxyProtocol};
use model::port::{Port, Transport};

use super::ports;
use super::read::Reader;
use crate::tree::Node;

const TRUSTED: &str = "x-rollwright.trusted_proxies";
const MOST_TRUSTED: usize = 256;

pub fn read(reader: &mut Reader, published: &[Port]) -> ClientAddresses {
    let service = reader.node;
    let trusted_proxies = service.at(TRUSTED).map(|list| trusted(reader, list));
    let mut clients = ClientAddresses { trusted_proxies, ..ClientAddresses::default() };
    for entry in service.select("x-rollwright.proxy_protocol.*") {
        let reader = &mut Reader { node: entry, diagnostics: reader.diagnostics };
        let send = reader.choice("send", &[("v1", ProxyProtocol::V1), ("v2", ProxyProtocol::V2)]);
        let Some(target) = target(reader, service, published) else { continue };
        clients.send.extend(send.map(|version| (target, version)));
        match entry.get("accept") {
            Some(accept) if accept.bool() == Some(true) => {
                check_accept(reader, accept, service, published.iter().any(|port| port.target == target));
                clients.accept.insert(target);
            }
            None if entry.get("send").is_none() => {
                let hint = "add `send: v2` to tell the instance, or `accept: true` to hear a load balancer";
                reader.diagnostics.error(
                    entry.place(),
                    "this entry neither sends nor accepts a header",
                    hint,
                );
            }
            _ => {}
        }
    }
    if clients.trusted_proxies.is_some() {
        warn_of_open_ports(reader, published, &clients);
    }
    clients
}

/// What the proxy does not take for HTTP passes untouched, and a lenient server may yet read it as a request.
fn warn_of_open_ports(reader: &mut Reader, published: &[Port], clients: &ClientAddresses) {
    let is_open = |port: &Port| {
        port.is_proxied() && port.app_protocol.is_none() && !clients.send.contains_key(&port.target)
    };
    let mut ports = published.iter().zip(reader.node.items_at("ports"));
    if let Some((_, node)) = ports.find(|(port, _)| is_open(port)) {
        reader.diagnostics.warn(
            node.place(),
            "`trusted_proxies` does not keep a client from forging `X-Forwarded-For` on this port: a request \
             that does not look like HTTP passes as plain TCP",
            "give each published port `app_protocol: http`, `h2c` or `tcp`, in the long syntax",
        );
    }
}

fn trusted(reader: &mut Reader, list: &Node) -> Vec<Network> {
    let mut networks = Vec::new();
    for item in list.children() {
        match item.text().map(|text| (text, text.parse())) {
            Some(("private", _)) => networks.extend(Network::PRIVATE),
            Some((_, Ok(network))) => networks.push(network),
            Some(_) => reader.diagnostics.error(
                item.place(),
                format!("{} is not an IP address or a range of them", item.quoted()),
                "write an address, a range such as `10.0.0.0/8`, or `private`; names are not looked up",
            ),
            None => {}
        }
    }
    if networks.len() > MOST_TRUSTED {
        let message = format!("a service can have at most {MOST_TRUSTED} trusted proxies");
        reader.diagnostics.error(list.key_span(), message, "use wider ranges");
    }
    networks
}

/// The entry's port, if the proxy carries it.
fn target(reader: &mut Reader, service: &Node, published: &[Port]) -> Option<u16> {
    let node = reader.node.get("port")?;
    let number = node.int()?;
    let Some(target) = ports::tcp_targets(service)?.into_iter().find(|target| number == i64::from(*target))
    else {
        let message = format!("{} is not a TCP target in this service's `ports` or `expose`", node.quoted());
        return reader.refuse(
            node,
            message,
            "name the service's own port, which is the last number in `8080:80`",
        );
    };
    let is_direct = |port: &Port| port.target == target && port.host_mode && port.transport == Transport::Tcp;
    if published.iter().any(is_direct) {
        let message = format!("port {target} has `mode: host`, so its clients do not pass the proxy");
        return reader.refuse(node, message, "remove this entry: the instance sees those clients itself");
    }
    Some(target)
}

fn check_accept(reader: &mut Reader, accept: &Node, service: &Node, is_published: bool) {
    if !is_published {
        let hint = "publish it under `ports`, or remove `accept`";
        reader.diagnostics.error(accept.place(), "only a published port can accept a PROXY header", hint);
    } else if service.at(TRUSTED).is_none_or(|list| !list.is_invalid() && list.children().next().is_none()) {
        reader.diagnostics.error(
            accept.place(),
            "`accept` needs `trusted_proxies`: whoever sends a PROXY header can claim any address",
            "list the load balancer's addresses in `x-rollwright.trusted_proxies`",
        );
    }
}
