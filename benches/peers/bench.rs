//! What a row is, and what it is given.

use std::fs;
use std::path::PathBuf;

use crate::children::check_interrupt;
use crate::common::Result;
use crate::report::{Report, Series, figure};

/// One piece of work. It runs in a process of its own, in the [sandbox](crate::sandbox).
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    /// What it has added to the report is kept if it then fails.
    pub run: fn(&Bench, &mut Report) -> Result<()>,
}

pub struct Bench {
    /// The Rollwright under test.
    pub binary: PathBuf,
    /// tests/app, optimised and static. Its one argument is a folder that it may write to.
    pub app: PathBuf,
    pub seed: u64,
    pub scratch: PathBuf,
    pub asked_rounds: Option<usize>,
    pub quick: bool,
}

/// A name, and one turn, which gives one sample.
pub type Side<'a> = (&'a str, &'a mut dyn FnMut() -> Result<f64>);

impl Bench {
    pub fn rounds(&self, usual: usize) -> usize {
        self.asked_rounds.unwrap_or(self.size(usual, 1))
    }

    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// A new folder on a real disk, which is deleted after the row.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        fs::create_dir_all(&self.scratch)?;
        let folder = tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&self.scratch)?;
        Ok(folder.keep())
    }

    /// The sides take turns, so that all meet the same noise, and each round begins with the next one.
    pub fn interleave<const N: usize>(
        &self,
        usual_rounds: usize,
        mut sides: [Side; N],
    ) -> Result<[Series; N]> {
        let all = self.interleave_all(usual_rounds, &mut sides)?;
        Ok(std::array::from_fn(|index| all[index].clone()))
    }

    /// The same for any number of sides.
    pub fn interleave_all(&self, usual_rounds: usize, sides: &mut [Side]) -> Result<Vec<Series>> {
        let (rounds, count) = (self.rounds(usual_rounds), sides.len());
        let mut all = Vec::from_iter(sides.iter().map(|(name, _)| Series::new(name, Vec::new())));
        for round in 0..rounds {
            for index in (0..count).map(|turn| (round + turn) % count) {
                check_interrupt()?;
                let name = sides[index].0;
                let sample = (sides[index].1)().map_err(|cause| format!("{name}: {cause}"))?;
                eprintln!("   round {} of {rounds}: {name} {}", round + 1, figure(sample));
                all[index].samples.push(sample);
            }
        }
        Ok(all)
    }
}
