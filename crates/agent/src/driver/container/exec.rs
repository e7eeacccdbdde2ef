//! Runs a short command in a container: a healthcheck's, or one of our own.

use std::sync::Arc;
use std::time::Duration;

use docker::exec::{self, Exec};
use docker::frames::Frames;
use docker::{Engine, EngineError};
use http_body_util::BodyExt;
use model::{InstanceId, Millis, SlotKey};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::pid::Process;
use super::{ContainerDriver, Ledger, Life, lock};
use crate::probe::{OUTPUT_BYTES, Outcome};

/// For the engine's own part, which the healthcheck's timeout does not cover.
const ENGINE_WITHIN: Duration = Duration::from_secs(30);
/// How often a slow exec is asked whether its time has begun. It may get that much more.
const LAUNCH_STEP: Duration = Duration::from_millis(250);
/// With this many left running in a container, its healthcheck fails without another.
const HUNG_AT_MOST: usize = 2;
/// Codes from here up are also what a command gets when its container ends under it.
const FIRST_ODD_CODE: i32 = 126;
/// For the ledger to hear that the container has ended, and then for the watch to be dropped.
const END_WITHIN: Duration = Duration::from_millis(500);

enum Verdict {
    Code(i32),
    TimedOut,
}

pub async fn in_time<T>(
    engine: &Engine,
    call: impl Future<Output = Result<T, EngineError>>,
) -> Result<T, EngineError> {
    timeout(ENGINE_WITHIN, call).await.map_err(|error| engine.unknown(error))?
}

async fn state(engine: &Engine, exec: &str) -> Result<Exec, EngineError> {
    in_time(engine, Exec::of(engine, exec)).await
}

/// Whether a command of our own exits with 0. It does not if the container cannot run it.
pub async fn passes(engine: &Engine, container: &str, body: Value) -> Result<bool, EngineError> {
    let ran = async {
        let exec = in_time(engine, exec::create(engine, container, body)).await?;
        run(engine, &exec, ENGINE_WITHIN.into(), &mut Vec::new()).await
    };
    match ran.await {
        Err(error) if !error.is_unknown() => Ok(false),
        ran => Ok(ran?.code() == Some(0)),
    }
}

/// The container, if a command can run in it.
fn usable(ledger: &Ledger, id: &InstanceId) -> Option<String> {
    let entry = ledger.started(id).filter(|entry| entry.dying_since().is_none())?;
    let life = &entry.container.run.as_ref()?.life;
    matches!(life, Life::Running { is_paused: false, .. }).then(|| entry.container.id.clone())
}

/// The longest that a check of a healthy container is put off.
const MAKES_WAY_FOR: Duration = Duration::from_secs(3);

impl ContainerDriver {
    pub fn set_judged(&self, key: &SlotKey, is_judged: bool) {
        self.judged.send_if_modified(
            |judged| if is_judged { judged.insert(key.clone()) } else { judged.remove(key) },
        );
    }

    /// An exec costs the engine a fifth of what a start does, so routine checks wait while containers start.
    /// Those that a rollout's verdict rests on never do.
    pub async fn make_way(&self, key: &SlotKey) {
        let mut judged = self.judged.subscribe();
        tokio::select! {
            _ = judged.wait_for(|judged| judged.contains(key)) => {}
            _ = timeout(MAKES_WAY_FOR, self.lull()) => {}
        }
    }

    pub async fn check(self: &Arc<Self>, id: &InstanceId, command: &[String], limit: Millis) -> Outcome {
        loop {
            let engine = self.connected().await.engine;
            let Some(container) = usable(&self.ledger(), id) else {
                // That is no failure of the probe. The watch is dropped once the agent has heard of it.
                self.until(|ledger| usable(ledger, id).is_some()).await;
                continue;
            };
            let mut output = Vec::new();
            let verdict = self.exec(&engine, id, &container, command, limit, &mut output).await;
            let may_have_ended = match verdict {
                Ok(Verdict::Code(0)) => return Outcome::Passed,
                Ok(Verdict::Code(code)) => code >= FIRST_ODD_CODE,
                Ok(Verdict::TimedOut) | Err(_) => true,
            };
            if may_have_ended {
                let _ = timeout(END_WITHIN, self.until(|ledger| usable(ledger, id).is_none())).await;
                if let Err(error) = in_time(&engine, self.refresh(&engine, id, &container)).await {
                    self.doubt();
                    return Outcome::Unknown(format!("cannot run the healthcheck: {error}"));
                }
            }
            return match verdict {
                _ if usable(&self.ledger(), id).is_none() => continue,
                Ok(Verdict::Code(code)) => {
                    Outcome::failed(&format!("the healthcheck exited with code {code}"), &output)
                }
                Ok(Verdict::TimedOut) => {
                    Outcome::failed(&format!("the healthcheck timed out after {limit}"), &output)
                }
                Err(error) => Outcome::Unknown(format!("cannot run the healthcheck: {error}")),
            };
        }
    }

    /// Keeps a probe that failed from counting while the engine is away, or the container is ending.
    pub async fn excuse(&self, id: &InstanceId, outcome: Outcome) -> Outcome {
        let Outcome::Failed(output) = outcome else { return outcome };
        if self.connection().is_none() {
            return Outcome::Unknown(output);
        }
        if usable(&self.ledger(), id).is_none() {
            tokio::time::sleep(END_WITHIN).await;
            return Outcome::Unknown(output);
        }
        Outcome::Failed(output)
    }

    async fn exec(
        &self,
        engine: &Engine,
        id: &InstanceId,
        container: &str,
        command: &[String],
        limit: Millis,
        output: &mut Vec<u8>,
    ) -> Result<Verdict, EngineError> {
        if self.still_hung(engine, id).await? >= HUNG_AT_MOST {
            output.extend(b"earlier runs of it have yet to end");
            return Ok(Verdict::TimedOut);
        }
        let exec = in_time(engine, exec::create(engine, container, json!({ "Cmd": command }))).await?;
        let last = run(engine, &exec, limit, output).await?;
        if let Some(code) = last.code() {
            return Ok(Verdict::Code(code));
        }
        // The engine has no call that ends an exec.
        if !Process::open(last.pid, container).is_some_and(|process| process.kill()) {
            lock(&self.hung).entry(id.clone()).or_default().push(exec);
        }
        Ok(Verdict::TimedOut)
    }

    async fn still_hung(&self, engine: &Engine, id: &InstanceId) -> Result<usize, EngineError> {
        let Some(execs) = lock(&self.hung).get(id).cloned() else { return Ok(0) };
        let mut hung = Vec::new();
        for exec in execs {
            match state(engine, &exec).await {
                Err(error) if error.is_not_found() => {}
                state => hung.extend(state?.running.then_some(exec)),
            }
        }
        let count = hung.len();
        lock(&self.hung).insert(id.clone(), hung);
        Ok(count)
    }
}

/// Returns the state of the exec once it has ended or has had its time.
async fn run(engine: &Engine, exec: &str, limit: Millis, output: &mut Vec<u8>) -> Result<Exec, EngineError> {
    let mut answer = in_time(engine, exec::start(engine, exec)).await?;
    let mut read = std::pin::pin!(async {
        let mut frames = Frames::default();
        while let Some(Ok(chunk)) = answer.frame().await {
            frames.push(chunk.data_ref().map_or(&[], |data| &data[..]));
            while let Some((_, bytes)) = frames.take() {
                output.extend(bytes.iter().take(OUTPUT_BYTES - output.len()));
            }
        }
    });
    // The engine answers before it starts the command, which on a busy machine takes a while.
    let (began, mut has_launched) = (Instant::now(), false);
    while timeout(if has_launched { limit.into() } else { LAUNCH_STEP }, &mut read).await.is_err() {
        let now = state(engine, exec).await?;
        if has_launched || now.exit_code.is_some() {
            return Ok(now);
        }
        has_launched = now.pid != 0;
        if !has_launched && began.elapsed() > ENGINE_WITHIN {
            return Err(engine.unknown("it does not start the command"));
        }
    }
    let last = state(engine, exec).await?;
    if last.exit_code.is_none() {
        return Err(engine.unknown("the command's output broke off"));
    }
    Ok(last)
}
