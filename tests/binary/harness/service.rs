//! Services that run the test app, and the project that holds them.

use serde_json::{Map, Value, json};

use super::{Outcome, Sandbox};

/// Its bundle is the folder of its name, which holds the app's settings. So the version that an instance
/// answers with shows which code it runs.
#[derive(Clone)]
pub struct Service {
    name: String,
    definition: Value,
    settings: Vec<String>,
}

impl Service {
    /// With no port.
    pub fn worker(name: &str, version: &str) -> Self {
        let definition = json!({
            "command": ["${APP}", "${CONTROL}"],
            "deploy": {"update_config": {"monitor": "100ms"}, "rollback_config": {"monitor": "100ms"}},
            "x-rollwright": {"driver": "process", "bundle": format!("./{name}")},
        });
        Self { name: name.into(), definition, settings: Vec::new() }.app("VERSION", version)
    }

    /// With a port that is not published.
    pub fn server(name: &str, version: &str) -> Self {
        Self::worker(name, version).set("expose", json!(["8080"]))
    }

    /// `web`, published on the sandbox's port.
    pub fn web(version: &str) -> Self {
        Self::worker("web", version).published(8080)
    }

    /// A container, which sees the control folder. It gets the app's settings as variables.
    pub fn container(name: &str, image: &str) -> Self {
        let definition = json!({
            "image": image,
            "volumes": ["${CONTROL}:/control:ro"],
            "deploy": {"update_config": {"monitor": "100ms"}, "rollback_config": {"monitor": "100ms"}},
        });
        Self { name: name.into(), definition, settings: Vec::new() }
    }

    /// Publishes that port of it on the sandbox's port.
    pub fn published(self, target: u16) -> Self {
        self.set("ports", [format!("127.0.0.1:${{WEB_PORT}}:{target}")])
    }

    /// Adds to `volumes`.
    pub fn mount(mut self, volume: &str) -> Self {
        self.definition["volumes"].as_array_mut().unwrap().push(volume.into());
        self
    }

    /// Sets a key of the file, such as `deploy.replicas`.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.definition, |parent, key| &mut parent[key]) = value.into();
        self
    }

    pub fn replicas(self, count: u32) -> Self {
        self.set("deploy.replicas", count)
    }

    /// Sets a key of `update_config`.
    pub fn update(self, key: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("deploy.update_config.{key}"), value)
    }

    /// Sets a key of `x-rollwright`.
    pub fn ours(self, key: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("x-rollwright.{key}"), value)
    }

    /// For both directions.
    pub fn order(self, order: &str) -> Self {
        self.update("order", order).set("deploy.rollback_config.order", order)
    }

    /// Keeps an instance that crashed from being restarted, so that starts can be counted.
    pub fn slow_to_restart(self) -> Self {
        self.set("deploy.restart_policy", json!({"condition": "on-failure", "delay": super::FOR_EVER}))
    }

    /// Gives the app a setting. tests/app/main.rs lists them.
    pub fn app(mut self, name: &str, value: impl ToString) -> Self {
        if self.definition.get("image").is_some() {
            return self.set(&format!("environment.APP_{name}"), value.to_string());
        }
        self.settings.push(format!("{name}={}\n", value.to_string()));
        self
    }
}

impl Sandbox {
    /// Overwrites the Compose file and the bundles.
    pub fn define(&self, services: impl IntoIterator<Item = Service>) {
        let mut definitions = Map::new();
        for Service { name, definition, settings } in services {
            self.write(&format!("{name}/settings"), &settings.concat());
            definitions.insert(name, definition);
        }
        self.write("compose.yaml", &format!("{:#}\n", json!({"services": definitions})));
    }

    #[track_caller]
    pub fn up(&self, services: impl IntoIterator<Item = Service>) -> Outcome {
        self.define(services);
        self.run("up")
    }

    /// A sandbox in which these services run.
    #[track_caller]
    pub fn running(services: impl IntoIterator<Item = Service>) -> Self {
        let sandbox = Self::new();
        sandbox.up(services).exits(0);
        sandbox
    }
}
