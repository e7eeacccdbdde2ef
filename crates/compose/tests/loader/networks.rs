//! Networks and shared namespaces.

use model::container::Networking;
use model::spec::Completion;
use serde_json::json;

use crate::Folder;

#[test]
fn a_service_with_no_networks_is_on_the_default_one() {
    for written in ["", "network_mode: ''"] {
        assert_eq!(
            json!(Folder::service(written).container("web").attachments()[0].network),
            json!({"name": "shop_default", "key": "default", "external": false, "settings": {"Driver": "bridge"}})
        );
    }
}

#[test]
fn networks_come_by_priority_with_their_create_bodies() {
    let folder = Folder::service(
        "links: [db, 'db:sql'], external_links: ['old:legacy'], \
         networks: {a: {aliases: [www]}, b: , c: {priority: 5, ipv4_address: 10.9.0.2}}",
    )
    .and(
        "services: {db: {image: a}}\nnetworks: {a: {driver: overlay, attachable: true, driver_opts: {encrypted: ''}}, \
         b: {external: true}, c: {name: own, internal: true, ipam: {config: [{subnet: 10.9.0.0/24}]}}}",
    );
    let container = folder.container("web");
    let [c, a, b] = container.attachments() else { panic!("{container:?}") };
    assert_eq!(json!([c.network.name, a.network.name, b.network.name]), json!(["own", "shop_a", "b"]));
    assert_eq!(
        c.network.settings,
        json!({"Driver": "bridge", "Internal": true, "IPAM": {"Config": [{"Subnet": "10.9.0.0/24"}]}})
    );
    assert_eq!(
        json!([c.ipv4_address, a.network.settings, a.aliases, b.links, b.network.external]),
        json!(["10.9.0.2", {"Driver": "bridge"}, ["www"], ["db:sql", "old:legacy"], true])
    );
    assert_eq!(folder.warnings(), [""; 0]);
}

#[test]
fn every_network_mode_is_read() {
    let mode = |mode: &str| Folder::service(&format!("network_mode: '{mode}'")).container("web");
    assert_eq!(
        ["host", "none", "bridge", "container:vpn"].map(|word| mode(word).networking),
        [Networking::Host, Networking::None, Networking::Bridge, Networking::Container("vpn".into())]
    );
    let named = mode("theirs").attachments()[0].network.clone();
    assert_eq!((named.name.as_str(), named.external), ("theirs", true));
    let swarm =
        Folder::service("networks: [outside]").and("networks: {outside: {external: true, name: host}}");
    assert_eq!(swarm.container("web").networking, Networking::Host);
}

#[test]
fn a_shared_namespace_ties_a_service_to_its_owner() {
    let folder = Folder::service("network_mode: 'service:vpn', ipc: 'service:vpn', depends_on: [vpn]")
        .and("services: {vpn: {image: a}}");
    let (web, vpn) = (folder.container("web"), folder.container("vpn"));
    assert_eq!(
        json!([web.joins, folder.web().restarts_with]),
        json!([{"network": "vpn", "ipc": "vpn"}, ["vpn"]])
    );
    assert_eq!(
        (web.networking, web.settings.len(), web.is_joined, vpn.is_joined),
        (Networking::Joined, 0, false, true)
    );
    assert_eq!(vpn.settings["ipc"], json!({"HostConfig": {"IpcMode": "shareable"}}));
}

#[test]
fn ports_are_discarded_on_the_hosts_network_but_still_mark_a_server() {
    let folder = Folder::service(
        "network_mode: host, ports: ['1:1', '80:80'], x-rollwright: {ready: {tcp: true, port: 80}}",
    );
    folder.assert_warned("`ports` is ignored on the host's network");
    assert_eq!(folder.web().launch.tcp_targets().collect::<Vec<_>>(), [80]);
    assert_eq!(Folder::service("network_mode: host, ports: [80]").web().launch.completion, Completion::Never);
    Folder::service("network_mode: none, ports: [80]").assert_warned("no network");
}

#[test]
fn what_the_network_rules_out_is_refused_with_the_reason() {
    let vpn = |settings: &str| format!("services: {{vpn: {{image: a, {settings}}}}}");
    for (written, more, cause) in [
        (
            "network_mode: 'service:vpn', ports: [80]",
            vpn(""),
            "`ports` cannot be used on another container's",
        ),
        ("network_mode: 'service:vpn', scale: 2", vpn(""), "shares a namespace"),
        ("pid: 'service:vpn'", vpn("scale: 2"), "shares a namespace"),
        ("pid: 'service:vpn'", vpn("scale: 0"), "no replica"),
        ("ipc: 'service:vpn'", vpn("ipc: private"), "write `shareable`"),
        (
            "pid: 'service:vpn'",
            vpn("command: a, x-rollwright: {driver: process}"),
            "a process has no namespace",
        ),
        ("networks: {default: {ipv4_address: nope}}", vpn(""), "`ipv4_address` cannot be `nope`"),
        ("networks: {default: {ipv6_address: 'fd00::2'}}, scale: 2", vpn(""), "its fixed address"),
        ("networks: [default, host]", "networks: {host: {external: true}}".into(), "beside others"),
    ] {
        Folder::service(written).and(&more).assert_refused(cause);
    }
}

#[test]
fn a_port_is_not_published_from_internal_networks_alone() {
    let on = |networks| {
        Folder::new(format!(
            "services: {{web: {{image: app, ports: ['5432:5432'], networks: [{networks}]}}}}\n\
             networks: {{back: {{internal: true}}, front: {{}}}}"
        ))
    };
    on("back").assert_warned("only on internal networks");
    assert_eq!((on("back").web().launch.ports.len(), &on("back").web().launch.expose[..]), (0, &[5432][..]));
    assert_eq!(on("back, front").web().launch.ports.len(), 1);
}
