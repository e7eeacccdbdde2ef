//! `[[ADDRESS:]PUBLISHED:]TARGET[/PROTOCOL]`, where either port may be a range.

use std::net::IpAddr;

use model::port::PortRange;

use super::{Malformed, report};
use crate::Context;
use crate::budget::VALUES_PER_MAPPING;
use crate::tree::{Node, Value};

const SYNTAX: &str = "write `\"8080:80\"`, `\"127.0.0.1:8080:80\"` or `\"8080-8081:80-81/udp\"`";

pub(super) fn expand(items: &[Node], context: &mut Context) -> Value {
    let mut all = Vec::new();
    for item in items {
        match item.scalar_text().map(|text| long_form(&text, item, context)) {
            None => all.push(item.clone()),
            Some(Ok(ports)) => all.extend(ports),
            Some(Err(malformed)) => all.push(Node::new(report(item, malformed, context), &item.span)),
        }
    }
    Value::List(all)
}

fn long_form(text: &str, item: &Node, context: &mut Context) -> Result<Vec<Node>, Malformed> {
    let mut parts = text.rsplitn(3, ':');
    let (targets, protocol) = split_protocol(parts.next().unwrap_or_default())?;
    let range = |text| parse_range(text).ok_or(("a port is a number up to 65535, or a rising range", SYNTAX));
    let targets = range(targets)?;
    let published = parts.next().filter(|text| !text.is_empty()).map(range).transpose()?;
    let address = parts.next().filter(|text| !text.is_empty());
    let address =
        address.map(|text| text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text));
    if address.is_some_and(|address| address.parse::<IpAddr>().is_err()) {
        return Err(("the address must be an IP address", SYNTAX));
    }
    let further = targets.last - targets.first;
    if further > 0 && published.is_some_and(|range| range.last - range.first != further) {
        return Err(("the two ranges differ in length", SYNTAX));
    }
    if context.charge((usize::from(further) + 1) * (VALUES_PER_MAPPING + 4), 0, &item.span).is_err() {
        return Ok(Vec::new());
    }
    let port = |index: u16| {
        let target = Value::Int((targets.first + index).into());
        let mut port = Node::mapping([("target", target), ("protocol", protocol.into())], &item.span);
        match published {
            Some(PortRange { first, last }) if further == 0 && first != last => {
                port.set("published", format!("{first}-{last}"));
            }
            Some(range) => port.set("published", (range.first + index).to_string()),
            None => {}
        }
        if let Some(address) = address {
            port.set("host_ip", address);
        }
        port
    };
    // Compose lists the targets of a range in the order of their text.
    let mut indexes: Vec<_> = (0..=further).collect();
    indexes.sort_by_cached_key(|index| (targets.first + index).to_string());
    Ok(indexes.into_iter().map(port).collect())
}

/// Takes `/udp` and the like off the end. The protocol defaults to `tcp`.
pub fn split_protocol(text: &str) -> Result<(&str, &'static str), Malformed> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, ""));
    match protocol.to_ascii_lowercase().as_str() {
        "" | "tcp" => Ok((ports, "tcp")),
        "udp" => Ok((ports, "udp")),
        "sctp" => Ok((ports, "sctp")),
        _ => Err(("the protocol must be tcp, udp or sctp", SYNTAX)),
    }
}

/// `80` or `80-90`.
pub fn parse_range(text: &str) -> Option<PortRange> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.parse().ok()?, last.parse().ok()?);
    (first <= last).then_some(PortRange { first, last })
}
