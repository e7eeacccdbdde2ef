//! From no daemon and no data folder until the first process answers.

use crate::bench::{Bench, Row};
use crate::children::{Server, free_port, wait_until};
use crate::common::{Result, timed};
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::http::{is_healthy, loopback};
use crate::nomad::Nomad;
use crate::ours::{OURS, Rollwright};
use crate::report::Report;

pub const START: Row =
    Row { name: "cold-start", about: "from nothing running to the first process serving, beside Nomad", run };

const TRIES: usize = 10;

fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut stumbles = 0;
    let mut nomad = || {
        for _ in 0..TRIES {
            match start_nomad(bench)? {
                Some(time) => return Ok(time),
                None => stumbles += 1,
            }
        }
        Err(format!("its client was refused in {TRIES} starts in a row; is the machine busy?").into())
    };
    let series = bench.interleave(7, [(OURS, &mut || start_ours(bench)), ("Nomad", &mut nomad)])?;
    let lead = series[1].median() / series[0].median();
    let finding = report
        .add("Cold start to the first process serving", "ms", series)
        .at_least("Nomad ÷ Rollwright", lead, 10.0)
        .note("Nomad's cold start includes electing itself leader.");
    if stumbles > 0 {
        finding.note(&format!(
            "Starts of Nomad left out, as its client came before its server's key and had to wait: {stumbles}."
        ));
    }
    Ok(())
}

fn one_process(port: u16) -> Service {
    Service { port: Some(port), ..Service::new(Driver::Process, 1, Order::StopFirst) }
}

fn start_ours(bench: &Bench) -> Result<f64> {
    let (mut ours, port) = (Rollwright::new(bench)?, free_port()?);
    let (mut command, mut up) = (ours.user_command(&one_process(port))?, None);
    timed(|| {
        let up = up.insert(Server::start(&mut command, &ours.folder.join("up.log"))?);
        wait_until("the app answers", || match up.status()? {
            Some(status) if !status.success() => Err(format!("up: {status}").into()),
            _ => Ok(is_healthy(loopback(port))),
        })
    })
}

/// None if it stumbled, which would flatter Rollwright.
fn start_nomad(bench: &Bench) -> Result<Option<f64>> {
    let (port, mut nomad) = (free_port()?, None);
    let time = timed(|| {
        let nomad = nomad.insert(Nomad::start(bench)?);
        nomad.submit(&one_process(port))?;
        wait_until("the app answers", || Ok(is_healthy(loopback(port)) || nomad.has_stumbled()))
    })?;
    Ok(nomad.filter(|nomad| !nomad.has_stumbled()).map(|_| time))
}
