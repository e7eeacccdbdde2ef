//! `trusted_proxies` and `proxy_protocol`.

use model::clients::ProxyProtocol;

use crate::Folder;

fn web(own: &str) -> Folder {
    let ports = "ports: ['8443:443', {target: 25, published: 2525, mode: host}], expose: [81]";
    Folder::service(&format!("{ports}, x-rollwright: {{{own}}}"))
}

#[test]
fn each_port_has_its_own_settings_and_a_later_file_replaces_them() {
    let own = "trusted_proxies: [private, 203.0.113.0/24], proxy_protocol: [{port: 443, accept: true}, {port: 81, send: v1}]";
    let later = "services: {web: {x-rollwright: {proxy_protocol: [{port: 81, send: v2}]}}}";
    let clients = web(own).and(later).web().launch.clients.clone();
    assert_eq!(clients.send, [(81, ProxyProtocol::V2)].into());
    assert!(clients.trust(443).expects_header && !clients.trust(81).expects_header);
    let covered = ["10.0.0.1", "203.0.113.9", "198.51.100.1"]
        .map(|ip| clients.trust(443).covers(ip.parse().expect("an address")));
    assert_eq!(covered, [true, true, false]);
    assert_eq!(web("trusted_proxies: []").web().launch.clients.trusted_proxies, Some(Vec::new()));
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (own, cause) in [
        ("trusted_proxies: [lb.example]", "not an IP address"),
        ("proxy_protocol: [{port: 8443, send: v2}]", "not a TCP target"),
        ("proxy_protocol: [{port: 443, send: v3}]", "`send` cannot be `v3`"),
        ("proxy_protocol: [{port: 443}]", "neither sends nor accepts"),
        ("proxy_protocol: [{send: v2}]", "port"),
        ("proxy_protocol: [{port: 25, send: v2}]", "`mode: host`"),
        ("proxy_protocol: [{port: 443, accept: true}]", "needs `trusted_proxies`"),
        ("trusted_proxies: [private], proxy_protocol: [{port: 81, accept: true}]", "only a published port"),
    ] {
        web(own).assert_refused(cause);
    }
}

#[test]
fn a_list_of_proxies_is_warned_of_where_a_request_can_pass_as_tcp() {
    web("trusted_proxies: []").assert_warned("forging `X-Forwarded-For`");
    let strict = "ports: [{target: 80, app_protocol: http}], x-rollwright: {trusted_proxies: []}";
    for folder in
        [Folder::service(strict), web("trusted_proxies: [], proxy_protocol: [{port: 443, send: v2}]")]
    {
        assert_eq!(folder.warnings(), [""; 0]);
    }
}
