//! Runs a verb on the server, as it was typed. It is for those that are about that machine itself.

use std::io::{self, ErrorKind, IsTerminal};

use super::Server;
use super::errand::Errand;
use super::login::{Login, SSH_FAILED, Use};
use crate::args::{Common, Verb};
use crate::error::{Error, Exit};
use crate::project;

/// As a shell reports a command whose reader has left.
const BROKEN_PIPE: Exit = Exit(141);

pub async fn run(server: &Server, common: &Common, verb: &Verb) -> Result<Exit, Error> {
    let mut errand =
        Errand { stack: common.project_name.clone(), ..server.errand(std::env::args_os().skip(1).collect()) };
    let mut purpose = Use::Command;
    if let Verb::Exec(exec) = verb {
        errand.stack = Some(project::name(common)?.to_string());
        let own = exec.env.iter().filter(|given| !given.contains('='));
        errand.variables = own.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect();
        let terminal = !exec.no_tty && io::stdin().is_terminal() && io::stdout().is_terminal();
        purpose = Use::Interactive { terminal };
    }
    let Login { mut ssh, mut output, .. } = Login::start(server, &errand, purpose).await?;
    if let Err(cause) = tokio::io::copy(&mut output, &mut tokio::io::stdout()).await {
        ssh.stop().await;
        let error = || Error::unknown(format!("cannot write the output: {cause}"));
        return (cause.kind() == ErrorKind::BrokenPipe).then_some(BROKEN_PIPE).ok_or_else(error);
    }
    // The command of `exec` may exit with ssh's code itself.
    let code = ssh.wait().await.and_then(|status| status.code());
    let code = code.filter(|code| *code != SSH_FAILED || purpose != Use::Command);
    code.and_then(|code| code.try_into().ok()).map(Exit).ok_or_else(|| {
        Error::unknown(format!("the connection to {} was lost before the command ended", server.address))
    })
}
