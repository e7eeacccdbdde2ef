//! What the benchmarks share.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// In milliseconds.
pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work()?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}

/// The least, the median and the greatest.
pub fn spread(mut times: Vec<f64>) -> [f64; 3] {
    times.sort_by(f64::total_cmp);
    [0, times.len() / 2, times.len() - 1].map(|index| times[index])
}

pub fn compile_app(binary: &Path, flags: &[&str]) -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/app/main.rs");
    let mut rustc = Command::new("rustc");
    output(rustc.args(flags).args(["--edition=2024", "-O", "-o"]).arg(binary).arg(source)).map(drop)
}

pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().map_err(|cause| format!("{command:?}: {cause}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return Err(format!("{command:?}: {}\n{said}", output.status).into());
    }
    Ok(output.stdout)
}
