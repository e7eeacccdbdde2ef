//! `scale`: resize services until the next `up`.

use std::collections::BTreeMap;

use model::StackName;
use model::api::ScaleRequest;

use crate::args::Scale;
use crate::error::{Error, Exit};
use crate::follow::{Follower, request_id};
use crate::output::Output;
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Scale, target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut replicas = BTreeMap::new();
    for (service, count) in &args.replicas {
        if let Some(other) = replicas.insert(service.clone(), *count).filter(|other| other != count) {
            return Err(Error::refused(format!("{service} is given both {other} and {count} replicas")));
        }
    }
    let request = ScaleRequest { request: request_id(), replicas };
    super::change(Follower { stack, target, out }, "scale", &request, args.no_wait).await
}
