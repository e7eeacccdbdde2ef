//! `daemon set`.

use model::api::{DaemonSettings, LogFormat, SettingsChange};

use crate::args::Settings;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::launch::{self, Ensured};
use crate::output::{Line, Output, Style, table};
use crate::target::Target;

pub async fn run(args: &Settings, target: &Target, out: &Output) -> Result<Exit, Error> {
    let change =
        SettingsChange { metrics: args.metrics.map(|metrics| metrics.0), log_format: args.log_format };
    let Ensured { status, started } = launch::ensure(target).await?;
    let asked = retry(out, async || target.client.patch("/v1/daemon/settings", &change).await).await;
    if asked.is_err() && started && status.node.is_none() && status.stacks == 0 {
        let _ = super::daemon::shut_down(target).await;
    }
    let settings: DaemonSettings = asked?;
    if started {
        out.note(format!("started the daemon (pid {})", status.pid));
    }
    if out.is_json() {
        out.document(&settings);
    } else {
        let rows =
            facts(&settings).map(|(label, value)| vec![Line::styled(Style::Faint, label), value.into()]);
        out.say_all(table(&[], rows));
    }
    if let Some(address) = change.metrics.and(settings.metrics).filter(|address| !address.ip().is_loopback())
    {
        out.warn(&format!(
            "whoever can reach {address} sees the names of your stacks, services, nodes and webhooks, and their traffic"
        ));
    }
    Ok(Exit::SUCCESS)
}

/// As `daemon status` shows them too.
pub fn facts(settings: &DaemonSettings) -> [(&'static str, String); 2] {
    let metrics = settings.metrics.map_or("off".to_owned(), |address| format!("http://{address}/metrics"));
    let format = match settings.log_format {
        LogFormat::Text => "text",
        LogFormat::Json => "json",
    };
    [("metrics", metrics), ("log format", format.to_owned())]
}
