//! Runs a healthcheck's command so that none of its process group is left behind.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use model::Millis;
use model::instance::{EndCause, Exit};
use supervisor::Spawn;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::probe::{OUTPUT_BYTES, Outcome};

/// Leads the command's process group, and kills it when its input closes. That happens however we
/// let go: on return, when the future is dropped, and when the daemon is killed or replaces itself.
const WARDEN: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";

pub async fn run_check(spawn: Spawn, timeout: Millis) -> Outcome {
    let mut warden = Command::new("/bin/sh");
    warden.args(["-c", WARDEN]).env_clear().current_dir("/").process_group(0);
    let mut warden = match warden.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        Ok(warden) => warden,
        Err(error) => return Outcome::Unknown(format!("cannot run the healthcheck: /bin/sh: {error}")),
    };
    let outcome = match start(&spawn, &warden) {
        Ok((child, output)) => finish(child, output, timeout).await,
        Err(error) => {
            let program = spawn.command.first().map_or("", String::as_str);
            Outcome::of_error(&error, format!("cannot run the healthcheck {program:?}: {error}"))
        }
    };
    // This closes its input first.
    let _ = warden.wait().await;
    outcome
}

fn start(spawn: &Spawn, warden: &Child) -> io::Result<(Child, pipe::Receiver)> {
    let (program, arguments) = spawn.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let group = warden.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
    let (reader, writer) = io::pipe()?;
    let output = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&spawn.environment).current_dir(&spawn.working_dir);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // It may leave the group, as `timeout` and `setsid` do.
    Ok((command.process_group(group).kill_on_drop(true).spawn()?, output))
}

async fn finish(mut child: Child, mut pipe: pipe::Receiver, timeout: Millis) -> Outcome {
    let mut output = Vec::new();
    let mut keep = |chunk: &[u8]| output.extend(chunk.iter().take(OUTPUT_BYTES - output.len()));
    let mut chunk = vec![0; 4096];
    let waited = tokio::time::timeout(timeout.into(), async {
        loop {
            tokio::select! {
                status = child.wait() => return status,
                read = pipe.read(&mut chunk) => match read {
                    Ok(0) | Err(_) => return child.wait().await,
                    Ok(length) => keep(&chunk[..length]),
                },
            }
        }
    })
    .await;
    // A grandchild may hold the pipe open, so take what is there without waiting for its end.
    let length = rustix::io::read(&pipe, &mut chunk[..]).unwrap_or(0);
    keep(&chunk[..length]);
    let what = match waited {
        Ok(Ok(status)) if status.success() => return Outcome::Passed,
        Ok(Ok(status)) => {
            let exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
            EndCause::Exited(exit.unwrap_or(Exit::Unknown)).to_string()
        }
        Ok(Err(error)) => return Outcome::Unknown(format!("cannot wait for the healthcheck: {error}")),
        Err(_) => format!("timed out after {timeout}"),
    };
    Outcome::failed(&format!("the healthcheck {what}"), &output)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;

    const LONG: Millis = Millis::seconds(600);

    fn shell(script: &str, folder: &Path) -> Spawn {
        Spawn {
            instance: "shop.web.1.1".parse().unwrap(),
            command: ["/bin/sh", "-c", script].map(String::from).into(),
            environment: [("PATH", "/usr/bin:/bin"), ("WORD", "hi")]
                .map(|(k, v)| (k.into(), v.into()))
                .into(),
            working_dir: folder.into(),
        }
    }

    async fn until(condition: impl Fn() -> bool) {
        let wait = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
    }

    async fn until_dead(pid_file: &Path) {
        let stat = format!("/proc/{}/stat", std::fs::read_to_string(pid_file).unwrap().trim());
        until(|| std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))).await;
    }

    #[tokio::test]
    async fn a_failure_carries_the_code_and_bounded_output() {
        let outcome = run_check(shell("echo $WORD; pwd >&2; exit 3", Path::new("/")), LONG).await;
        assert_eq!(outcome, Outcome::Failed("the healthcheck exited with code 3: hi /".into()));
        let flood = run_check(shell("yes | head -c 1000000; exit 1", Path::new("/")), LONG).await;
        assert!(matches!(flood, Outcome::Failed(output) if output.len() < 2 * OUTPUT_BYTES));
    }

    #[tokio::test]
    async fn a_missing_program_fails() {
        let spawn = Spawn { command: vec!["./absent".into()], ..shell("", Path::new("/")) };
        assert!(
            matches!(run_check(spawn, LONG).await, Outcome::Failed(output) if output.contains("./absent"))
        );
    }

    #[tokio::test]
    async fn a_slow_command_times_out() {
        let outcome = run_check(shell("sleep 600", Path::new("/")), Millis(20)).await;
        assert_eq!(outcome, Outcome::Failed("the healthcheck timed out after 20 ms".into()));
    }

    #[tokio::test]
    async fn a_background_child_neither_delays_nor_outlives_the_check() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(run_check(shell("sleep 600 & echo $! > pid", folder.path()), LONG).await, Outcome::Passed);
        until_dead(&folder.path().join("pid")).await;
    }

    #[tokio::test]
    async fn an_abandoned_check_takes_its_children_along() {
        let folder = tempfile::tempdir().unwrap();
        let check = tokio::spawn(run_check(
            shell("sleep 600 & echo $! > new; mv new pid; wait", folder.path()),
            LONG,
        ));
        until(|| folder.path().join("pid").exists()).await;
        check.abort();
        until_dead(&folder.path().join("pid")).await;
    }
}
