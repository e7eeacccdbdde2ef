//! The command line, and the entry point of each long-lived process.

mod args;
mod beside;
mod bundle;
mod client;
mod daemon;
mod demo;
mod doctor;
mod engine;
mod error;
mod follow;
#[cfg(test)]
#[path = "../tests/formats/frozen.rs"]
mod frozen;
mod https;
mod images;
mod inputs;
mod interrupt;
mod launch;
mod logging;
mod output;
mod project;
mod remote;
mod systemd;
mod target;
mod verbs;

use std::ffi::OsString;
use std::process::ExitCode;

use args::{Common, DaemonVerb, Helper, Verb};
use error::{Error, Exit};
use model::external::Kind;
use model::rollout::RolloutKind;
use output::Output;
use target::Target;

fn main() -> ExitCode {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // An anchor runs in a bare container, and needs nothing of what follows.
    if let [_, helper, anchor, arguments @ ..] = &words[..]
        && helper == "helper"
        && anchor == "anchor"
    {
        let ended = docker::run_anchor(arguments.to_vec()).map_err(Error::unknown);
        return ended.map_or_else(|error| error.report(&Output::new(false)), |()| Exit::SUCCESS).into();
    }
    let errand = remote::Errand::receive(&mut words);
    let (mut common, mut verb) = match args::parse(&words) {
        Ok(parsed) => parsed,
        Err(usage) => return report_usage(&usage, &words).into(),
    };
    if let Some(errand) = errand {
        errand.apply(&mut common, &mut verb);
    }
    let out = Output::new(common.json);
    // The exit code of a verb that changes something tells what happened, whatever became of its output.
    let only_prints = verb.only_prints();
    let result = remote::dispatch(&common, verb, &out, |verb| run(&common, verb, &out));
    let result = result.and_then(|exit| match out.write_error() {
        Some(cause) if only_prints => Err(Error::unknown(format!("cannot write the output: {cause}"))),
        _ => Ok(exit),
    });
    result.unwrap_or_else(|error| error.report(&out)).into()
}

fn report_usage(usage: &clap::Error, words: &[OsString]) -> Exit {
    let out = Output::new(args::asks_for_json(words));
    out.usage(usage, words);
    if !usage.use_stderr() {
        return Exit::SUCCESS;
    }
    if out.is_json() {
        let text = usage.to_string();
        let message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        out.document(&Error::refused(message).to_json());
    }
    Exit::REFUSED
}

fn run(common: &Common, verb: Verb, out: &Output) -> Result<Exit, Error> {
    https::admit(common, &verb)?;
    let target = || Target::locate(common);
    let stack = || project::name(common);
    match verb {
        Verb::Up(args) => block_on(verbs::up::run(common, &args, &target()?, out)),
        Verb::Plan(args) => block_on(verbs::plan::run(common, &args, &target()?, out)),
        Verb::Config(args) => verbs::config::run(common, &args, out),
        Verb::Status(args) if args.quiet || args.only_services => {
            block_on(verbs::listing::bare(common, &args, &target()?, out))
        }
        Verb::Status(args) => block_on(verbs::status::run(&stack()?, &args, &target()?, out)),
        Verb::History => block_on(verbs::history::run(&stack()?, &target()?, out)),
        Verb::Diff(args) => block_on(verbs::diff::run(&stack()?, &args, &target()?, out)),
        Verb::Dashboard(args) => block_on(verbs::dashboard::run(&args, target()?, out)),
        Verb::Events(args) => block_on(verbs::events::run(&stack()?, &args, &target()?, out)),
        Verb::Logs(args) => block_on(verbs::logs::run(&stack()?, &args, &target()?, out)),
        Verb::Wait => block_on(verbs::wait::run(&stack()?, &target()?, out)),
        Verb::Ls => block_on(verbs::ls::run(&target()?, out)),
        Verb::Rollback(args) => block_on(verbs::rollback::run(&stack()?, &args, &target()?, out)),
        Verb::Scale(args) => block_on(verbs::scale::run(&stack()?, &args, &target()?, out)),
        Verb::Resolved(args) => block_on(verbs::resolved::run(&stack()?, &args, &target()?, out)),
        Verb::Action(args) => block_on(verbs::action::run(&stack()?, &args, &target()?, out)),
        Verb::Exec(args) => block_on(verbs::exec::run(&stack()?, &args, &target()?, out)),
        Verb::Run(args) => block_on(verbs::run::run(common, &args, &target()?, out)),
        Verb::Cp(args) => block_on(verbs::cp::run(&stack()?, &args, &target()?, out)),
        Verb::Port(args) => block_on(verbs::port::run(&stack()?, &args, &target()?, out)),
        Verb::Pull(args) => block_on(verbs::images::pull(common, &args, out)),
        Verb::Build(args) => block_on(verbs::images::build(common, &args, out)),
        Verb::Restart(args) => block_on(verbs::operate::slots(
            RolloutKind::Restart,
            &stack()?,
            &args.chosen,
            args.timeout.grace,
            &target()?,
            out,
        )),
        Verb::Start(args) => {
            block_on(verbs::operate::slots(RolloutKind::Start, &stack()?, &args, None, &target()?, out))
        }
        Verb::Stop(args) => block_on(verbs::operate::slots(
            RolloutKind::Stop,
            &stack()?,
            &args.chosen,
            args.timeout.grace,
            &target()?,
            out,
        )),
        Verb::Pause => block_on(verbs::operate::halt("pause", &stack()?, &target()?, out)),
        Verb::Resume { no_wait } => block_on(verbs::operate::resume(&stack()?, no_wait, &target()?, out)),
        Verb::Promote(args) => block_on(verbs::operate::promote(&stack()?, &args, &target()?, out)),
        Verb::Abort => block_on(verbs::operate::halt("abort", &stack()?, &target()?, out)),
        Verb::Eject(args) => block_on(verbs::eject::run(&stack()?, &args, &target()?, out)),
        Verb::Down(args) => block_on(verbs::down::run(&stack()?, &args, &target()?, out)),
        Verb::Daemon(DaemonVerb::Run) => verbs::daemon::run(target::data_dir(common)?),
        Verb::Daemon(DaemonVerb::Start) => block_on(verbs::daemon::start(&target()?, out)),
        Verb::Daemon(DaemonVerb::Status) => block_on(verbs::daemon::status(&target()?, out)),
        Verb::Daemon(DaemonVerb::Set(args)) => block_on(verbs::daemon_set::run(&args, &target()?, out)),
        Verb::Daemon(DaemonVerb::Stop) => block_on(verbs::daemon::stop(&target()?, out)),
        Verb::Daemon(DaemonVerb::Install(args)) => block_on(verbs::install::install(&args, &target()?, out)),
        Verb::Daemon(DaemonVerb::Uninstall) => block_on(verbs::install::uninstall(&target()?, out)),
        Verb::Daemon(DaemonVerb::Upgrade { binary }) => {
            block_on(verbs::daemon::upgrade(binary.as_deref(), &target()?, out))
        }
        Verb::Secret(verb) => block_on(verbs::externals::run(Kind::Secret, verb, &target()?, out)),
        Verb::Configs(verb) => block_on(verbs::externals::run(Kind::Config, verb, &target()?, out)),
        Verb::Webhook(verb) => block_on(verbs::webhook::run(common, verb, &target()?, out)),
        Verb::Cluster(verb) => block_on(verbs::cluster::run(verb, &target()?, out)),
        Verb::Node(verb) => block_on(verbs::node::run(common, verb, &target()?, out)),
        Verb::Kube(verb) => block_on(verbs::kube::run(verb, out)),
        Verb::Doctor => block_on(verbs::doctor::run(common, &target()?, out)),
        Verb::Demo => block_on(demo::run(out)),
        Verb::Schema(args) => verbs::schema::run(&args, out),
        Verb::Completions(args) => Ok(verbs::completions::run(&args, out)),
        Verb::Man(args) => verbs::man::run(&args, out),
        Verb::Helper(Helper::Supervisor) => served(daemon::run_supervisor(target::data_dir(common)?)),
        Verb::Helper(Helper::Unit) => block_on(systemd::keeper::run(target::data_dir(common)?)),
        Verb::Helper(Helper::Proxy) => served(daemon::run_proxy(target::data_dir(common)?)),
        Verb::Helper(Helper::Attach { socket, exec }) => {
            std::process::exit(docker::attach::run(socket, &exec))
        }
        Verb::Helper(Helper::Tunnel) => block_on(remote::serve::run(target())),
        Verb::Helper(Helper::DemoApp) => block_on(demo::app::run(out)),
    }
}

fn served(result: Result<(), daemon::DaemonError>) -> Result<Exit, Error> {
    result.map(|()| Exit::SUCCESS).map_err(Error::unknown)
}

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Error::unknown(format!("cannot start the runtime: {cause}")))?.block_on(work)
}
