//! A real registry on loopback, which wants a password.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Site, docker};
use crate::harness::{Running, wait_until};

const CREDENTIALS: &str = "tester:open-sesame";
/// The same, as the registry keeps them.
const HTPASSWD: &str = "tester:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G\n";

/// Serves the site's image names until it is dropped.
pub struct Registry<'a> {
    site: &'a Site,
    _server: Running,
}

impl<'a> Registry<'a> {
    pub fn start(site: &'a Site) -> Self {
        let folder = site.root.join("registry");
        let settings = json!({
            "version": 0.1,
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": folder}},
            "auth": {"htpasswd": {"realm": "tests", "path": folder.join("htpasswd")}},
            "http": {"addr": site.registry_address()},
        });
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
        fs::write(folder.join("config.yml"), settings.to_string()).unwrap();
        let server =
            Running::start(site.command_of("docker-registry", &["serve"]).arg(folder.join("config.yml")));
        let address = (Ipv4Addr::LOCALHOST, site.registry_port());
        wait_until("the registry listens", || TcpStream::connect(address).is_ok());
        Self { site, _server: server }
    }

    /// Puts the password where the sandbox's user would have it.
    pub fn log_in(&self) {
        self.write_config(&self.site.home().join(".docker"));
    }

    /// Moves an image into the registry under `name`. Neither name is left pointing at it on the engine.
    pub fn publish(&self, image: &str, name: &str) {
        let config = self.site.root.join("publisher");
        self.write_config(&config);
        let earlier = docker(&["images", "--quiet", "--no-trunc", name]);
        let id = docker(&["images", "--quiet", "--no-trunc", image]);
        docker(&["tag", image, name]);
        docker(&["--config", config.to_str().unwrap(), "push", name]);
        if !earlier.is_empty() {
            docker(&["tag", &earlier, name]);
        }
        docker(&["rmi", "--force", &id]);
    }

    fn write_config(&self, folder: &std::path::Path) {
        let auths = json!({self.site.registry_address(): {"auth": BASE64_STANDARD.encode(CREDENTIALS)}});
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("config.json"), json!({"auths": auths}).to_string()).unwrap();
    }
}
