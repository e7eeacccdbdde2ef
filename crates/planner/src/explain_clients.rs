//! Which services would stop seeing their clients' addresses behind the proxy.

use model::ServiceName;
use model::port::{AppProtocol, Port};
use model::spec::Launch;

/// Ports of protocols that cannot carry `X-Forwarded-For` to us, and whose servers grant, ban or log by
/// address: FTP, SSH, mail, DNS, LDAP, TLS, MQTT, MySQL and PostgreSQL.
const OPAQUE: [u16; 19] =
    [21, 22, 25, 53, 110, 143, 389, 443, 465, 587, 636, 853, 993, 995, 1883, 3306, 5432, 8443, 8883];

/// One line for the whole stack, given each service's launch before and after. A port is named only
/// when the proxy first takes it, so the line does not come back with every update.
pub(crate) fn hidden_clients<'a>(
    services: impl Iterator<Item = (&'a ServiceName, Option<&'a Launch>, &'a Launch)>,
) -> Option<String> {
    let mut places = Vec::new();
    for (name, before, launch) in services {
        let known: Vec<u16> = before.into_iter().flat_map(hiding).collect();
        let mut new: Vec<u16> = hiding(launch).filter(|target| !known.contains(target)).collect();
        new.sort_unstable();
        new.dedup();
        if !new.is_empty() {
            let numbers: Vec<String> = new.iter().map(u16::to_string).collect();
            let noun = if new.len() == 1 { "port" } else { "ports" };
            places.push(format!("{name} ({noun} {})", numbers.join(", ")));
        }
    }
    (!places.is_empty()).then(|| {
        format!(
            "{} will see every TCP or TLS client as this machine; if rules, bans or logs need the real \
             address, set `x-rollwright.proxy_protocol`, or give the port `mode: host`",
            places.join(", ")
        )
    })
}

/// The targets on which other machines' addresses are lost.
fn hiding(launch: &Launch) -> impl Iterator<Item = u16> {
    let is_opaque = |port: &Port| match port.app_protocol {
        Some(protocol) => protocol == AppProtocol::Tcp,
        None => [Some(port.target), port.host_port()].iter().flatten().any(|number| OPAQUE.contains(number)),
    };
    let is_outward = |port: &Port| port.is_proxied() && !port.host_ip.is_some_and(|ip| ip.is_loopback());
    let targets = launch.ports.iter().filter(move |port| is_outward(port) && is_opaque(port));
    targets.map(|port| port.target).filter(|target| !launch.clients.send.contains_key(target))
}

#[cfg(test)]
mod tests {
    use model::clients::ProxyProtocol;
    use model::port::{PortRange, Transport};
    use model::spec::{Driver, ProcessSpec};

    use super::*;

    fn port(target: u16) -> Port {
        let published = Some(PortRange { first: target, last: target });
        let transport = Transport::Tcp;
        Port {
            target,
            host_ip: None,
            published,
            chosen: None,
            transport,
            host_mode: false,
            app_protocol: None,
        }
    }

    #[test]
    fn only_a_port_that_newly_hides_other_machines_is_named() {
        let process =
            ProcessSpec { command: Vec::new(), bundle: None, working_dir: "/".into(), files: Vec::new() };
        let before = Launch { ports: vec![port(993)], ..Launch::new(Driver::Process(process)) };
        let mut after = before.clone();
        after.clients.send.insert(465, ProxyProtocol::V2);
        after.ports.extend([
            port(25),
            Port { app_protocol: Some(AppProtocol::Tcp), ..port(7000) },
            port(80),
            port(465),
            Port { app_protocol: Some(AppProtocol::Http), ..port(443) },
            Port { host_ip: Some([127, 0, 0, 1].into()), ..port(5432) },
            Port { host_mode: true, ..port(587) },
        ]);
        let name = "mail".parse().unwrap();
        let warning = hidden_clients([(&name, Some(&before), &after)].into_iter()).unwrap();
        assert!(warning.starts_with("mail (ports 25, 7000) will see"), "{warning}");
        assert_eq!(hidden_clients([(&name, Some(&after), &after)].into_iter()), None);
    }
}
