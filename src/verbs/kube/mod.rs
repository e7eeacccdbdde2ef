//! The verbs for Kubernetes. They talk to the API server, and need no daemon or data folder.

mod follow;
mod request;
mod show;
mod silence;

use kubernetes::controller;
use kubernetes::decide::{Report, Verb};
use kubernetes::manifests::{Install, LOCAL_IMAGE};
use kubernetes::operate::{self, Seen, Sets};
use serde_json::json;

use crate::args::kube::{Controller, KubeVerb, Manifests, Place, Release, Set};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Output, words};
use follow::Follower;

pub async fn run(verb: KubeVerb, out: &Output) -> Result<Exit, Error> {
    let (set, verb, no_wait) = match verb {
        KubeVerb::Controller(args) => return controller(args).await,
        KubeVerb::Manifests(args) => return manifests(args, out),
        KubeVerb::Release(args) => return release(&args, out).await,
        KubeVerb::Status(set) => return status(&set, out).await,
        KubeVerb::Wait(set) => (set, None, false),
        KubeVerb::Promote { steer, all: false } => (steer.set, Some(Verb::Promote), steer.no_wait),
        KubeVerb::Promote { steer, all: true } => (steer.set, Some(Verb::PromoteAll), steer.no_wait),
        KubeVerb::Pause { set, .. } => (set, Some(Verb::Pause), true),
        KubeVerb::Resume(steer) => (steer.set, Some(Verb::Resume), steer.no_wait),
        KubeVerb::Rollback(steer) => (steer.set, Some(Verb::Rollback), steer.no_wait),
    };
    let subject = Subject::connect(&set).await?;
    let mut interrupt = Interrupt::listen()?;
    let mut follower = Follower::new(&subject, out);
    let seen = match verb {
        Some(verb) => Some(request::ask(&mut follower, verb, &mut interrupt).await?),
        None => None,
    };
    if let Some(seen) = seen.as_ref().filter(|_| no_wait) {
        show::outcome(&subject, &subject.report(seen)?, out);
        return Ok(Exit::SUCCESS);
    }
    interrupt.unless(follower.follow(seen)).await.unwrap_or_else(|| {
        let message = format!("stopped waiting; the rollout of {} keeps running", set.name);
        Err(Error::interrupted(message).hint(format!("follow it with: {}", subject.command("wait"))))
    })
}

/// The set that a verb is about.
struct Subject<'a> {
    sets: Sets,
    name: &'a str,
    place: &'a Place,
}

impl<'a> Subject<'a> {
    async fn connect(set: &'a Set) -> Result<Self, Error> {
        Ok(Self { sets: connect(&set.place).await?, name: &set.name, place: &set.place })
    }

    fn report(&self, seen: &Seen) -> Result<Report, Error> {
        seen.report().ok_or_else(|| {
            let Self { name, .. } = self;
            Error::refused(format!("the StatefulSet {name} has not opted in")).hint(format!(
                "opt it in with: kubectl annotate statefulset {name} {} rollwright/enabled=true",
                self.flags()
            ))
        })
    }

    fn command(&self, verb: &str) -> String {
        format!("rollwright kube {verb} {} {}", self.name, self.flags())
    }

    /// What leads another command to the same cluster and namespace.
    fn flags(&self) -> String {
        let cluster = &self.place.cluster;
        let flags = [
            ("-n", Some(self.sets.namespace().to_owned())),
            ("--kubeconfig", cluster.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("--context", cluster.context.clone()),
        ];
        let written =
            |(flag, value): (_, Option<String>)| Some(format!("{flag} {}", words::shell_word(&value?)));
        flags.into_iter().filter_map(written).collect::<Vec<_>>().join(" ")
    }
}

async fn connect(Place { namespace, cluster }: &Place) -> Result<Sets, Error> {
    Ok(Sets::connect(cluster.kubeconfig.clone(), cluster.context.clone(), namespace.clone()).await?)
}

async fn status(set: &Set, out: &Output) -> Result<Exit, Error> {
    let subject = Subject::connect(set).await?;
    let report = subject.report(&subject.sets.get(&set.name).await?)?;
    show::status(&subject, &report, out);
    Ok(Exit::SUCCESS)
}

async fn release(args: &Release, out: &Output) -> Result<Exit, Error> {
    let sets = connect(&args.place).await?;
    let namespace = sets.namespace();
    let names = match &args.name {
        Some(name) => vec![name.clone()],
        None => sets.managed().await?,
    };
    let mut released = Vec::new();
    for name in names {
        match sets.release(&name).await {
            Ok(true) => {
                out.say(format!("{namespace}/{name} has opted out, and has its own partition back"));
                released.push(name);
            }
            Ok(false) => {}
            Err(operate::Error::NoSuchSet { .. }) if args.all => {}
            Err(error) if args.all => return Err(Error::unknown(format!("cannot release {name}: {error}"))),
            Err(error) => return Err(error.into()),
        }
    }
    if released.is_empty() {
        out.say(match &args.name {
            Some(name) => format!("nothing to do: {namespace}/{name} has not opted in"),
            None => format!("nothing to do: no StatefulSet in the namespace {namespace} has opted in"),
        });
    }
    if out.is_json() {
        out.document(&json!({"namespace": namespace, "released": released}));
    }
    Ok(Exit::SUCCESS)
}

fn manifests(args: Manifests, out: &Output) -> Result<Exit, Error> {
    if out.is_json() {
        return Err(Error::refused("`kube manifests` prints only YAML"));
    }
    let Manifests { namespace, image, watch_namespace, webhook, prometheus_url } = args;
    if image == LOCAL_IMAGE {
        out.note(format!(
            "no registry has {LOCAL_IMAGE}: build it from the Dockerfile and load it onto the nodes, or give --image"
        ));
    }
    out.verbatim(&Install { namespace, image, watch_namespace, webhook, prometheus_url }.to_yaml());
    Ok(Exit::SUCCESS)
}

async fn controller(args: Controller) -> Result<Exit, Error> {
    crate::logging::init("controller", move || args.log_format, std::io::stderr);
    let options = controller::Options {
        kubeconfig: args.cluster.kubeconfig,
        context: args.cluster.context,
        namespace: args.namespace,
        prometheus_url: args.prometheus_url,
        listen: args.listen,
        webhook_listen: args.webhook_listen,
        webhook_url: args.webhook_url,
        lease_namespace: args.lease_namespace,
        lease_duration: args.lease_duration,
    };
    controller::run(options).await.map(|()| Exit::SUCCESS).map_err(|error| match error {
        controller::Error::Usage(_) | controller::Error::Connect(_) => Error::refused(error),
        _ => Error::unknown(error),
    })
}

impl From<operate::Error> for Error {
    fn from(error: operate::Error) -> Self {
        match error {
            operate::Error::NoSuchSet { .. } | operate::Error::Connect(_) => Self::refused(error),
            _ => Self::unknown(error),
        }
    }
}
