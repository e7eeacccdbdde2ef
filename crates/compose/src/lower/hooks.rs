//! Hooks and actions: Compose's three lists of steps, and those under `x-rollwright`.

use model::Millis;
use model::canary_rules::SHORTEST_INTERVAL;
use model::container::Image;
use model::hook::{Hook, Hooks, Lock, PreStart, UpdateStatus};
use model::names::InvalidName;

use super::read::Reader;
use super::{is_process, service};
use crate::tree::Node;

const MOST_STEPS: usize = 32;
const MOST_ACTIONS: usize = 64;

const TIMEOUT: Millis = Millis::seconds(300);
/// For work such as a migration or a backup.
const LONG_TIMEOUT: Millis = Millis::seconds(3_600);
const STATUS_TIMEOUT: Millis = Millis::seconds(30);
const STATUS_INTERVAL: Millis = Millis::seconds(300);

/// The keys that a hook may set for itself, and `x-rollwright.hooks` for them all.
#[derive(Clone, Copy, Default)]
struct Settings {
    timeout: Option<Millis>,
    lock: Option<Lock>,
}

impl Settings {
    fn read(reader: &mut Reader, node: Option<&Node>) -> Self {
        let Some(node) = node else { return Self::default() };
        let reader = &mut Reader { node, diagnostics: reader.diagnostics };
        Self {
            timeout: reader.time_limit("timeout"),
            lock: reader.choice("lock", &[("slot", Lock::Slot), ("node", Lock::Node)]),
        }
    }

    fn shared(reader: &mut Reader) -> Self {
        Self::read(reader, reader.node.at("x-rollwright.hooks"))
    }
}

/// Every hook, action and check of a service, as it was written.
pub fn written(service: &Node) -> impl Iterator<Item = &Node> {
    ["pre_start.*", "post_start.*", "pre_stop.*", "x-rollwright.hooks.*", "x-rollwright.actions.*"]
        .into_iter()
        .chain(["x-rollwright.canary.checks.*"])
        .flat_map(|path| service.select(path))
}

/// Those under `x-rollwright`.
pub fn own(reader: &mut Reader) -> Hooks {
    let (service, shared) = (reader.node, Settings::shared(reader));
    let named = |key: &str| service.at("x-rollwright.hooks")?.get(key);
    let lower = |reader: &mut Reader, node: &Node, timeout| {
        require_command(reader, node, "hook");
        hook(reader, node, Some(node), shared, timeout)
    };
    let mut hooks = Hooks {
        install: named("install").map(|node| lower(reader, node, TIMEOUT)),
        upgrade: named("upgrade").map(|node| lower(reader, node, TIMEOUT)),
        config_changed: named("config_changed").map(|node| lower(reader, node, TIMEOUT)),
        remove: named("remove").map(|node| lower(reader, node, TIMEOUT)),
        update_status: named("update_status").map(|node| UpdateStatus {
            hook: lower(reader, node, STATUS_TIMEOUT),
            interval: interval(&mut Reader { node, diagnostics: reader.diagnostics }, STATUS_INTERVAL),
        }),
        ..Hooks::default()
    };
    for (count, (name, node)) in service.entries_at("x-rollwright.actions").enumerate() {
        if count == MOST_ACTIONS {
            let message = format!("a service can have at most {MOST_ACTIONS} actions");
            reader.diagnostics.error(node.key_span(), message, "let one action take arguments");
            break;
        }
        let action = lower(reader, node, LONG_TIMEOUT);
        match name.parse() {
            Ok(name) => drop(hooks.actions.insert(name, action)),
            Err(InvalidName { rule, .. }) => {
                reader.diagnostics.error(node.key_span(), "this is not a valid action name", rule);
            }
        }
    }
    hooks
}

/// Adds Compose's three. `image` gives that of a `pre_start` step, by its index.
pub fn add_steps(reader: &mut Reader, hooks: &mut Hooks, image: impl Fn(usize) -> Option<Image>) {
    let (service, shared) = (reader.node, Settings::shared(reader));
    for (index, node) in steps(reader, "pre_start").iter().enumerate() {
        // A container of its own can run its image's command.
        let has_words = !node.items_at("command").is_empty();
        if is_process(service) || has_words {
            require_command(reader, node, "hook");
        }
        hooks.pre_start.push(PreStart {
            hook: hook(reader, node, node.get("x-rollwright"), shared, LONG_TIMEOUT),
            image: image(index),
            per_replica: node.bool_at("per_replica") == Some(true),
        });
    }
    for (key, list) in [("post_start", &mut hooks.post_start), ("pre_stop", &mut hooks.pre_stop)] {
        for node in steps(reader, key) {
            // The schema has reported one with no such key.
            if node.get("command").is_some() {
                require_command(reader, node, "hook");
            }
            list.push(hook(reader, node, node.get("x-rollwright"), shared, TIMEOUT));
        }
    }
    warn_of_idle_hooks(reader);
}

/// A canary's check, which the reader is at. The settings that hooks share are not for it.
pub fn check(reader: &mut Reader, usual_timeout: Millis) -> Hook {
    let node = reader.node;
    require_command(reader, node, "check");
    hook(reader, node, Some(node), Settings::default(), usual_timeout)
}

fn steps<'a>(reader: &mut Reader<'a>, key: &str) -> &'a [Node] {
    let steps = reader.node.items_at(key);
    let Some(extra) = steps.get(MOST_STEPS) else { return steps };
    let message = format!("`{key}` can have at most {MOST_STEPS} steps");
    reader.diagnostics.error(extra.place(), message, "join some of them in a script");
    &[]
}

fn hook(reader: &mut Reader, node: &Node, settings: Option<&Node>, shared: Settings, usual: Millis) -> Hook {
    let own = Settings::read(reader, settings);
    let reader = &mut Reader { node, diagnostics: reader.diagnostics };
    for (_, variable) in node.entries_at("environment").filter(|(_, variable)| variable.is_null()) {
        let message = "this variable has no value, so the hook does not set it";
        reader.diagnostics.warn(variable.key_span(), message, "to pass yours on, write `NAME: ${NAME}`");
    }
    let mut text = |key: &str| {
        let value = node.get(key)?;
        let text = value.text().filter(|text| !text.is_empty())?;
        reader.fits_exec(value, text, &format!("`{key}`"));
        Some(text.to_owned())
    };
    Hook {
        working_dir: text("working_dir"),
        user: text("user"),
        command: reader.words(node.items_at("command")),
        environment: service::environment(reader),
        privileged: node.bool_at("privileged") == Some(true),
        timeout: own.timeout.or(shared.timeout).unwrap_or(usual),
        lock: own.lock.or(shared.lock).unwrap_or_default(),
    }
}

fn require_command(reader: &mut Reader, hook: &Node, kind: &str) {
    let command = hook.get("command");
    let is_reported = hook.is_invalid() || command.is_some_and(Node::is_invalid);
    if !is_reported && hook.items_at("command").first().is_none_or(|program| program.text() == Some("")) {
        let hint = "give it one, such as `command: [\"./migrate\"]`";
        reader.diagnostics.error(
            command.unwrap_or(hook).place(),
            format!("this {kind} has no command"),
            hint,
        );
    }
}

pub fn interval(reader: &mut Reader, usual: Millis) -> Millis {
    let interval = reader.duration("interval").unwrap_or(usual);
    if let Some(node) = reader.node.get("interval").filter(|_| interval < SHORTEST_INTERVAL) {
        let message = format!("`interval` cannot be {}", node.quoted());
        reader.diagnostics.error(node.place(), message, format!("use {SHORTEST_INTERVAL} or more"));
    }
    interval
}

fn warn_of_idle_hooks(reader: &mut Reader) {
    let service = reader.node;
    let has_files = ["configs", "secrets"].iter().any(|kind| !service.items_at(kind).is_empty());
    if let Some(hook) = service.at("x-rollwright.hooks.config_changed").filter(|_| !has_files) {
        let message = "this hook never runs, as the service has no config or secret that could change";
        reader.diagnostics.warn(hook.key_span(), message, "list its files under `configs` or `secrets`");
    }
    let has_code = !is_process(service) || service.at("x-rollwright.bundle").is_some();
    if let Some(hook) = service.at("x-rollwright.hooks.upgrade").filter(|_| !has_code) {
        let message = "this hook never runs, as the process has no bundle that could change";
        reader.diagnostics.warn(hook.key_span(), message, "name its folder in `x-rollwright.bundle`");
    }
}
