//! A project that is read on one machine, to run on another.

use std::path::Path;
use std::sync::Arc;

use model::Digest;
use model::container::Source;
use model::spec::Driver;
use rollwright_compose::{Entry, Server, ServerFiles};

use crate::Folder;

/// It has every folder but those named `absent`.
struct Folders;

impl ServerFiles for Folders {
    fn entry(&self, path: &Path) -> Entry {
        if path.ends_with("absent") { Entry::Missing } else { Entry::Folder }
    }

    fn digest(&self, _: &Path) -> Option<Digest> {
        None
    }

    fn text(&self, path: &Path) -> Option<String> {
        (path == Path::new("/srv/swarm/traefik.yml")).then(|| "providers: {swarm: {}}".to_owned())
    }
}

fn sent(mut folder: Folder, project_folder: Option<&str>) -> Folder {
    folder.options.server = Some(Server {
        project_folder: project_folder.map(Into::into),
        home: "/home/deploy".into(),
        hostname: "prod".into(),
        architecture: "aarch64".into(),
        files: Arc::new(Folders),
    });
    folder
}

#[test]
fn bind_mounts_are_the_server_s_paths() {
    let folder =
        Folder::service("volumes: ['./data:/a', '../shared:/b', '~/x:/c', '/etc/ssl:/d', '${PWD}/conf:/e']");
    let here = folder.path.display().to_string();
    let folder = sent(folder.variable("PWD", &here).variable("HOME", "/home/me"), Some("/srv/shop"));
    let paths = folder.container("web").mounts.into_iter().filter_map(|mount| match mount.source {
        Source::Bind { path, .. } => Some(path.display().to_string()),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(paths),
        ["/srv/shop/data", "/srv/shared", "/home/deploy/x", "/etc/ssl", "/srv/shop/conf"]
    );
    sent(Folder::service("volumes: ['/srv/absent:/a']"), None).assert_warned("the server has no");
}

#[test]
fn a_relative_path_that_is_in_use_needs_the_server_s_folder() {
    let relative = || Folder::service("volumes: ['./data:/data']");
    sent(relative(), None).assert_refused("--server-directory");
    assert!(
        sent(relative().and("services: {web: {volumes: ['/srv/data:/data']}}"), None).warnings().is_empty()
    );
    let device = "volumes: {data: {driver: local, driver_opts: {o: bind, type: none, device: ./data}}}";
    sent(Folder::service("volumes: ['data:/data']").and(device), None).assert_refused("--server-directory");

    sent(Folder::process("", ""), None).assert_refused("x-rollwright.bundle");
    sent(Folder::process("", ""), Some("/srv/absent")).assert_refused("the server has no folder");
    let launch = sent(Folder::process("working_dir: api", ""), Some("/srv/shop")).web().launch;
    assert!(
        matches!(&launch.driver, Driver::Process(process) if process.working_dir == Path::new("/srv/shop/api"))
    );
}

#[test]
fn a_bound_traefik_configuration_is_the_server_s() {
    let traefik = |volume: &str| Folder::service(&format!("volumes: ['{volume}:/etc/traefik']"));
    sent(traefik("."), Some("/srv/swarm")).assert_refused("line 1 of this configuration");
    let here = Folder::service("init: true").file("traefik.yml", "providers: {swarm: {}}");
    assert_eq!(sent(traefik(&here.path.display().to_string()), None).warnings(), [""; 0]);
}

#[test]
fn placement_is_held_against_the_server() {
    let constraints =
        "deploy: {placement: {constraints: [node.hostname == prod, node.platform.arch == arm64]}}";
    assert!(sent(Folder::service(constraints), None).warnings().is_empty());
}
