//! The PROXY protocol, as nginx reads it.

use serde_json::{Value, json};

use super::harness::Site;
use crate::harness::{Connection, Service};

const NGINX_CONF: &str = r#"error_log stderr;
events {}
http {
    access_log off;
    server {
        listen 80 proxy_protocol;
        return 200 "$proxy_protocol_addr $proxy_protocol_port $http_x_forwarded_for";
    }
}
"#;

#[test]
#[ignore = "needs Docker"]
fn nginx_learns_each_client_s_address_in_either_version() {
    let site = Site::new();
    site.write("nginx.conf", NGINX_CONF);
    let image = site.nginx_image();
    let nginx = |protocol: &str, settings: Value| {
        let port = json!({"target": 80, "published": "${WEB_PORT}", "host_ip": "127.0.0.1", "app_protocol": protocol});
        let service = Service::container("web", &image).mount("./nginx.conf:/etc/nginx/nginx.conf:ro");
        [service.set("ports", [port]).set("x-rollwright", settings).ours("ready", json!({"http": "/"}))]
    };
    let ask = |client: &mut Connection| client.request("GET", "/", "").unwrap().body;
    let claiming = |header: &str| {
        let mut client = Connection::open(site.port()).unwrap();
        client.write(header).unwrap();
        client
    };

    // Were connections shared, one of these would get the other's answer.
    let settings = json!({"proxy_protocol": [{"port": 80, "send": "v2", "accept": true}], "trusted_proxies": ["127.0.0.1"]});
    site.up(nginx("http", settings)).exits(0);
    let mut first = claiming("PROXY TCP4 203.0.113.9 192.0.2.1 1111 443\r\n");
    let mut second = claiming("PROXY TCP6 2001:db8::9 2001:db8::1 2222 443\r\n");
    for _ in 0..3 {
        assert_eq!(ask(&mut first), "203.0.113.9 1111 203.0.113.9");
        assert_eq!(ask(&mut second), "2001:db8::9 2222 2001:db8::9");
    }
    let container = site.container("web.1");
    let network = container.at("NetworkSettings.Networks").as_object().unwrap().values().next().unwrap();
    let by_name = container.shell(&format!("wget -qO- http://{}_web/", site.name()));
    assert_eq!(by_name.split(' ').next(), network["IPAddress"].as_str(), "{by_name}");

    // Only the proxy needs to know whom it trusts.
    let settings = json!({"proxy_protocol": [{"port": 80, "send": "v2", "accept": true}], "trusted_proxies": ["192.0.2.1"]});
    site.up(nginx("http", settings)).exits(0).says("trusted_proxies changed");
    assert_eq!(site.container("web.1").id(), container.id());
    assert!(site.get("/").starts_with("127.0.0.1 "));

    site.up(nginx("tcp", json!({"proxy_protocol": [{"port": 80, "send": "v1"}]}))).exits(0);
    assert_eq!(ask(&mut first), "203.0.113.9 1111 203.0.113.9");
    let direct = site.get("/");
    assert!(matches!(direct.split(' ').collect::<Vec<_>>()[..], ["127.0.0.1", _, ""]), "{direct}");
    site.finish();
}
