//! From the command line to the user's Compose files, and from those to a request.

use compose::{Options, Project};
use model::api::{ApiError, ErrorKind, UpRequest};
use model::{ServiceName, StackName};

use crate::args::{Common, Selection};
use crate::bundle::Bundles;
use crate::error::Error;
use crate::images::Purpose;
use crate::inputs::{Gathered, Inputs};
use crate::output::Output;
use crate::remote::{self, Remote};
use crate::target::Target;

pub fn options(common: &Common, services: &[ServiceName]) -> Result<Options, Error> {
    let is_for_cluster = Target::locate(common).is_ok_and(|target| target.is_cluster());
    Ok(Options { is_for_cluster, ..options_for_any_target(common, services)? })
}

fn options_for_any_target(common: &Common, services: &[ServiceName]) -> Result<Options, Error> {
    let working_dir = std::env::current_dir()
        .map_err(|cause| Error::refused(format!("cannot tell the current folder: {cause}")))?;
    // A variable that is not UTF-8 cannot go into a Compose file.
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Ok(Options {
        files: common.files.clone(),
        project_name: common.project_name.clone(),
        project_directory: common.project_directory.clone(),
        env_files: common.env_files.clone(),
        profiles: common.profiles.clone(),
        services: services.iter().map(ServiceName::to_string).collect(),
        working_dir,
        environment: environment.collect(),
        server: remote::current().map(Remote::machine),
        is_for_cluster: false,
    })
}

/// The stack that a verb is about. With `-p`, no file is read.
pub fn name(common: &Common) -> Result<StackName, Error> {
    match &common.project_name {
        Some(name) => name.parse().map_err(Error::refused),
        None => Ok(compose::project_name(&options_for_any_target(common, &[])?)?),
    }
}

/// Validates the whole project, packs its bundles, pins its images and prints its warnings.
pub fn resolve(
    options: &Options,
    selection: &Selection,
    purpose: Purpose,
    bundles: &mut Bundles,
    out: &Output,
) -> Result<(Project, UpRequest), Error> {
    resolve_loaded(compose::load(options)?, selection, purpose, bundles, out)
}

pub fn resolve_loaded(
    project: Project,
    selection: &Selection,
    purpose: Purpose,
    bundles: &mut Bundles,
    out: &Output,
) -> Result<(Project, UpRequest), Error> {
    let remote = remote::current();
    remote.map(|remote| remote.check_version()).transpose()?;
    let mut inputs =
        Inputs { project: &project, selection, purpose, bundles, out, gathered: Gathered::default() };
    let resolved = project.resolve(&mut inputs);
    let Gathered { files, mut engine, error } = inputs.gathered;
    if let Some(error) = error {
        return Err(error);
    }
    if let Some(remote) = remote {
        remote.check_answered()?;
        engine = engine.map(|_| remote.engine_there()).transpose()?;
    }
    if let Some(cause) = bundles.spool_error() {
        return Err(Error::unknown(cause).hint("free some space, or point TMPDIR at another folder"));
    }
    let (spec, warnings) = resolved?;
    out.diagnostics(&warnings);
    let request = UpRequest {
        request: None,
        spec,
        services: selection.services.clone(),
        no_deps: selection.no_deps,
        force_recreate: selection.force_recreate,
        remove_orphans: selection.remove_orphans,
        paused: false,
        stop_grace: None,
        inactive: project.inactive(),
        files,
        engine,
        adopt: selection.adopt,
        composed: Vec::new(),
    };
    Ok((project, request))
}

/// Points a refusal at the line that caused it.
pub fn explain(project: &Project, target: &Target, mut error: ApiError) -> Error {
    if !error.missing.is_empty() {
        return project.explain_missing(&error.missing, |verb| target.command(None, verb)).into();
    }
    // Its hint may have commands, which would do harm or nothing on this machine.
    if let Some(remote) = target.remote {
        error.message = format!("on {}: {}", remote.host(), error.message);
    }
    if error.kind == ErrorKind::Refused { project.explain(&error).into() } else { error.into() }
}
