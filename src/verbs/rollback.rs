//! `rollback`: go back to an earlier revision. It needs none of that revision's files.

use model::StackName;
use model::api::RollbackRequest;

use crate::args::Rollback;
use crate::error::{Error, Exit};
use crate::follow::{Follower, request_id};
use crate::output::Output;
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Rollback, target: &Target, out: &Output) -> Result<Exit, Error> {
    let request = RollbackRequest { request: request_id(), revision: args.revision };
    super::change(Follower { stack, target, out }, "rollback", &request, args.no_wait).await
}
