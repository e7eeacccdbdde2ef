//! Makes a whole revision out of what `up` was given and what the stack already runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{ApiError, UpRequest};
use model::limits::{PORTS_PER_STACK, REPLICAS_PER_SERVICE, SERVICES_PER_STACK};
use model::port::{Listen, Port};
use model::spec::{Launch, ServiceSpec, StackSpec};
use model::{RevisionNumber, ServiceName};

use crate::dependencies::Dependencies;
use crate::reload::goes_on_under;
use crate::{Nodes, StackState, joined};

pub(crate) struct Merged {
    pub spec: StackSpec,
    /// The services that come from the file. The others stay as they are.
    pub selected: BTreeSet<ServiceName>,
    /// About orphans and drift.
    pub warnings: Vec<String>,
}

pub(crate) fn merge(state: &StackState, nodes: &Nodes, request: &UpRequest) -> Result<Merged, ApiError> {
    let file = &request.spec.services;
    if let Some(unknown) = request.services.iter().find(|name| !file.contains_key(name)) {
        return Err(no_such_service(unknown, file.keys()));
    }
    let selected = match (request.services.is_empty(), request.no_deps) {
        (true, _) => file.keys().cloned().collect(),
        (false, true) => request.services.iter().cloned().collect(),
        (false, false) => Dependencies::new(file).closure(&request.services),
    };
    let mut services = BTreeMap::new();
    let mut warnings = Vec::new();
    let stack = &state.stack;
    for name in stack.targets.keys().chain(stack.origins.keys()) {
        let Some(spec) = state.current_service(name).filter(|_| !selected.contains(name)) else {
            continue;
        };
        if !file.contains_key(name) && !request.inactive.contains(name) {
            // One that only a rollout still on trial has added goes with that rollout.
            let is_established = stack.origins.contains_key(name) || stack.good.is_empty();
            if request.remove_orphans || !is_established {
                continue;
            }
            warnings.push(format!(
                "{name} is no longer in the file and keeps running; --remove-orphans removes it"
            ));
        }
        services.insert(name.clone(), spec.clone());
    }
    let mut given = Vec::new();
    for (name, spec) in file.iter().filter(|(name, _)| selected.contains(name)) {
        // As in Compose, naming services does not recreate what they depend on.
        let recreate =
            request.force_recreate && (request.services.is_empty() || request.services.contains(name));
        let opened = stays_open(state, name, spec, &services);
        let launch = Arc::new(inherit(state, name, opened.as_ref().unwrap_or(&spec.launch), recreate));
        given.push((name.clone(), ServiceSpec { launch, ..spec.clone() }));
    }
    services.extend(given);
    follow(state, &mut services);
    for (name, spec) in &mut services {
        warnings.extend(drift(state, name, spec));
    }
    let spec = StackSpec { services, stop_first_parallelism: request.spec.stop_first_parallelism };
    check(nodes, &spec, &selected)?;
    Ok(Merged { spec, selected, warnings })
}

pub(crate) fn no_such_service<'a>(
    name: &ServiceName,
    known: impl Iterator<Item = &'a ServiceName>,
) -> ApiError {
    let known: Vec<_> = known.map(ServiceName::as_str).collect();
    ApiError::refused(format!("there is no service {name}"))
        .hint(format!("the services are: {}", known.join(", ")))
}

/// The launch of a service that was deployed for others to join, if one still does or nothing else has changed.
fn stays_open(
    state: &StackState,
    name: &ServiceName,
    spec: &ServiceSpec,
    staying: &BTreeMap<ServiceName, ServiceSpec>,
) -> Option<Launch> {
    let has_guest = joined::has_guest(state, name, staying);
    state.target_and_origin(name).find_map(|earlier| {
        let opened = joined::opened_like(&spec.launch, &earlier.launch)?;
        let is_unchanged = spec.replicas <= 1 && heir(&opened, &earlier.launch) == *earlier.launch;
        (has_guest || is_unchanged).then_some(opened)
    })
}

/// Carries over what the manager, not the file, has decided: chosen ports and the recreate count.
fn inherit(state: &StackState, name: &ServiceName, launch: &Launch, recreate: bool) -> Launch {
    let earlier = state.target_and_origin(name);
    let heirs: Vec<_> = earlier.map(|spec| (heir(launch, &spec.launch), &spec.launch)).collect();
    let unchanged = heirs.iter().find(|(heir, earlier)| *heir == ***earlier);
    let mut launch = unchanged.or(heirs.first()).map_or(launch, |(heir, _)| heir).clone();
    if recreate {
        let specs = state.revisions.values().filter_map(|revision| revision.spec.services.get(name));
        launch.recreated = specs.map(|spec| spec.launch.recreated + 1).max().unwrap_or(0);
    }
    launch
}

fn heir(launch: &Launch, earlier: &Launch) -> Launch {
    let mut heir =
        Launch { recreated: earlier.recreated, follows: earlier.follows.clone(), ..launch.clone() };
    let mut choices: Vec<&Port> = earlier.ports.iter().collect();
    for port in heir.ports.iter_mut().filter(|port| port.host_port().is_none()) {
        let identity = |port: &Port| (port.target, port.host_ip, port.published, port.transport);
        if let Some(index) = choices.iter().position(|choice| identity(choice) == identity(port)) {
            port.chosen = choices.remove(index).chosen;
        }
    }
    heir
}

/// Marks each launch with the launches that it restarts with, so that it differs exactly when one is replaced.
fn follow(state: &StackState, services: &mut BTreeMap<ServiceName, ServiceSpec>) {
    for name in Dependencies::new(&*services).order() {
        let leaders = services.get(&name).into_iter().flat_map(|spec| &spec.restarts_with);
        let mark =
            |leader: &ServiceName| Some((leader.clone(), mark(state, leader, &services.get(leader)?.launch)));
        let follows = leaders.filter_map(mark).collect();
        if let Some(spec) = services.get_mut(&name).filter(|spec| spec.launch.follows != follows) {
            Arc::make_mut(&mut spec.launch).follows = follows;
        }
    }
}

/// The revision that brought a launch, or the one that it is reloaded from.
fn mark(state: &StackState, leader: &ServiceName, launch: &Launch) -> RevisionNumber {
    let earlier: Vec<_> = state.target_and_origin(leader).map(|spec| &*spec.launch).collect();
    let kept = earlier.iter().find(|old| **old == launch);
    let kept = kept.or_else(|| earlier.iter().find(|old| goes_on_under(old, launch)));
    let known = match kept {
        Some(old) => known_mark(state, leader, old),
        // A launch that once reloaded into the present one shares its mark, and yet replaces it.
        None => known_mark(state, leader, launch)
            .filter(|&mark| earlier.first().is_none_or(|old| known_mark(state, leader, old) != Some(mark))),
    };
    known.unwrap_or(state.revisions.keys().next_back().copied().unwrap_or_default().next())
}

/// A follower's word comes first, as the revision may be pruned; and first of all, that of one in use.
fn known_mark(state: &StackState, leader: &ServiceName, launch: &Launch) -> Option<RevisionNumber> {
    let same = state.revisions_with(leader, launch);
    let in_use = [&state.stack.targets, &state.stack.origins].map(|targets| targets.get(leader));
    let in_use = in_use.into_iter().flatten().map(|target| &target.revision).filter(|n| same.contains(n));
    let beside = in_use.chain(same.iter().rev()).filter_map(|number| state.revisions.get(number));
    let mut followers = beside.flat_map(|revision| revision.spec.services.values());
    followers.find_map(|spec| spec.launch.follows.get(leader)).or(same.first()).copied()
}

/// Names the bound files that were edited. While the launch stays, so does the record of how they were.
fn drift(state: &StackState, name: &ServiceName, spec: &mut ServiceSpec) -> Vec<String> {
    let earlier: Vec<_> = state.target_and_origin(name).collect();
    let unchanged = earlier.iter().find(|earlier| earlier.launch == spec.launch);
    let Some(before) = unchanged.or(earlier.first()) else { return Vec::new() };
    let edited = spec
        .bound_files
        .iter()
        .filter(|(path, now)| before.bound_files.get(*path).is_some_and(|was| was != *now));
    let warning = |(path, _): (&std::path::PathBuf, _)| {
        format!(
            "{name}: drift: {} was edited since it was deployed; a bind mount is no part of a revision, so the edit replaces \
             nothing and a rollback cannot undo it; a file under `configs` is rolled out and back",
            path.display()
        )
    };
    let warnings = edited.map(warning).collect();
    if unchanged.is_some() {
        spec.bound_files = before.bound_files.clone();
    }
    warnings
}

/// The loader has checked the file, but not beside the services that stay, and a client may be any program.
fn check(nodes: &Nodes, spec: &StackSpec, selected: &BTreeSet<ServiceName>) -> Result<(), ApiError> {
    if spec.services.len() > SERVICES_PER_STACK {
        return Err(ApiError::refused(format!("a stack may have {SERVICES_PER_STACK} services at most")));
    }
    if spec.services.values().map(|service| service.launch.ports.len()).sum::<usize>() > PORTS_PER_STACK {
        return Err(ApiError::refused(format!("a stack may publish {PORTS_PER_STACK} ports at most")));
    }
    let mut taken: Vec<(Listen, &ServiceName)> = Vec::new();
    let (staying, given): (Vec<_>, Vec<_>) =
        spec.services.iter().partition(|(name, _)| !selected.contains(name));
    for (name, service) in staying.into_iter().chain(given) {
        check_replicas(nodes, name, service, service.replicas)?;
        for (index, listen) in
            service.launch.ports.iter().enumerate().filter_map(|(i, p)| Some((i, p.listen()?)))
        {
            if let Some((_, owner)) = taken.iter().find(|(other, _)| other.overlaps(listen)) {
                let error = ApiError::refused(format!("{name} cannot publish {listen}, as {owner} does"));
                let hint = format!(
                    "if {name} takes the place of {owner}, add --remove-orphans; else pick another port"
                );
                return Err(error.hint(hint).about(name, Some(index)));
            }
            taken.push((listen, name));
        }
    }
    Ok(())
}

pub(crate) fn check_replicas(
    nodes: &Nodes,
    name: &ServiceName,
    spec: &ServiceSpec,
    replicas: u32,
) -> Result<(), ApiError> {
    // In a cluster each replica can hold a port or a name on a node of its own.
    let is_single = nodes.is_alone()
        || spec
            .launch
            .container()
            .is_some_and(|container| container.is_joined || !container.joins.is_empty());
    let why = match spec.launch.exclusive_because() {
        _ if replicas > REPLICAS_PER_SERVICE => format!("the limit is {REPLICAS_PER_SERVICE}"),
        Some(why) if replicas > 1 && is_single => why,
        _ => return Ok(()),
    };
    Err(ApiError::refused(format!("{name} cannot have {replicas} replicas: {why}")).about(name, None))
}
