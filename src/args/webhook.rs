//! The arguments of `webhook`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand};
use model::StackName;
use model::names::WebhookName;
use model::webhook::WebhookEvent;

/// For `--on`: every event that ends a rollout.
const ENDED: &str = "ended";

#[derive(Debug, Subcommand)]
pub enum WebhookVerb {
    /// Have a URL told of rollouts from now on
    Add(Add),
    /// List them, with their last attempts and what is pending or was dropped
    #[command(visible_alias = "list")]
    Ls {
        /// Only the names
        #[arg(short, long)]
        quiet: bool,
    },
    /// Remove one, with its pending deliveries
    #[command(visible_alias = "remove")]
    Rm {
        /// The webhook
        name: WebhookName,
    },
    /// Send one a test message, and show what its receiver answers
    Test {
        /// The webhook
        name: WebhookName,
    },
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("address").required(true))]
// clap would put the group before the name.
#[command(override_usage = "rollwright webhook add [OPTIONS] <NAME> <URL|--url-file <FILE>>")]
pub struct Add {
    /// What to call it in `ls`, logs and metrics
    pub name: WebhookName,
    /// Where to POST each event, over http or https
    #[arg(group = "address")]
    pub url: Option<String>,
    /// Read the URL from a file, to keep it out of the shell's history
    #[arg(long, value_name = "FILE|-", group = "address")]
    pub url_file: Option<PathBuf>,
    /// Only this stack's rollouts; repeatable [default: every stack's]
    #[arg(long = "stack", value_name = "STACK", value_delimiter = ',')]
    pub stacks: Vec<StackName>,
    /// Only these events, where `ended` stands for the five outcomes [default: all]
    #[arg(long, value_name = "EVENT,..", value_delimiter = ',', value_parser = events())]
    pub on: Vec<Events>,
    /// Sign each request, as Standard Webhooks does, with the `whsec_` secret in this file
    #[arg(long, value_name = "FILE|-")]
    pub signing_secret_file: Option<PathBuf>,
    /// Send the headers in this file, one `Name: value` on each line
    #[arg(long, value_name = "FILE|-")]
    pub headers_file: Option<PathBuf>,
    /// If it exists, replace all its settings with these, and keep its pending deliveries
    #[arg(long)]
    pub replace: bool,
}

/// What one word of `--on` stands for.
#[derive(Clone, Debug)]
pub struct Events(pub Vec<WebhookEvent>);

fn events() -> impl TypedValueParser<Value = Events> {
    let words = WebhookEvent::ALL.map(WebhookEvent::as_str).into_iter().chain([ENDED]);
    PossibleValuesParser::new(words).map(|word| {
        let is_meant = |event: &WebhookEvent| word == event.as_str() || (word == ENDED && event.is_ending());
        Events(WebhookEvent::ALL.into_iter().filter(is_meant).collect())
    })
}
