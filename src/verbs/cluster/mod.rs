//! `cluster`: a file for each verb.

mod backup;
mod confirm;
mod init;
mod moving;
mod restore;
pub mod status;
mod token;

use crate::args::cluster::ClusterVerb;
use crate::args::storage::StorageVerb;
use crate::error::{Error, Exit};
use crate::output::Output;
use crate::target::Target;

pub async fn run(verb: ClusterVerb, target: &Target, out: &Output) -> Result<Exit, Error> {
    match verb {
        ClusterVerb::Init(args) => init::run(args, target, out).await,
        ClusterVerb::Status => status::run(target, out).await,
        ClusterVerb::Storage(StorageVerb::Move(shared)) => moving::run(shared, target, out).await,
        ClusterVerb::Storage(StorageVerb::Backup { file }) => backup::run(&file, target, out).await,
        ClusterVerb::Storage(StorageVerb::Restore { file, shared }) => {
            restore::run(&file, shared, target, out).await
        }
        ClusterVerb::Storage(StorageVerb::Confirm { stacks }) => confirm::run(stacks, target, out).await,
        ClusterVerb::Token(verb) => token::run(verb, target, out).await,
    }
}
