//! `run`: a one-off with a service's image, environment, volumes, networks, configs and secrets.

pub(super) mod attach;
mod dependencies;
mod flags;
mod process;

use std::sync::Arc;

use compose::Project;
use docker::Engine;
use ipc::DataDir;
use model::api::{OneOff, OneOffOptions, OneOffRequest, UpRequest};
use model::{NodeName, ServiceName};
use supervisor::Mark;

use self::attach::Attached;
use self::dependencies::{Dependencies, wait_for_conditions};
use self::flags::Flags;
use crate::args::{Common, Run, Selection};
use crate::bundle::Bundles;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::follow::Follower;
use crate::images::Purpose;
use crate::interrupt::Interrupt;
use crate::output::Output;
use crate::target::Target;
use crate::{engine, images, launch, project};

pub async fn run(common: &Common, args: &Run, target: &Target, out: &Output) -> Result<Exit, Error> {
    let service = args.service()?;
    let options = project::options(common, std::slice::from_ref(&service))?;
    let plain = compose::load(&options)?;
    let (stack, file) = (plain.name(), plain.to_json());
    let flags = Flags::read(args, &plain)?;
    if target.remote.is_some() && !args.detach && plain.is_process(service.as_str()) {
        return Err(Error::refused(format!(
            "{service} is a process, so it can only use your terminal on the server itself"
        ))
        .hint("add --detach, or use `exec` beside a running instance"));
    }
    if target.is_https() && !args.detach {
        return Err(Error::refused("a one-off can only use your terminal on a manager's own machine")
            .hint("add --detach, use `exec` beside a running instance, or use --server ssh://MANAGER"));
    }
    // Stdout is the command's alone.
    let progress = &Output::new(true);
    let follower = || Follower { stack, target, out: progress };
    let dependencies = match args.no_deps {
        true => Dependencies::default(),
        false => Dependencies::survey(stack, &file["services"], &service, target, progress).await?,
    };

    let services = [&dependencies.missing[..], std::slice::from_ref(&service)].concat();
    let selection =
        Selection { services, no_deps: true, images: args.images.clone(), ..Selection::default() };
    let project = compose::load_for(&options, Some(&flags.keys))?;
    let mut bundles = Bundles::for_upload(target.data_dir.as_ref().map(DataDir::root));
    let (project, up) = project::resolve_loaded(project, &selection, Purpose::Up, &mut bundles, progress)?;
    let work = async {
        launch::ci::ensure_daemon(target, out).await?;
        let wanted = selection.services.iter().filter_map(|name| up.spec.services.get(name)?.launch.bundle());
        for (digest, archive) in wanted.filter_map(|digest| bundles.archives().get_key_value(digest)) {
            retry(progress, async || target.client.upload(digest, archive).await).await?;
        }
        let daemon = launch::require(target).await?;
        images::send::to_cluster(&up, &daemon, target, progress).await?;
        Ok::<_, Error>(daemon.node.filter(|_| !target.is_https()))
    };
    // Listening from here on, so that no signal falls between two steps.
    let mut interrupt = Interrupt::listen()?;
    let node = interrupt.unless(work).await.ok_or_else(interrupted)??;
    drop(bundles);
    dependencies.start(&up, follower(), |error| refusal(&project, target, error)).await?;
    let work = async {
        if !args.no_deps {
            wait_for_conditions(&up, &service, follower()).await?;
        }
        create(&project, request(up, service, node, args, &flags)?, target, progress).await
    };
    let made = interrupt.unless(work).await.ok_or_else(interrupted)??;

    match (&made.process, &made.container_id) {
        (Some(process), _) => Err(process::exec(process, args, flags.has_terminal())),
        (None, Some(container)) if !args.detach => {
            let attach = async {
                let socket = launch::require(target).await?.engine;
                let socket = socket.ok_or_else(|| Error::unknown("the daemon names no Docker engine"))?;
                Attached::to(Engine::new(engine::reach(&socket)), container, args).await
            };
            interrupt.unless(attach).await.ok_or_else(interrupted)??.run(args, flags.has_terminal()).await
        }
        _ => {
            announce(&made, out);
            Ok(Exit::SUCCESS)
        }
    }
}

fn interrupted() -> Error {
    Error::interrupted("stopped before the command was seen to start")
}

fn refusal(project: &Project, target: &Target, error: ClientError) -> Error {
    match error {
        ClientError::Api(error) if error.subject.is_some() || !error.missing.is_empty() => {
            project::explain(project, target, error)
        }
        other => other.into(),
    }
}

/// Call it once the daemon runs, since what this process starts afterwards counts as part of the one-off.
fn request(
    mut up: UpRequest,
    service: ServiceName,
    node: Option<NodeName>,
    args: &Run,
    flags: &Flags,
) -> Result<OneOffRequest, Error> {
    up.spec.services.retain(|name, _| *name == service);
    let spec = up.spec.services.get_mut(&service);
    let launch = Arc::make_mut(
        &mut spec.ok_or_else(|| Error::refused(format!("there is no service {service}")))?.launch,
    );
    flags.apply(launch);
    up.files.retain(|digest, _| launch.files().iter().any(|file| file.content == *digest));
    let mark = (launch.container().is_none() && !args.detach).then(Mark::random);
    mark.map(Mark::wear)
        .transpose()
        .map_err(|cause| Error::unknown(format!("cannot mark this process: {cause}")))?;
    let options = OneOffOptions {
        name: args.name.clone(),
        detach: args.detach,
        remove: args.remove,
        labels: args.label.iter().cloned().collect(),
        mark: mark.map(|mark| mark.0),
        node,
    };
    // The clock and the thread seed the generator, and two commands can share both.
    Ok(OneOffRequest { id: fastrand::u64(..1 << 48) ^ u64::from(std::process::id()), service, up, options })
}

async fn create(
    project: &Project,
    request: OneOffRequest,
    target: &Target,
    out: &Output,
) -> Result<OneOff, Error> {
    let path = format!("/v1/stacks/{}/one-offs", project.name());
    let send = async || target.client.post(&path, &request).await;
    // One that the daemon starts may have come and gone by a second try, and must not run twice.
    let made = if request.options.detach { send().await } else { retry(out, send).await };
    made.map_err(|error| match error {
        ClientError::Lost(_) if request.options.detach => {
            Error::from(error).hint("the command may have started")
        }
        error => refusal(project, target, error),
    })
}

fn announce(made: &OneOff, out: &Output) {
    if out.is_json() {
        return out.document(made);
    }
    if let Some(log) = &made.log {
        let pid = made.pid.map(|pid| format!("it has pid {pid}, and ")).unwrap_or_default();
        out.note(format!("{pid}its output goes to {}", log.display()));
    }
    out.say(&made.name);
}
