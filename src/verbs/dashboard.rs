//! `dashboard`: serves the pages on loopback until it is interrupted.

use std::io::{self, ErrorKind};
use std::time::Duration;

use dashboard::{Daemon, Dashboard, Lines, TOKEN_LIFE};
use futures_util::{StreamExt, stream};
use model::Millis;
use model::api::{self, ApiError};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::client::{Client, ClientError};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::target::Target;
use crate::{args, launch};

pub async fn run(args: &args::Dashboard, target: Target, out: &Output) -> Result<Exit, Error> {
    if launch::find(&target).await?.is_none() {
        out.warn(&format!("{}; the pages will show it once it runs", target.no_daemon().message));
    }
    let server = match (target.remote, &target.data_dir) {
        (Some(remote), _) => remote.host().to_owned(),
        (_, Some(_)) => model::host::name(),
        _ => target.client.transport.to_string(),
    };
    let port = args.port.unwrap_or(0);
    let (dashboard, serving) = Dashboard::bind(port, Api(target.client), server)
        .await
        .map_err(|cause| cannot_listen(port, &cause))?;
    let mut interrupt = Interrupt::listen()?;
    let mut signalled = signal(SignalKind::user_defined1()).map_err(Error::unknown)?;
    let mut entered = watch_for_enter();
    let announce = || {
        let url = dashboard
            .sign_in_url()
            .map_err(|cause| Error::unknown(format!("cannot make a token: {cause}")))?;
        if out.is_json() {
            out.record(&serde_json::json!({ "url": url }));
        } else {
            out.say(Line::styled(Style::Strong, url));
        }
        Ok::<_, Error>(())
    };
    announce()?;
    out.note(format!("This address signs one browser in, within {}.", Millis::from(TOKEN_LIFE)));
    out.note(format!(
        "For another, press Enter or run `kill -USR1 {}`. Ctrl-C ends the dashboard.",
        std::process::id()
    ));
    let work = async {
        let mut serving = std::pin::pin!(serving);
        loop {
            tokio::select! {
                never = &mut serving => match never {},
                Some(()) = signalled.recv() => announce()?,
                Some(()) = entered.recv() => announce()?,
            }
        }
    };
    interrupt.unless(work).await.unwrap_or(Ok(Exit::SUCCESS))
}

fn cannot_listen(port: u16, cause: &io::Error) -> Error {
    let message = format!("cannot listen on 127.0.0.1:{port}: {cause}");
    match cause.kind() {
        ErrorKind::AddrInUse | ErrorKind::PermissionDenied => {
            Error::refused(message).hint("give another --port, or none for any free one")
        }
        _ => Error::unknown(message),
    }
}

/// Only at a terminal: any other input may be the rest of a script.
fn watch_for_enter() -> mpsc::Receiver<()> {
    let (tell, entered) = mpsc::channel(1);
    std::thread::spawn(move || {
        let (input, mut typed) = (io::stdin(), [0; 1024]);
        while rustix::termios::isatty(&input) {
            if matches!(poll(&mut [PollFd::new(&input, PollFlags::IN)], None), Err(cause) if cause != Errno::INTR)
            {
                return;
            }
            // A job in the background that reads its terminal is stopped.
            if rustix::termios::tcgetpgrp(&input).is_ok_and(|group| group != rustix::process::getpgrp()) {
                std::thread::sleep(Duration::from_millis(250));
                continue;
            }
            match rustix::io::read(&input, &mut typed) {
                Ok(1..) => drop(tell.try_send(())),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(0) | Err(_) => return,
            }
        }
    });
    entered
}

struct Api(Client);

impl Daemon for Api {
    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.0.get(path).await.map_err(plain)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<T, ApiError> {
        self.0.post(path, body).await.map_err(plain)
    }

    async fn lines<T: DeserializeOwned + Send + 'static>(&self, path: &str) -> Result<Lines<T>, ApiError> {
        let lines = self.0.lines(path).await.map_err(plain)?;
        let values = stream::try_unfold(lines, |mut lines| async move {
            Ok(lines.next().await.map_err(plain)?.map(|value| (value, lines)))
        });
        Ok(values.boxed())
    }
}

fn plain(error: ClientError) -> ApiError {
    match error {
        ClientError::Api(error) => error,
        ClientError::Unreadable(_) => ApiError::internal(error),
        _ => {
            let outage = crate::remote::current().and_then(|remote| remote.outage());
            ApiError::new(api::ErrorKind::Unavailable, outage.unwrap_or_else(|| error.to_string()))
        }
    }
}
