//! Printing a stream from the daemon, across its restarts.

use serde::de::DeserializeOwned;

use crate::client::{ClientError, Outage, RECONNECTING};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::Output;
use crate::target::Target;

pub trait Printer {
    type Value: DeserializeOwned;

    /// Where to read next. It is asked once for each connection.
    fn path(&mut self) -> String;

    /// Whether a stream that follows has had all that was asked for.
    fn is_complete(&self) -> bool {
        false
    }

    /// Whether the value was new.
    fn print(&mut self, value: Self::Value, out: &Output) -> bool;
}

pub async fn run(
    mut printer: impl Printer,
    follow: bool,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    launch::require(target).await?;
    let (mut outage, mut found) = (Outage::default(), false);
    loop {
        let read = async {
            let mut lines = target.client.lines(&printer.path()).await?;
            found = true;
            while let Some(value) = lines.next().await? {
                if printer.print(value, out) {
                    outage.end();
                }
                if out.is_closed() {
                    return Ok(());
                }
            }
            if follow && !printer.is_complete() { Err(ClientError::ended_early()) } else { Ok(()) }
        };
        match read.await {
            Ok(()) => return Ok(Exit::SUCCESS),
            Err(error) if found && error.is_not_found() => {
                out.note(format!("nothing more to follow: {error}"));
                return Ok(Exit::SUCCESS);
            }
            Err(error) => outage.bear(error, || out.note(RECONNECTING)).await?,
        }
    }
}
