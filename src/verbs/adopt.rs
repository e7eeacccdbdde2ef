//! The command line's part of `--adopt`. The daemon does the adoption itself.

use docker::Engine;
use model::StackName;
use model::adoption::{ComposeProject, ReusedVolume};
use model::api::{ApiError, Plan, UpRequest};

use crate::engine;
use crate::output::words::list;
use crate::output::{Line, Style};

/// What a daemon would plan for a data folder that has no store yet.
pub async fn plan_first_deploy(stack: &StackName, request: &UpRequest) -> Result<Plan, ApiError> {
    let engine = match &request.engine {
        Some(socket) => Engine::new(socket.clone()),
        // The file may have only processes by now.
        None if request.adopt => engine::connect().await.map_err(|error| ApiError::refused(error.message))?,
        None => return manager::plan_first_deploy(stack, request),
    };
    docker::check_swarm(&engine, stack).await?;
    let composed = docker::survey(&engine, stack).await?;
    match composed.iter().find(|container| container.running).or(composed.first()) {
        Some(found) if !request.adopt => Err(docker::needs_adoption(stack, &found.name, found.running)),
        _ => manager::plan_first_deploy(stack, &UpRequest { composed, ..request.clone() }),
    }
}

/// What happens to Compose's containers and volumes.
pub fn describe(project: &ComposeProject) -> Vec<Line> {
    let stages = project.containers.chunk_by(|a, b| a.stage == b.stage).rev();
    let stops = stages.map(|stage| list(stage.iter().filter(|it| it.running).map(|it| &it.name)));
    let stops = stops.filter(|names| !names.is_empty()).enumerate();
    let mut lines =
        rows("stop", stops.map(|(index, names)| if index == 0 { names } else { format!("then {names}") }));
    let stopped = list(project.containers.iter().filter(|it| !it.running).map(|it| &it.name));
    lines.extend(rows("not running", Some(stopped).filter(|names| !names.is_empty())));
    let renames = project
        .containers
        .iter()
        .filter_map(|it| Some(format!("{} to {}", it.name, it.renamed_to.as_ref()?)));
    lines.extend(rows("rename", renames));
    lines.extend(volume_lines("reuse", &project.volumes));
    lines.extend(rows("keep", ["all of these containers, with their restart policies off".to_owned()]));
    lines
}

pub fn volume_lines(label: &str, volumes: &[ReusedVolume]) -> Vec<Line> {
    let text = |ReusedVolume { service, slot, target, name }: &ReusedVolume| match slot {
        Some(slot) => format!("anonymous volume {name}, at {target} in {service}.{slot}"),
        None => format!("volume {name}, at {target} in {service}"),
    };
    rows(label, volumes.iter().map(text))
}

fn rows(label: &str, texts: impl IntoIterator<Item = String>) -> Vec<Line> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels
        .zip(texts)
        .map(|(label, text)| Line::styled(Style::Faint, format!("   {label:<12}")).plain(text))
        .collect()
}
