//! The loader through its public interface, on real files.

mod canary;
mod clients;
mod containers;
mod editor;
mod errors;
mod files;
mod hooks;
mod images;
mod mounts;
mod networks;
mod placement;
mod process_files;
mod resolve;
mod server;
mod stand_in;
mod syntax;
mod traefik;

use std::fs;
use std::path::PathBuf;

use model::container::ContainerSpec;
use model::spec::{ServiceSpec, StackSpec};
use rollwright_compose::{Diagnostics, Options, Severity, load};
use serde_json::Value;

use self::stand_in::StandIn;

/// A project in a folder named `shop`.
struct Folder {
    _root: tempfile::TempDir,
    path: PathBuf,
    options: Options,
    /// What every image says of itself.
    image: Value,
}

impl Folder {
    fn new(compose: impl AsRef<[u8]>) -> Self {
        let root = tempfile::tempdir().expect("a temporary folder");
        let path = root.path().join("my café/shop");
        let options = Options { working_dir: path.clone(), ..Options::default() };
        Self { _root: root, path, options, image: Value::Null }.file("compose.yaml", compose)
    }

    /// One service, `web`, with these settings in flow style.
    fn service(settings: &str) -> Self {
        Self::new(format!("services:\n  web: {{image: app, {settings}}}\n"))
    }

    /// One process, `web`. The second argument goes under `x-rollwright`.
    fn process(settings: &str, own: &str) -> Self {
        Self::new(format!(
            "services:\n  web: {{command: [app], x-rollwright: {{driver: process, {own}}}, {settings}}}\n"
        ))
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
        fs::write(path, content).expect("a file");
        self
    }

    fn variable(mut self, name: &str, value: &str) -> Self {
        self.options.environment.insert(name.into(), value.into());
        self
    }

    /// Adds to the project through its override file.
    fn and(self, more: &str) -> Self {
        self.file("compose.override.yaml", more)
    }

    fn image(self, image: Value) -> Self {
        Self { image, ..self }
    }

    fn json(&self) -> Value {
        load(&self.options).expect("a valid project").to_json()
    }

    fn web_json(&self) -> Value {
        self.json()["services"]["web"].take()
    }

    fn resolve(&self) -> Result<(StackSpec, Diagnostics), Diagnostics> {
        load(&self.options)?.resolve(&mut StandIn { config: self.image.clone(), ..StandIn::default() })
    }

    /// The stack, and what was asked for on the way.
    fn asked(&self) -> (StackSpec, StandIn) {
        let mut inputs = StandIn::default();
        (load(&self.options).expect("a valid project").resolve(&mut inputs).expect("a valid stack").0, inputs)
    }

    fn container(&self, name: &str) -> ContainerSpec {
        self.spec(name).launch.container().expect("a container").clone()
    }

    fn spec(&self, name: &str) -> ServiceSpec {
        self.resolve().expect("a valid stack").0.services[&name.parse().expect("a name")].clone()
    }

    fn web(&self) -> ServiceSpec {
        self.spec("web")
    }

    fn warnings(&self) -> Vec<String> {
        lines(&self.resolve().expect("a valid stack").1, Severity::Warning)
    }

    fn errors(&self) -> Vec<String> {
        lines(&self.resolve().expect_err("a refusal"), Severity::Error)
    }

    #[track_caller]
    fn assert_warned(&self, cause: &str) {
        let warnings = self.warnings();
        assert!(
            warnings.len() == 1 && warnings[0].contains(cause),
            "expected only {cause:?}, got {warnings:#?}"
        );
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let errors = self.errors();
        assert!(errors.len() == 1 && errors[0].contains(cause), "expected only {cause:?}, got {errors:#?}");
    }
}

/// Each as `file:line:column: message; hint`.
fn lines(diagnostics: &Diagnostics, severity: Severity) -> Vec<String> {
    let of_severity = diagnostics.iter().filter(|one| one.severity == severity);
    of_severity
        .map(|one| {
            let (file, hint) = (one.file.as_deref().unwrap_or(""), one.hint.as_deref().expect("a hint"));
            format!("{file}:{}:{}: {}; {hint}", one.line.unwrap_or(0), one.column.unwrap_or(0), one.message)
        })
        .collect()
}
