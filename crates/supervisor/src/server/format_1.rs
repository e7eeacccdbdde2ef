//! What a supervisor of the first release leaves to the next.

use ipc::DataDir;
use model::api::{LogQuery, Stream};
use serde_json::Value;
use tempfile::TempDir;

use super::record::{self, Files};
use super::traffic::Stored;
use super::upgrade::Handover;
use crate::frozen;

fn old() -> (TempDir, DataDir) {
    let folder = tempfile::tempdir().unwrap();
    frozen::lay(folder.path());
    let data_dir = DataDir::new(folder.path()).unwrap();
    (folder, data_dir)
}

#[test]
fn a_record_opens_whole_with_the_line_that_the_child_added() {
    let (_folder, data_dir) = old();
    let instances = record::list(&data_dir).unwrap();
    assert_eq!(instances, ["shop.web.1.7".parse().unwrap()]);
    let text = frozen::text("run/instances/shop.web.1.7.record");
    let mut stored: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    stored["pid"] = 4711.into();
    frozen::assert_whole(&stored, Files::new(&data_dir, &instances[0]).load().unwrap());
}

#[test]
fn the_listeners_and_a_handover_open_whole() {
    frozen::assert_reads_as::<Stored>(&frozen::json("run/listeners.json"));
    frozen::assert_reads_as::<Handover>(&frozen::json("handover.json"));
}

#[test]
fn a_rotated_log_opens_whole() {
    let (_folder, data_dir) = old();
    let mut lines = crate::logs::read(data_dir, "shop".parse().unwrap(), LogQuery::default());
    let read = std::iter::from_fn(|| lines.blocking_recv()).map(|line| (line.at.0, line.stream, line.text));
    let written = [
        (1_798_624_803_250, Stream::Stdout, "listening on 80".to_owned()),
        (1_798_624_805_250, Stream::Stderr, "out of luck".to_owned()),
    ];
    assert_eq!(Vec::from_iter(read), written);
}
