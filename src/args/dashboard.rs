//! The flags of `dashboard`.

use clap::Args;

#[derive(Debug, Args)]
pub struct Dashboard {
    /// The port to listen on, always at 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "PORT", value_parser = port)]
    pub port: Option<u16>,
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| match text.contains([':', '.']) {
        true => {
            "give only a port: the dashboard listens on 127.0.0.1 and nowhere else. \
             For another machine's stacks, run it here with --server, or forward its port with `ssh -L`"
        }
        false => "give a number up to 65535",
    })
}
