//! What a command would change, and whether it may.

use model::api::{ApiError, Plan, UpRequest};
use model::spec::Launch;
use model::{ServiceName, StackName};
use planner::{Command, Heard, Proposal, StackState};
use store::Blobs;

use crate::ports::Setting;
use crate::{externals, handover, ports};

/// The plan for a data folder that has no store yet, which needs no daemon.
pub fn plan_first_deploy(stack: &StackName, request: &UpRequest) -> Result<Plan, ApiError> {
    let setting = Setting::new(&request.spec, &[], None, None);
    plan(&StackState::new(stack.clone()), &Heard::default(), request.clone(), &setting)
}

pub(crate) fn plan(
    state: &StackState,
    heard: &Heard,
    request: UpRequest,
    setting: &Setting,
) -> Result<Plan, ApiError> {
    let mut command = Command::Up(UpRequest { request: None, ..request });
    let proposal = propose(state, heard, &mut command, &[], setting.node.is_some())?;
    ports::check(state, &proposal, setting, |_| true)?;
    ports::check_previews(state, &proposal, setting)?;
    Ok(proposal.plan)
}

/// Proposes, having picked a number that is not `taken` for each port that the file leaves open.
pub(crate) fn propose(
    state: &StackState,
    heard: &Heard,
    command: &mut Command,
    taken: &[u16],
    are_several: bool,
) -> Result<Proposal, ApiError> {
    if let Command::Up(request) = command
        && state.stack.targets.is_empty()
    {
        handover::keep_ports(request);
    }
    let proposal = planner::propose(state, heard, command)?;
    externals::require(&proposal.spec)?;
    if let Command::Up(request) = command
        && ports::choose(&proposal.spec, &mut request.spec, taken, are_several)?
    {
        return planner::propose(state, heard, command);
    }
    Ok(proposal)
}

/// A revision names only what is already stored.
pub(crate) fn check_content(blobs: &Blobs, service: &ServiceName, launch: &Launch) -> Result<(), ApiError> {
    if let Some(image) = launch.images().find(|image| image.id.is_none()) {
        return Err(ApiError::refused(format!("the image {} has no id", image.name)).about(service, None));
    }
    for digest in launch.blobs() {
        if !blobs.touch(digest).map_err(ApiError::internal)? {
            let error = ApiError::refused(format!(
                "a bundle, config or secret of {service} is not in the blob store"
            ));
            return Err(error.hint("`rollwright up` stores it from your files").about(service, None));
        }
    }
    Ok(())
}
