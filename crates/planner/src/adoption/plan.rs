//! What `--adopt` would do to the containers that were found: their order, their names and their volumes.

use std::collections::{BTreeMap, BTreeSet};

use model::adoption::{AdoptionPhase, ComposeContainer, ComposeProject};
use model::api::{ApiError, UpRequest};
use model::spec::{Condition, ServiceSpec, StackSpec};
use model::{ServiceName, SlotNumber, StackName};

use super::volumes::Succession;
use crate::{Proposal, StackState};

/// Adds the adoption to the proposal of an `up`, if there is anything to adopt.
pub(crate) fn plan(state: &StackState, request: &UpRequest, proposal: &mut Proposal) -> Result<(), ApiError> {
    let name = &state.stack.name;
    let is_under_way = super::is_under_way(state);
    if request.paused && (is_under_way || !request.composed.is_empty()) {
        return Err(ApiError::refused("an adoption cannot be paused, as nothing would serve meanwhile")
            .hint("`rollwright plan --adopt` shows what it would do"));
    } else if is_under_way {
        let may_supersede = super::phase(state) == Some(AdoptionPhase::Rolling);
        return if proposal.starts_rollout() && !may_supersede { Err(super::busy(state)) } else { Ok(()) };
    } else if request.composed.is_empty() {
        // A mistaken project name must not pass for an adoption.
        if request.adopt && state.stack.targets.is_empty() {
            proposal.plan.warnings.push(format!(
                "there is nothing to adopt, so this is a first deploy: if Docker Compose has the project under \
                 another name than {name}, which `docker compose ls --all` shows, give that with -p"
            ));
        }
        return Ok(());
    }
    if !state.stack.targets.is_empty() || !state.stack.good.is_empty() {
        let Some(running) = request.composed.iter().find(|container| container.running) else {
            return Ok(());
        };
        let message = format!(
            "{name} is deployed here already, and Docker Compose runs container {} too",
            running.name
        );
        return Err(ApiError::refused(message).hint(format!(
            "remove Compose's with `docker compose -p {name} rm --stop --force`, or run `rollwright down` and adopt again"
        )));
    }
    check_whole(request, &proposal.spec)?;
    let project = arrange(name, request.composed.clone(), &proposal.spec, &mut proposal.plan.warnings)?;
    proposal.plan.adoption = Some(project);
    Ok(())
}

fn service<'a>(spec: &'a StackSpec, name: &str) -> Option<&'a ServiceSpec> {
    spec.services.get(&name.parse().ok()?)
}

/// A project under two owners would have neither's guarantees, so nothing of it may go on running.
fn check_whole(request: &UpRequest, spec: &StackSpec) -> Result<(), ApiError> {
    let is_left =
        |container: &&ComposeContainer| container.running && service(spec, &container.service).is_none();
    for ComposeContainer { name, service: left, .. } in request.composed.iter().filter(is_left) {
        let (why, hint) = if service(&request.spec, left).is_some() {
            ("is not among those named", "a project is adopted whole: name no services, or that one too")
        } else if request.inactive.iter().any(|inactive| inactive.as_str() == left) {
            ("is under a profile that is not active", "add its --profile, or stop that container first")
        } else if request.remove_orphans {
            continue;
        } else {
            (
                "is not in the file",
                "add the file that has it with -f, or have it stopped with --remove-orphans",
            )
        };
        let message = format!("Docker Compose runs container {name}, whose service {left} {why}");
        return Err(ApiError::refused(message).hint(hint));
    }
    Ok(())
}

fn arrange(
    stack: &StackName,
    mut containers: Vec<ComposeContainer>,
    spec: &StackSpec,
    warnings: &mut Vec<String>,
) -> Result<ComposeProject, ApiError> {
    let fixed_names: BTreeSet<_> =
        spec.services.values().filter_map(|service| service.launch.container()?.name.as_ref()).collect();
    for container in &mut containers {
        if fixed_names.contains(&container.name) {
            container.renamed_to = Some(format!("{}-compose-{:.12}", container.name, container.id));
        }
        // Older releases of Compose do not note dependencies on the container.
        for (name, condition) in service(spec, &container.service).iter().flat_map(|spec| &spec.depends_on) {
            container.depends_on.entry(name.to_string()).or_insert(*condition == Condition::ServiceHealthy);
        }
    }
    let stages = stages(&containers);
    containers.iter_mut().for_each(|container| container.stage = stages[&container.service]);
    containers.sort_by_key(|it| (it.stage, it.service.clone(), it.number, !it.running));

    let mut volumes = BTreeSet::new();
    for replicas in containers.chunk_by(|a, b| a.service == b.service) {
        let Ok(name) = replicas[0].service.parse::<ServiceName>() else { continue };
        let wanted = spec.services.get(&name);
        // A recreation that was cut off leaves two of one number. Numbers may have gaps, and slots have none.
        let firsts = replicas.chunk_by(|a, b| a.number == b.number).map(|twins| &twins[0]);
        for (slot, container) in (1..).map(SlotNumber).zip(firsts) {
            volumes.extend(Succession { stack, service: &name, slot, container, wanted }.reuse(warnings)?);
        }
        warnings.extend(wanted.into_iter().flat_map(|wanted| differences(&name, replicas, wanted)));
    }
    Ok(ComposeProject { containers, volumes: volumes.into_iter().collect() })
}

/// The length of each service's longest chain of dependencies. A cycle is cut off.
fn stages(containers: &[ComposeContainer]) -> BTreeMap<String, u32> {
    let mut stages: BTreeMap<_, _> =
        containers.iter().map(|container| (container.service.clone(), 0)).collect();
    for _ in 0..stages.len() {
        let before = stages.clone();
        for container in containers {
            let deepest = container.depends_on.keys().filter_map(|name| before.get(name)).max();
            let stage = stages.entry(container.service.clone()).or_default();
            *stage = deepest.map_or(0, |deepest| deepest + 1).max(*stage);
        }
        if stages == before {
            break;
        }
    }
    stages
}

fn differences(name: &ServiceName, replicas: &[ComposeContainer], wanted: &ServiceSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    let running = replicas.iter().filter(|container| container.running).count();
    if running > wanted.replicas as usize {
        warnings.push(format!(
            "{name}: Docker Compose runs {running} replicas, and the file asks for {}; set `deploy.replicas` to keep them",
            wanted.replicas
        ));
    }
    warnings.extend(replicas.iter().filter(|container| container.ailing).map(|container| {
        format!(
            "{name}: container {} is unhealthy or keeps restarting; if it does so here too, the adoption fails",
            container.name
        )
    }));
    let image = wanted.launch.container().map(|container| container.image.id.as_ref());
    let is_new = |id: Option<&String>| replicas.iter().any(|container| Some(&container.image_id) != id);
    if wanted.launch.is_stateful() && image.is_some_and(is_new) {
        warnings.push(format!(
            "{name}: it keeps data, and will run another image than under Docker Compose; \
             if the adoption fails, the old image starts on data that the new one may have migrated"
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(service: &str, number: u32, needs: &[&str]) -> ComposeContainer {
        ComposeContainer {
            name: format!("{service}-{number}"),
            service: service.to_owned(),
            number,
            depends_on: needs.iter().map(|name| (name.to_string(), false)).collect(),
            volumes: [
                ("/data".to_owned(), number.to_string().repeat(64)),
                ("/named".into(), "shop_n".into()),
            ]
            .into(),
            ..ComposeContainer::default()
        }
    }

    fn arranged(containers: Vec<ComposeContainer>) -> ComposeProject {
        let spec = StackSpec { services: BTreeMap::new(), stop_first_parallelism: 1 };
        arrange(&"shop".parse().unwrap(), containers, &spec, &mut Vec::new()).unwrap()
    }

    #[test]
    fn dependencies_come_first_and_a_cycle_ends() {
        let chain = [("a", &["b", "gone"][..]), ("b", &["c"]), ("c", &[]), ("d", &["c"])];
        let project = arranged(chain.map(|(name, needs)| container(name, 1, needs)).into());
        let order: Vec<_> = project.containers.iter().map(|it| (it.service.as_str(), it.stage)).collect();
        assert_eq!(order, [("c", 0), ("b", 1), ("d", 1), ("a", 2)]);
        assert_eq!(arranged(vec![container("a", 1, &["b"]), container("b", 1, &["a"])]).containers.len(), 2);
    }

    #[test]
    fn replicas_fill_the_slots_in_order_and_of_twins_the_running_one_counts() {
        let twin = ComposeContainer { number: 5, running: true, ..container("db", 7, &[]) };
        let project = arranged(vec![container("db", 5, &[]), twin, container("db", 2, &[])]);
        let slots: Vec<_> =
            project.volumes.iter().map(|it| (it.slot.map(|slot| slot.0), &it.name[..1])).collect();
        assert_eq!(slots, [(Some(1), "2"), (Some(2), "7")]);
    }
}
