//! A canary's `preview`.

use std::net::{IpAddr, Ipv4Addr};

use model::canary::{Preview, PreviewHeader, PreviewPort};
use model::canary_rules::{header_name_fault, header_value_fault};
use model::port::Listen;

use crate::lower::ports;
use crate::lower::read::Reader;
use crate::tree::Node;

pub fn lower(reader: &mut Reader, service: &Node) -> Preview {
    Preview { header: header(reader), port: port(reader, service) }
}

fn header(reader: &mut Reader) -> Option<PreviewHeader> {
    let node = reader.node.at("preview.header")?;
    let text = node.text()?;
    let (name, value) = text.split_once(':').map_or((text, None), |(name, value)| (name, Some(value.trim())));
    // An empty value is refused: it is what a variable that is not set leaves of a token.
    if let Some(fault) = header_name_fault(name).or_else(|| header_value_fault(value?)) {
        let hint = "write `\"X-Preview: VALUE\"`, or only the name to accept any value";
        return reader.refuse(node, format!("this cannot be the preview's header: {fault}"), hint);
    }
    Some(PreviewHeader { name: name.to_ascii_lowercase(), value: value.map(str::to_owned) })
}

fn port(reader: &mut Reader, service: &Node) -> Option<PreviewPort> {
    let node = reader.node.at("preview.port")?;
    let Some((listen, target)) = parse(node.text()?) else {
        let hint = "write `8081`, `\"8081:80\"` or `\"0.0.0.0:8081:80\"`, with ports from 1 to 65535";
        return reader.refuse(node, format!("the preview's port cannot be {}", node.quoted()), hint);
    };
    let targets = ports::tcp_targets(service)?;
    let Some(&first) = targets.first() else {
        return reader.refuse(
            node,
            "the preview has no port to lead to",
            "add a TCP port to `ports` or `expose`",
        );
    };
    let target = target.unwrap_or(first);
    if !targets.contains(&target) {
        let message = format!("{} does not end in a TCP target of `ports` or `expose`", node.quoted());
        return reader.refuse(
            node,
            message,
            "name the service's own port, which is the last number in `8080:80`",
        );
    }
    Some(PreviewPort { listen, target })
}

/// `[IP:]PORT[:TARGET]`. A revision on trial is not open to other machines unless the file says so.
fn parse(text: &str) -> Option<(Listen, Option<u16>)> {
    let address = match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:"),
        None => text.split_once(':').filter(|(first, _)| first.contains('.')),
    };
    let (ip, ports): (IpAddr, _) = match address {
        Some((ip, ports)) => (ip.parse().ok()?, ports),
        None => (Ipv4Addr::LOCALHOST.into(), text),
    };
    let number = |text: &str| text.parse().ok().filter(|port| *port > 0);
    let (port, target) = match ports.split_once(':') {
        Some((port, target)) => (port, Some(number(target)?)),
        None => (ports, None),
    };
    Some((Listen { ip: Some(ip), port: number(port)? }, target))
}
