//! The arguments of `node`.

use clap::{Args, Subcommand};
use model::NodeName;

use super::cluster::Place;

#[derive(Debug, Subcommand)]
pub enum NodeVerb {
    /// Add this machine to a cluster
    Join(Join),
    /// Take this machine out of its cluster
    Leave {
        /// Also if it has slots, or no manager answers; what runs here is stopped, and data stays
        #[arg(long)]
        force: bool,
    },
    /// List the nodes, and whether each is heard
    Ls,
    /// Set or remove labels, which placement constraints go by
    Label {
        /// The node, as `ls` names it
        name: NodeName,
        /// KEY=VALUE sets one, and KEY- removes it
        #[arg(required = true, value_name = "LABEL", value_parser = label_change)]
        changes: Vec<LabelChange>,
    },
    /// Give a node no new slot; it keeps those that it has
    Pause {
        /// The node, as `ls` names it
        name: NodeName,
    },
    /// Let a paused or drained node get slots again
    Activate {
        /// The node, as `ls` names it
        name: NodeName,
    },
    /// Move a node's slots to others, and wait for that
    Drain {
        /// The node, as `ls` names it
        name: NodeName,
        /// Return as soon as the drain has begun
        #[arg(long)]
        no_wait: bool,
        /// Stateful slots too; they start elsewhere without their data
        #[arg(long)]
        move_stateful: bool,
    },
    /// Remove a node from the cluster, and lock it out
    Rm {
        /// The node, as `ls` names it
        name: NodeName,
        /// Also if it is heard and has slots, or has stateful ones; they start elsewhere without their data
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, Args)]
pub struct Join {
    /// Any manager
    #[arg(value_name = "HOST:PORT")]
    pub address: String,
    /// From `cluster init` or `cluster token create`; --token-file and ROLLWRIGHT_TOKEN keep it out of `ps`
    #[arg(long)]
    pub token: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// For placement constraints; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct LabelChange {
    pub key: String,
    /// `None` removes the label.
    pub value: Option<String>,
}

impl NodeVerb {
    pub fn only_prints(&self) -> bool {
        matches!(self, Self::Ls)
    }

    /// Whether it changes what its machine is, and so must run there.
    pub fn is_about_the_machine(&self) -> bool {
        matches!(self, Self::Join(_) | Self::Leave { .. })
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn label_change(text: &str) -> Result<LabelChange, &'static str> {
    match (label(text), text.strip_suffix('-')) {
        (Ok((key, value)), _) => Ok(LabelChange { key, value: Some(value) }),
        (_, Some(key)) if !key.is_empty() => Ok(LabelChange { key: key.to_owned(), value: None }),
        _ => Err("write KEY=VALUE, or KEY- to remove a label"),
    }
}
