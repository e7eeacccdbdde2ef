//! A sandbox with a stack name of its own on the engine, and the removal of all that bears it.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::thread;

use docker::labels;
use model::api::{Action, Plan};
use serde_json::Value;

use super::sockets::Server;
use super::{Container, docker, engine};
use crate::harness::{Connection, Port, Running, Sandbox, Setup, try_waiting, wait_for, wait_until};

pub struct Site {
    // In this order, since a daemon would bring back what is removed.
    sandbox: Sandbox,
    share: Share,
    registry: Port,
    _recorder: Server,
}

/// What is on the engine because of one test. All of it has `name` in its name or in a label.
struct Share {
    name: String,
    /// The daemon's id, once it has been seen. The anchors' image bears only this.
    owner: OnceLock<String>,
}

impl Site {
    pub fn new() -> Self {
        Self::with(Setup::default())
    }

    pub fn with(setup: Setup) -> Self {
        let name = format!("rwtest{:012x}", fastrand::u64(..1 << 48));
        let sandbox = Sandbox::with(Setup { project: name.clone(), ..setup });
        let recorder = Server::recorder(&sandbox.control());
        Self {
            sandbox,
            share: Share { name, owner: OnceLock::new() },
            registry: Port::reserve(),
            _recorder: recorder,
        }
    }

    /// The stack's name. Whatever a test makes on the engine must have this in its own.
    pub fn name(&self) -> &str {
        &self.share.name
    }

    /// The label on its images, which those built on them inherit.
    pub(super) fn mark(&self) -> String {
        self.share.mark()
    }

    pub(super) fn registry_port(&self) -> u16 {
        self.registry.number
    }

    pub fn registry_address(&self) -> String {
        format!("127.0.0.1:{}", self.registry.number)
    }

    /// The full name for one such as `app:v1`.
    pub fn image_name(&self, short: &str) -> String {
        format!("{}/{}/{short}", self.registry_address(), self.name())
    }

    #[track_caller]
    pub fn image_id(&self, image: &str) -> String {
        docker(&["image", "inspect", "--format", "{{.Id}}", image])
    }

    /// Sets the keys of the file other than `services`.
    pub fn declare(&self, top: Value) {
        self.write("compose.override.yaml", &format!("{top:#}\n"));
    }

    /// The containers of the stack's instances, running or not, in the order of their slots.
    pub fn containers(&self) -> Vec<Container> {
        let (stack, instance) = (self.share.stack_filter(), format!("label={}", labels::INSTANCE));
        let ids = docker(&["ps", "--all", "--quiet", "--filter", &stack, "--filter", &instance]);
        let mut containers = Container::inspect(&ids.lines().collect::<Vec<_>>());
        containers.sort_by_key(Container::slot_and_version);
        containers
    }

    pub fn running(&self) -> Vec<Container> {
        self.containers().into_iter().filter(Container::is_running).collect()
    }

    /// Waits until exactly these are running, and returns them.
    #[track_caller]
    pub fn runs_only(&self, wanted: &[impl AsRef<str>]) -> Vec<Container> {
        let wanted: Vec<_> = wanted.iter().map(AsRef::as_ref).collect();
        wait_for(&format!("only {wanted:?} run"), || {
            Some(self.running()).filter(|all| all.iter().map(Container::slot_and_version).eq(wanted.clone()))
        })
    }

    /// Waits for the running container of a slot such as `web.1`.
    #[track_caller]
    pub fn container(&self, slot: &str) -> Container {
        wait_for(&format!("one container runs for {slot}"), || {
            let mut found: Vec<_> = self.running().into_iter().filter(|found| found.slot() == slot).collect();
            found.pop().filter(|_| found.is_empty())
        })
    }

    /// Waits until `status` lists exactly the containers that run, all of them ready.
    #[track_caller]
    pub fn wait_for_true_status(&self) {
        self.watch("status agrees with the engine", |status| {
            let listed = status.services.into_iter().flat_map(|service| service.instances);
            let live = listed.filter(|instance| instance.ended_at.is_none());
            let mut listed: Vec<_> = live.map(|live| live.container_id.filter(|_| live.ready)).collect();
            let mut running: Vec<_> = self.running().iter().map(|found| Some(found.id().into())).collect();
            listed.sort();
            running.sort();
            (listed == running).then_some(())
        });
    }

    /// The services that `plan` with these options would replace, each with its reasons.
    #[track_caller]
    pub fn would_replace(&self, options: &str) -> Vec<(String, String)> {
        let plan: Plan = self.run(&format!("plan --format json {options}")).exits(0).json();
        let replaced = plan.services.into_iter().filter(|service| service.action == Action::Replace);
        replaced.map(|service| (service.name.to_string(), service.reasons.join("; "))).collect()
    }

    /// The body of the 502 that the test app on the sandbox's port must answer with.
    #[track_caller]
    pub fn fails_to_get(&self, path: &str) -> String {
        let answer = Connection::open(self.port()).unwrap().request("GET", path, "").unwrap();
        assert_eq!(answer.status, 502, "GET {path}: {answer:?}");
        answer.body
    }

    /// The names of the stack's volumes, and of those that the test made.
    pub fn volumes(&self) -> Vec<String> {
        self.share.list(Kind::Volume)
    }

    /// Runs `down --volumes`, and checks that this leaves nothing of the binary's making on the engine.
    #[track_caller]
    pub fn finish(&self) {
        self.finish_keeping(&[]);
    }

    /// `kept` are the names of what the test made, other than its images.
    #[track_caller]
    pub fn finish_keeping(&self, kept: &[&str]) {
        self.share.look_for_owner();
        self.run("down --volumes").exits(0);
        let mut left =
            [Kind::Container, Kind::Network, Kind::Volume].map(|kind| self.share.list(kind)).concat();
        left.sort();
        assert_eq!(left, kept, "left on the engine after `down --volumes`");
        let is_users = |tag: &String| tag.starts_with(&self.image_name("")) || tag.starts_with(self.name());
        wait_until("the binary's tags are gone", || self.share.list(Kind::Tag).iter().all(is_users));
    }
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Container,
    Network,
    Volume,
    Tag,
    Image,
}

impl Share {
    fn mark(&self) -> String {
        format!("rollwright-test={}", self.name)
    }

    fn stack_filter(&self) -> String {
        format!("label={}={}", labels::STACK, self.name)
    }

    /// It never panics, as it also runs during a panic.
    fn lines(words: &[&str]) -> Vec<String> {
        let outcome = Running::start(&mut engine::command(words)).try_finish();
        outcome.map_or_else(Vec::new, |outcome| outcome.stdout.lines().map(str::to_owned).collect())
    }

    fn look_for_owner(&self) {
        let format = format!("{{{{.Label {:?}}}}}", labels::OWNER);
        for listing in [["ps", "--all"], ["network", "ls"], ["volume", "ls"]] {
            let found = Self::lines(
                &[&listing[..], &["--format", &format, "--filter", &self.stack_filter()]].concat(),
            );
            if let Some(owner) = found.into_iter().next() {
                self.owner.get_or_init(|| owner);
                return;
            }
        }
    }

    fn images(&self, options: &[&str]) -> Vec<String> {
        let anchors = self.owner.get().map(|owner| format!("reference=rollwright-{owner}:anchor"));
        let filters = [format!("label={}", self.mark())].into_iter().chain(anchors);
        let found =
            filters.flat_map(|filter| Self::lines(&[&["images", "--filter", &filter], options].concat()));
        found.filter(|line| !line.starts_with("<none>")).collect()
    }

    fn list(&self, kind: Kind) -> Vec<String> {
        let listing: &[&str] = match kind {
            Kind::Container => &["ps", "--all", "--format", "{{.Names}} {{.Labels}}"],
            Kind::Network => &["network", "ls", "--format", "{{.Name}} {{.Labels}}"],
            Kind::Volume => &["volume", "ls", "--format", "{{.Name}} {{.Labels}}"],
            Kind::Tag => return self.images(&["--format", "{{.Repository}}:{{.Tag}}"]),
            Kind::Image => return self.images(&["--all", "--quiet"]),
        };
        let ours = Self::lines(listing).into_iter().filter(|line| line.contains(&self.name));
        ours.filter_map(|line| Some(line.split(' ').next()?.to_owned())).collect()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if thread::panicking() {
            let format = "{{.Names}}: {{.Status}}, {{.Image}}";
            let listed = Self::lines(&["ps", "--all", "--format", format, "--filter", &self.stack_filter()]);
            eprintln!("--- containers\n{}", listed.join("\n"));
        }
        self.look_for_owner();
        let removals: [(Kind, &[&str]); 4] = [
            (Kind::Container, &["rm", "--force", "--volumes"]),
            (Kind::Network, &["network", "rm"]),
            (Kind::Volume, &["volume", "rm"]),
            (Kind::Image, &["rmi", "--force"]),
        ];
        // The engine may still be carrying out a call of the daemon's, so one pass may not do.
        let emptied = try_waiting(|| {
            let found = removals.map(|(kind, removal)| {
                let names = self.list(kind);
                if !names.is_empty() {
                    Self::lines(&[removal, &names.iter().map(String::as_str).collect::<Vec<_>>()].concat());
                }
                names.len()
            });
            (found == [0; 4]).then_some(())
        });
        assert!(emptied.is_some() || thread::panicking(), "{} could not be cleared away", self.name);
    }
}
