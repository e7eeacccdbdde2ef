//! The flags of `daemon set`.

use std::net::SocketAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use model::api::LogFormat;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("settings").required(true).multiple(true))]
pub struct Settings {
    /// Serve /metrics for Prometheus at IP:PORT, to anyone who can connect; or off
    #[arg(long, value_name = "ADDRESS", group = "settings", value_parser = metrics)]
    pub metrics: Option<Metrics>,
    /// The form of the logs of the daemon, the supervisor and the proxy
    #[arg(long, value_name = "FORMAT", group = "settings", value_parser = log_format())]
    pub log_format: Option<LogFormat>,
}

/// `None` is off.
#[derive(Clone, Copy, Debug)]
pub struct Metrics(pub Option<SocketAddr>);

fn metrics(text: &str) -> Result<Metrics, &'static str> {
    match text {
        "off" => Ok(Metrics(None)),
        _ => text
            .parse()
            .map(|address| Metrics(Some(address)))
            .map_err(|_| "give an IP address and a port, such as 127.0.0.1:9464 or [::1]:9464, or off"),
    }
}

pub fn log_format() -> impl TypedValueParser<Value = LogFormat> {
    PossibleValuesParser::new(["text", "json"])
        .map(|word| if word == "json" { LogFormat::Json } else { LogFormat::Text })
}
