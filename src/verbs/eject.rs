//! `eject`: stop the stack, and leave its data where Docker Compose finds it.

use model::StackName;
use model::api::{EjectRequest, Ejection};

use super::adopt;
use crate::args::Eject;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Eject, target: &Target, out: &Output) -> Result<Exit, Error> {
    if !super::ensure_unless_unused(target).await? {
        return Err(super::never_deployed(stack));
    }
    let path = format!("/v1/stacks/{stack}/eject");
    let request = EjectRequest { dry_run: true, force: args.force };
    let mut ejection: Ejection = retry(out, async || target.client.post(&path, &request).await).await?;
    if args.dry_run || args.force {
        ejection.obstacles.iter().for_each(|obstacle| out.warn(&format!("under Docker Compose: {obstacle}")));
    }
    if !args.dry_run {
        let request = EjectRequest { dry_run: false, ..request };
        // A request that was cut off may have done the work, so that its repeat finds nothing.
        let mut cut_off = false;
        let eject = async || match target.client.post::<Ejection>(&path, &request).await {
            Err(error) if cut_off && error.is_not_found() => Ok(Vec::new()),
            answer => {
                cut_off |= matches!(answer, Err(ClientError::Lost(_)));
                answer.map(|done| done.warnings)
            }
        };
        let Some(warnings) = Interrupt::listen()?.unless(retry(out, eject)).await else {
            let again = target.command(Some(stack), if args.force { "eject --force" } else { "eject" });
            return Err(Error::interrupted(format!(
                "stopped waiting; once {stack} has begun to stop, it goes on"
            ))
            .hint(format!("before you start Docker Compose, finish with: {again}")));
        };
        (ejection.ejected, ejection.warnings) = (true, warnings?);
        ejection.warnings.iter().for_each(|warning| out.warn(warning));
    }
    if out.is_json() {
        out.document(&ejection);
        return Ok(Exit::SUCCESS);
    }
    out.say_all(adopt::volume_lines("volumes", &ejection.volumes));
    let start = format!("docker compose -p {stack} up -d");
    if args.dry_run {
        out.say(format!("{stack} would be stopped and removed, with its data left for: {start}"));
        return Ok(Exit::SUCCESS);
    }
    if ejection.volumes.iter().any(|volume| volume.slot.is_some()) {
        out.say("do not run `docker compose down` first: Compose would lose track of the anonymous volumes");
        out.say("use Compose 2 or later: `docker-compose` 1.x cannot take them over");
    }
    out.say(Line::styled(
        Style::Good,
        format!("ejected {stack}, which is now stopped; start it with: {start}"),
    ));
    Ok(Exit::SUCCESS)
}
