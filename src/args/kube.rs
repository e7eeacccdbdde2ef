//! The arguments of `kube`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use kubernetes::manifests::LOCAL_IMAGE;

#[derive(Debug, Subcommand)]
pub enum KubeVerb {
    /// Run the controller in the foreground
    Controller(Controller),
    /// Print the YAML that installs the controller
    Manifests(Manifests),
    /// Show a StatefulSet's latest rollout
    Status(Set),
    /// Follow a StatefulSet's latest rollout and exit with its code
    Wait(Set),
    /// Pass the canary's present step, and wait for the outcome
    Promote {
        #[command(flatten)]
        steer: Steer,
        /// Skip the remaining steps too
        #[arg(long)]
        all: bool,
    },
    /// Hold the rollout; pods that are on their way finish
    Pause {
        #[command(flatten)]
        set: Set,
        /// Accepted as for the other verbs: `pause` waits only for the controller's answer
        #[arg(long, hide = true)]
        no_wait: bool,
    },
    /// Go on with a paused rollout, and wait for the outcome
    Resume(Steer),
    /// Go back to the last good template, and wait for the outcome
    Rollback(Steer),
    /// Opt StatefulSets out and give their partitions back; needs no controller
    Release(Release),
}

#[derive(Debug, Args)]
pub struct Cluster {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, Args)]
pub struct Place {
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Debug, Args)]
pub struct Set {
    /// A StatefulSet
    #[arg(value_parser = set_name)]
    pub name: String,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Debug, Args)]
pub struct Steer {
    #[command(flatten)]
    pub set: Set,
    /// Return as soon as the controller has answered
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Debug, Args)]
pub struct Release {
    /// A StatefulSet
    #[arg(value_parser = set_name, required_unless_present = "all")]
    pub name: Option<String>,
    /// Every StatefulSet of the namespace that has opted in
    #[arg(long, conflicts_with = "name")]
    pub all: bool,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Debug, Args)]
pub struct Controller {
    /// Watch only this namespace [default: all]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The Prometheus server that checks ask
    #[arg(long, value_name = "URL", value_parser = url)]
    pub prometheus_url: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9440")]
    pub listen: SocketAddr,
    /// Where to serve the webhook [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    pub webhook_listen: Option<SocketAddr>,
    /// Where the API server reaches the webhook, for a controller outside the cluster
    #[arg(long, value_name = "URL", requires = "webhook_listen", value_parser = url)]
    pub webhook_url: Option<String>,
    /// The namespace of the Lease and of the webhook's Secret [default: the pod's own, or rollwright]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub lease_namespace: Option<String>,
    /// How long a leader may be silent before another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    pub lease_duration: Duration,
    /// The form of its log, on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = super::settings::log_format())]
    pub log_format: model::api::LogFormat,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Debug, Args)]
pub struct Manifests {
    /// Where the controller runs
    #[arg(short, long, default_value = "rollwright", value_parser = namespace)]
    pub namespace: String,
    /// An image that you have built from the Dockerfile; none is published
    #[arg(long, default_value = LOCAL_IMAGE, value_parser = image)]
    pub image: String,
    /// Watch only this namespace, with rights in no other [default: all]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub watch_namespace: Option<String>,
    /// Add the webhook that parks the partition again when a write resets it
    #[arg(long)]
    pub webhook: bool,
    /// The Prometheus server that checks ask
    #[arg(long, value_name = "URL", value_parser = url)]
    pub prometheus_url: Option<String>,
}

impl KubeVerb {
    pub fn only_prints(&self) -> bool {
        matches!(self, Self::Manifests(_) | Self::Status(_))
    }
}

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_label(text) && text.len() <= 63;
    is_valid
        .then(|| text.to_owned())
        .ok_or("a namespace is up to 63 lower-case letters, digits and inner dashes")
}

/// Also as kubectl writes it.
fn set_name(text: &str) -> Result<String, &'static str> {
    let kinds = ["sts/", "statefulset/", "statefulsets/", "statefulset.apps/"];
    let name = kinds.iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    let is_valid = name.split('.').all(is_label) && name.len() <= 253;
    is_valid
        .then(|| name.to_owned())
        .ok_or("a StatefulSet's name is lower-case letters, digits and inner dashes")
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.to_owned()).ok_or("give an image, as in registry.example.com/rollwright:1")
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_web = |uri: hyper::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    let is_valid = text.parse().is_ok_and(is_web);
    is_valid.then(|| text.to_owned()).ok_or("give a URL that starts with http:// or https://")
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    duration.filter(|duration| allowed.contains(duration)).ok_or("give a duration from 1s to 1h, as in 15s")
}
