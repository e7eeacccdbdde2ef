//! Tells a start after an outage, such as a reboot, from one after which only the daemon was away.
//!
//! `run/boot` holds the id of the boot for as long as the records need not be told of an outage.

use std::fs;
use std::path::PathBuf;

use ipc::DataDir;
use model::Timestamp;

use super::records::Records;
use crate::resolver::SlotRecord;

fn marker(data_dir: &DataDir) -> PathBuf {
    data_dir.run().join("boot")
}

fn excuse(data_dir: &DataDir) -> PathBuf {
    data_dir.run().join("helpers-ended")
}

/// For a daemon that finds no helper as it starts. Whatever took all of them has likely taken the instances.
pub fn note_helpers_missing(data_dir: &DataDir) {
    if fs::remove_file(excuse(data_dir)).is_err() {
        expect(data_dir);
    }
}

/// The next daemon takes it that there was one, even if the boot's id stays, as in a soft reboot.
pub(super) fn expect(data_dir: &DataDir) {
    let _ = fs::remove_file(marker(data_dir));
}

/// For a daemon that is asked to stop, and whose helpers have ended as they had nothing to hold.
pub fn note_helpers_ended(data_dir: &DataDir) {
    let _ = fs::write(excuse(data_dir), "");
}

pub(super) fn tell_records(data_dir: &DataDir, records: &mut Records, slots: &mut [SlotRecord]) {
    let boot = ipc::boot_id().unwrap_or_default();
    if fs::read_to_string(marker(data_dir)).is_ok_and(|known| known == boot) {
        return;
    }
    let now = Timestamp::now();
    slots.iter_mut().for_each(|slot| slot.note_outage(now));
    // On a full disk the records are told again at the next start, which does no harm.
    if slots.is_empty() || records.save(slots.iter().map(|slot| (slot.key(), Some(slot)))).is_ok() {
        let _ = ipc::replace_file(&marker(data_dir), boot.as_bytes());
    }
}
