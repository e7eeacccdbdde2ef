//! The arguments of the `cluster` verbs that concern the store.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use model::{Millis, StackName};

use super::cluster::duration;

#[derive(Debug, Subcommand)]
pub enum StorageVerb {
    /// Move the store to etcd and the blobs to S3, so that more managers can join
    #[command(mut_arg("etcd", |etcd| etcd.required(true)))]
    Move(Shared),
    /// Write the store, the blobs and this node's keys to a file
    Backup {
        /// The file to write
        #[arg(id = "backup", value_name = "FILE")]
        file: PathBuf,
    },
    /// Replace the store with a backup; no workload is touched
    Restore {
        /// A file that `backup` wrote
        #[arg(id = "backup", value_name = "FILE")]
        file: PathBuf,
        #[command(flatten)]
        shared: Shared,
    },
    /// Let a restored store take over the stacks that have changed since its backup
    Confirm {
        /// Only these stacks [default: all]
        #[arg(value_name = "STACK")]
        stacks: Vec<StackName>,
    },
}

#[derive(Debug, Args)]
pub struct Shared {
    /// The members of etcd, each as http[s]://HOST:PORT
    #[arg(long, value_name = "URL", value_delimiter = ',', requires = "s3")]
    pub etcd: Vec<String>,
    /// The CA of etcd's certificates [default: this machine's roots]
    #[arg(long, value_name = "FILE", requires = "etcd")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    pub etcd_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
    /// A user of etcd, whose password is in ROLLWRIGHT_ETCD_PASSWORD
    #[arg(long, value_name = "USER", requires = "etcd")]
    pub etcd_user: Option<String>,
    /// What all keys begin with [default: /rollwright/]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    pub etcd_prefix: Option<String>,
    /// http[s]://HOST/BUCKET[/PREFIX], with its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    #[arg(long, value_name = "URL", requires = "etcd")]
    pub s3: Option<String>,
    /// The bucket's region [default: us-east-1]
    #[arg(long, value_name = "REGION", requires = "s3")]
    pub s3_region: Option<String>,
    /// How long a leader that has died keeps its place [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "etcd")]
    pub lease: Option<Millis>,
}
