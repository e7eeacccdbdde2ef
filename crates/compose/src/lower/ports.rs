//! `ports` and `expose`.

use std::collections::BTreeSet;

use model::canary::PreviewPort;
use model::limits::PORTS_PER_STACK;
use model::port::{AppProtocol, Listen, Port, PortRange, Transport};
use model::spec::{Launch, ServiceSpec};

use super::read::Reader;
use super::{canary, is_process};
use crate::Diagnostics;
use crate::short::ports::{parse_range, split_protocol};
use crate::tree::Node;

/// One for each item of `ports`, in the same order. Empty if any is refused.
pub fn published(reader: &mut Reader) -> Vec<Port> {
    let nodes = reader.node.items_at("ports");
    let ports: Vec<_> =
        nodes.iter().map(|node| port(&mut Reader { node, diagnostics: reader.diagnostics })).collect();
    ports.into_iter().collect::<Option<_>>().unwrap_or_default()
}

fn port(reader: &mut Reader) -> Option<Port> {
    let node = reader.node;
    let target = reader.within("target", 1..=u16::MAX.into());
    let host_mode = reader.choice("mode", &[("ingress", false), ("host", true)]);
    let transports = [("tcp", Transport::Tcp), ("udp", Transport::Udp)];
    let is_written =
        |word: &str| node.text_at("protocol").is_some_and(|text| text.eq_ignore_ascii_case(word));
    let transport = transports.iter().find(|(word, _)| is_written(word)).map(|(_, transport)| *transport);
    let transport = transport.or_else(|| reader.choice("protocol", &transports));
    let published = match node.get("published").filter(|published| !published.is_blank()) {
        None => None,
        Some(published) => match parse_range(published.text()?) {
            Some(PortRange { first: 0, last: 0 }) => None,
            Some(range) if range.first > 0 => Some(range),
            _ => {
                let hint = "write a port from 1 to 65535, or a range such as `8000-8010`";
                return reader.refuse(
                    published,
                    format!("`published` cannot be {}", published.quoted()),
                    hint,
                );
            }
        },
    };
    Some(Port {
        target: target?.try_into().ok()?,
        host_ip: node.text_at("host_ip").filter(|text| !text.is_empty()).map(str::parse).transpose().ok()?,
        published,
        chosen: None,
        transport: transport.unwrap_or(Transport::Tcp),
        host_mode: host_mode.unwrap_or(false),
        app_protocol: node.get("app_protocol").and_then(|node| app_protocol(node, reader.diagnostics)),
    })
}

fn app_protocol(node: &Node, diagnostics: &mut Diagnostics) -> Option<AppProtocol> {
    match node.text()?.to_ascii_lowercase().as_str() {
        "" => None,
        "http" | "http1" | "http/1.1" | "ws" | "websocket" => Some(AppProtocol::Http),
        "h2c" | "http2" | "grpc" => Some(AppProtocol::H2c),
        // The proxy cannot see inside TLS, so it passes the bytes on.
        "tcp" | "tls" | "https" | "wss" | "h2" => Some(AppProtocol::Tcp),
        _ => {
            let message = format!("the `app_protocol` {} is unknown, and ignored", node.quoted());
            diagnostics.warn(
                node.place(),
                message,
                "use http, h2c or tcp; without one, the proxy tells from the first bytes",
            );
            None
        }
    }
}

/// The TCP ports of `expose`, each once.
pub fn exposed(reader: &mut Reader) -> Vec<u16> {
    let (mut ports, mut seen) = (Vec::new(), BTreeSet::new());
    for item in reader.node.items_at("expose") {
        let Some(text) = item.text() else { continue };
        let parsed =
            split_protocol(text).ok().and_then(|(range, protocol)| Some((parse_range(range)?, protocol)));
        match parsed.filter(|(range, _)| range.first > 0) {
            Some((range, "tcp")) => {
                ports.extend((range.first..=range.last).filter(|port| seen.insert(*port)))
            }
            // A container's other ports are open to its networks without being declared.
            Some(_) if !is_process(reader.node) => {}
            Some(_) => reader.diagnostics.warn(
                item.place(),
                "only TCP ports count in `expose`, so this is ignored",
                "publish it under `ports`",
            ),
            None => {
                let hint = "write a port from 1 to 65535, or a range such as `8000-8010`; publishing goes under `ports`";
                reader.diagnostics.error(item.place(), format!("cannot expose {}", item.quoted()), hint);
            }
        }
        if ports.len() > PORTS_PER_STACK {
            break;
        }
    }
    ports
}

/// The TCP targets of `ports`, then of `expose`. `None` if some cannot be read, which is reported elsewhere.
pub fn tcp_targets(service: &Node) -> Option<Vec<u16>> {
    let mut diagnostics = Diagnostics::default();
    let mut reader = Reader { node: service, diagnostics: &mut diagnostics };
    let tcp = published(&mut reader).into_iter().filter(|port| port.transport == Transport::Tcp);
    let targets = tcp.map(|port| port.target).chain(exposed(&mut reader)).collect();
    let mut written = ["ports", "ports.*", "ports.*.*", "expose", "expose.*"]
        .into_iter()
        .flat_map(|path| service.select(path));
    (!diagnostics.has_errors() && !written.any(Node::is_invalid)).then_some(targets)
}

/// The host ports that the stack's services have claimed so far.
#[derive(Default)]
pub struct Published<'a> {
    claimed: Vec<Claim<'a>>,
    count: usize,
}

struct Claim<'a> {
    transport: Transport,
    listen: Listen,
    service: &'a str,
    is_preview: bool,
}

impl<'a> Published<'a> {
    pub fn add(&mut self, name: &'a str, service: &Node, spec: &ServiceSpec, diagnostics: &mut Diagnostics) {
        let (launch, before) = (&spec.launch, self.count);
        self.count += launch.ports.len() + launch.expose.len();
        if self.count > PORTS_PER_STACK {
            if before <= PORTS_PER_STACK {
                let at = service.get("ports").or(service.get("expose")).unwrap_or(service).key_span();
                let message =
                    format!("a stack can have at most {PORTS_PER_STACK} ports in `ports` and `expose`");
                diagnostics.error(at, message, "narrow the ranges");
            }
            return;
        }
        for (port, node) in launch.ports.iter().zip(service.items_at("ports")) {
            let Some(listen) = port.host_port().map(|number| Listen { ip: port.host_ip, port: number })
            else {
                continue;
            };
            let claim = Claim { transport: port.transport, listen, service: name, is_preview: false };
            self.claim(claim, node.get("published").unwrap_or(node), diagnostics);
        }
        let preview = spec.canary.as_ref().and_then(|canary| canary.preview.port);
        if let Some((PreviewPort { listen, .. }, node)) = preview.zip(service.at(canary::PREVIEW_PORT)) {
            let claim = Claim { transport: Transport::Tcp, listen, service: name, is_preview: true };
            self.claim(claim, node, diagnostics);
        }
        if launch.container().is_none() {
            refuse_shared_number(service, launch, diagnostics);
        }
    }

    fn claim(&mut self, claim: Claim<'a>, node: &Node, diagnostics: &mut Diagnostics) {
        let clashes =
            |other: &&Claim| other.transport == claim.transport && other.listen.overlaps(claim.listen);
        if let Some(Claim { service, is_preview, .. }) = self.claimed.iter().find(clashes) {
            let how = if *is_preview { "the preview port of" } else { "published by" };
            let message = format!("the host port {} is already {how} the service `{service}`", node.quoted());
            diagnostics.error(node.place(), message, "give each its own host port or address");
        }
        self.claimed.push(claim);
    }
}

/// A process has one number for each target. UDP makes that the host port, where the proxy listens for TCP.
fn refuse_shared_number(service: &Node, launch: &Launch, diagnostics: &mut Diagnostics) {
    for (port, node) in launch.ports.iter().zip(service.items_at("ports")) {
        let is_twin = |udp: &Port| {
            udp.transport == Transport::Udp
                && udp.target == port.target
                && udp.host_port() == port.host_port()
        };
        if port.listen().is_some() && launch.ports.iter().any(is_twin) {
            let message = "a process cannot publish one target as both TCP and UDP on the same host port";
            let hint = "the proxy would hold the TCP port that the process needs; give this one `mode: host`";
            diagnostics.error(node.place(), message, hint);
        }
    }
}
