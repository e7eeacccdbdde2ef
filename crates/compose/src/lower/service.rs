//! What a service has whatever its driver.

use std::collections::BTreeMap;

use model::limits::REPLICAS_PER_SERVICE;
use model::placement::Placement;
use model::policy::{Order, RestartCondition};
use model::spec::{Completion, Condition, Driver, Healthcheck, Launch, ServiceSpec};
use model::{Millis, ServiceName};

use super::container::namespaces;
use super::own::Own;
use super::read::Reader;
use super::{clients, healthcheck, placement, policy, ports, signal};
use crate::tree::Node;
use crate::{ImageFacts, Project};

#[derive(Clone, Copy, Default)]
struct Mode {
    global: bool,
    job: bool,
}

/// `awaited` says that another service waits for this one to complete.
pub fn lower(
    reader: &mut Reader,
    driver: Driver,
    own: Own,
    image: Option<&ImageFacts>,
    project: &Project,
    services: &Node,
    awaited: bool,
) -> ServiceSpec {
    let mode = mode(reader, &own);
    let defaults = Launch::new(driver);
    let mut launch = Launch {
        environment: environment(reader),
        ports: ports::published(reader),
        expose: ports::exposed(reader),
        ready: own.ready,
        healthcheck: healthcheck::lower(reader, image),
        restart: policy::restart(reader),
        stop_signal: signal::stop_signal(reader, image).unwrap_or(defaults.stop_signal),
        stop_grace: reader.duration("stop_grace_period").unwrap_or(defaults.stop_grace),
        data: own.data,
        hooks: own.hooks,
        ..defaults
    };
    launch.clients = clients::read(reader, &launch.ports);
    launch.completion = completion(&launch, reader.node, mode.job || awaited);
    if launch.completion == Completion::Required && launch.restart.condition == RestartCondition::Any {
        launch.restart.condition = RestartCondition::OnFailure;
    }
    namespaces::discard_ports(reader, &mut launch);
    let healthy_within = launch.healthcheck.as_ref().map_or(Millis::ZERO, longest_wait);
    let defaults = ServiceSpec::new(launch);
    let replicas = replicas(reader, mode);
    let mut service = ServiceSpec {
        replicas,
        placement: Placement { is_global: mode.global, ..placement::lower(reader, project, replicas) },
        depends_on: depends_on(reader.node, services),
        update: policy::update(reader),
        rollback: policy::rollback(reader),
        ready_deadline: own.ready_deadline.unwrap_or(defaults.ready_deadline.max(healthy_within)),
        deadline: own.deadline,
        drain: own.drain,
        max_attempts: own.max_attempts,
        max_failed_slots: own.max_failed_slots,
        keep_on_rollback: own.keep_on_rollback,
        canary: own.canary,
        ..defaults
    };
    couple(reader.node, &mut service);
    refuse_side_by_side(reader, &mut service, project.is_for_cluster);
    service
}

fn mode(reader: &mut Reader, own: &Own) -> Mode {
    let modes = [
        ("replicated", Mode { global: false, job: false }),
        ("global", Mode { global: true, job: false }),
        ("replicated-job", Mode { global: false, job: true }),
        ("global-job", Mode { global: true, job: true }),
    ];
    let mode = reader.choice("deploy.mode", &modes).unwrap_or_default();
    if let Some(job) = reader.node.at("x-rollwright.job").filter(|_| mode.job && own.job == Some(false)) {
        reader.diagnostics.error(job.place(), "`job: false` contradicts `deploy.mode`", "remove one of them");
    }
    Mode { job: mode.job || own.job == Some(true), ..mode }
}

fn replicas_path(service: &Node) -> &'static str {
    if service.get("scale").is_some() { "scale" } else { "deploy.replicas" }
}

fn replicas(reader: &mut Reader, mode: Mode) -> u32 {
    let path = replicas_path(reader.node);
    let written = reader.within(path, 0..=REPLICAS_PER_SERVICE).unwrap_or(1);
    if let Some(node) = reader.node.at(path).filter(|_| mode.global && written != 1) {
        let message = "a global service has one instance on each machine, so this count is ignored";
        reader.diagnostics.warn(node.place(), message, "remove the count, or `mode`");
    }
    if mode.global { 1 } else { written }
}

/// Of a service, or of a hook.
pub fn environment(reader: &mut Reader) -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    // A variable that has no value here and none outside stays unset.
    for (name, node, value) in
        reader.node.entries_at("environment").filter_map(|(name, node)| Some((name, node, node.text()?)))
    {
        if name.is_empty() || name.contains('=') {
            reader.diagnostics.error(
                node.key_span(),
                "a variable's name cannot be empty or hold `=`",
                "write `NAME: value`",
            );
        }
        reader.fits_exec(node, &format!("{name}={value}"), "this variable");
        environment.insert(name.to_owned(), value.to_owned());
    }
    environment
}

fn completion(launch: &Launch, service: &Node, is_job: bool) -> Completion {
    let is_server = !launch.ports.is_empty()
        || !launch.expose.is_empty()
        || launch.ready.is_some()
        // A migration often shares a server's image, and with it the image's healthcheck.
        || (launch.healthcheck.is_some() && service.get("healthcheck").is_some());
    if is_job {
        Completion::Required
    } else if is_server || launch.restart.condition == RestartCondition::Any {
        Completion::Never
    } else {
        Completion::Allowed
    }
}

/// How long the healthcheck's own settings let an instance take to become healthy.
fn longest_wait(check: &Healthcheck) -> Millis {
    let tries = (check.interval.0 + check.timeout.0).saturating_mul(u64::from(check.retries) + 1);
    Millis(check.start_period.0.saturating_add(tries))
}

/// Leaves out optional dependencies that are in no active profile.
fn depends_on(service: &Node, services: &Node) -> BTreeMap<ServiceName, Condition> {
    let active = service.entries_at("depends_on").filter(|(name, _)| services.get(name).is_some());
    let conditions = active.filter_map(|(name, dependency)| {
        let condition = match dependency.text_at("condition")? {
            "service_healthy" => Condition::ServiceHealthy,
            "service_completed_successfully" => Condition::ServiceCompletedSuccessfully,
            _ => Condition::ServiceStarted,
        };
        Some((name.parse().ok()?, condition))
    });
    conditions.collect()
}

/// Fills in `optional` and `restarts_with`.
fn couple(node: &Node, service: &mut ServiceSpec) {
    let joins = service.launch.container().map(|container| &container.joins);
    for name in service.depends_on.keys() {
        let Some(dependency) = node.get("depends_on").and_then(|all| all.get(name.as_str())) else {
            continue;
        };
        let is_joined = joins.is_some_and(|joins| joins.values().any(|owner| owner == name));
        // The `restart` that a link implies has no key. A link needs none, as a service keeps its address.
        let restart = dependency.get("restart").filter(|restart| restart.key.is_some());
        if is_joined || restart.and_then(Node::bool) == Some(true) {
            service.restarts_with.insert(name.clone());
        }
        if !is_joined && dependency.bool_at("required") == Some(false) {
            service.optional.insert(name.clone());
        }
    }
}

/// Why two instances cannot run at once, and how to have several replicas.
fn exclusive_because(node: &Node, launch: &Launch) -> Option<(String, &'static str)> {
    let of_container = launch.container().and_then(|container| {
        let has_mac = container.settings.contains_key("mac_address");
        container
            .exclusive_because()
            .or(has_mac.then_some("only one container at a time can have its mac_address"))
    });
    if let Some(reason) = of_container {
        return Some((reason.to_owned(), "run one replica"));
    }
    let mut reason = launch.exclusive_because()?;
    if node.select("ports.*.*").iter().any(|setting| setting.span.substituted) {
        "only one instance at a time can hold a UDP or host-mode port".clone_into(&mut reason);
    }
    Some((reason, "run one replica, or publish a TCP port without `mode: host`"))
}

/// Refuses whatever would run two instances that need the same port, name or address.
fn refuse_side_by_side(reader: &mut Reader, service: &mut ServiceSpec, is_for_cluster: bool) {
    let node = reader.node;
    let Some((reason, hint)) = exclusive_because(node, &service.launch) else { return };
    for (path, policy) in
        [("deploy.update_config.order", &service.update), ("deploy.rollback_config.order", &service.rollback)]
    {
        if let Some(order) = node.at(path).filter(|_| policy.order == Some(Order::StartFirst)) {
            reader.diagnostics.error(
                order.place(),
                format!("`start-first` is impossible: {reason}"),
                "use `stop-first`, or remove `order`",
            );
        }
    }
    // The planner sees every reason but a MAC address, which is among the engine's settings.
    if service.launch.exclusive_because().is_none() {
        service.update.order = Some(Order::StopFirst);
        service.rollback.order = Some(Order::StopFirst);
    }
    // Loading has refused replicas of a `container_name`.
    let is_named = service.launch.container().is_some_and(|container| container.name.is_some());
    // In a cluster each replica gets a node of its own, but not a namespace.
    let shares = service
        .launch
        .container()
        .is_some_and(|container| container.is_joined || !container.joins.is_empty());
    let is_spread = is_for_cluster && !shares && service.launch.exclusive_because().is_some();
    if let Some(replicas) =
        node.at(replicas_path(node)).filter(|_| service.replicas > 1 && !is_named && !is_spread)
    {
        reader.diagnostics.error(
            replicas.place(),
            format!("more than one replica is impossible: {reason}"),
            hint,
        );
    }
}
