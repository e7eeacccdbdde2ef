//! The latest report of each row, so that one row can be measured again without the hour that all take.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::bench::Row;
use crate::common::Result;
use crate::report::Report;

pub struct Kept(PathBuf);

impl Kept {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|cause| about(folder, cause))?;
        Ok(Self(folder.into()))
    }

    pub fn save(&self, row: &Row, report: &Report) -> Result<()> {
        let path = self.path(row);
        Ok(fs::write(&path, serde_json::to_vec(report)?).map_err(|cause| about(&path, cause))?)
    }

    /// Of those rows that have one.
    pub fn load(&self, rows: &[Row]) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        for path in rows.iter().map(|row| self.path(row)) {
            match fs::read(&path) {
                Ok(json) => reports.push(serde_json::from_slice(&json).map_err(|cause| about(&path, cause))?),
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => return Err(about(&path, cause).into()),
            }
        }
        Ok(reports)
    }

    fn path(&self, row: &Row) -> PathBuf {
        self.0.join(row.name).with_extension("json")
    }
}

fn about(path: &Path, cause: impl ToString) -> String {
    format!("{}: {}", path.display(), cause.to_string())
}
