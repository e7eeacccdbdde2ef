//! Merges the logs of a stack's instances, and follows them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use ipc::DataDir;
use model::InstanceId;
use model::api::{LogLine, LogQuery};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::sync::mpsc::Sender;

use super::cursor::Cursor;
use super::format;

/// Shared among the instances being merged.
const BUFFER_BYTES: usize = 1 << 20;
/// How soon an idle follower notices that nobody listens.
const IDLE_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// Lets changes gather, so that a chatty neighbour does not keep a follower busy.
const GATHER: Duration = Duration::from_millis(10);
/// For a user who has no inotify instance left.
const BLIND_WAIT: Duration = Duration::from_millis(250);

/// `past` gets what is there at the start, and is then dropped.
pub fn send_all(
    data_dir: &DataDir,
    is_wanted: &dyn Fn(&InstanceId) -> bool,
    query: &LogQuery,
    past: Sender<LogLine>,
    later: Sender<LogLine>,
) {
    // The watch comes before the first listing, so that nothing falls between them.
    let watch = if query.follow { watch(data_dir) } else { None };
    let mut cursors = BTreeMap::new();
    let (mut changed, mut tail, mut past) = (list(data_dir), query.tail, Some(past));
    loop {
        changed.retain(is_wanted);
        let mut round = Vec::new();
        for instance in &changed {
            let mut cursor =
                cursors.remove(instance).unwrap_or_else(|| Cursor::new(data_dir, instance.clone()));
            cursor.catch_up(tail);
            round.push(cursor);
        }
        merge(&mut round, past.take().as_ref().unwrap_or(&later));
        if !query.follow || later.is_closed() {
            return;
        }
        cursors.extend(changed.into_iter().zip(round));
        tail = None;
        std::thread::sleep(if watch.is_some() { GATHER } else { BLIND_WAIT });
        changed = watch.as_ref().and_then(changes).unwrap_or_else(|| {
            let present = list(data_dir);
            cursors.retain(|instance, _| present.contains(instance));
            present
        });
    }
}

fn merge(cursors: &mut [Cursor], lines: &Sender<LogLine>) {
    let read_bytes = (BUFFER_BYTES / cursors.len().max(1)).clamp(512, 64 << 10);
    let mut heads: Vec<_> = cursors.iter_mut().map(|cursor| cursor.next_line(read_bytes)).collect();
    let key = |index: usize, head: &Option<LogLine>| head.as_ref().map(|line| Reverse((line.at, index)));
    let mut order: BinaryHeap<_> =
        heads.iter().enumerate().filter_map(|(index, head)| key(index, head)).collect();
    while let Some(Reverse((_, index))) = order.pop() {
        let head = std::mem::replace(&mut heads[index], cursors[index].next_line(read_bytes));
        order.extend(key(index, &heads[index]));
        if head.is_some_and(|line| lines.blocking_send(line).is_err()) {
            return;
        }
    }
}

fn list(data_dir: &DataDir) -> BTreeSet<InstanceId> {
    let entries = fs::read_dir(data_dir.logs()).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| format::instance_of(&entry.file_name())).collect()
}

fn watch(data_dir: &DataDir) -> Option<OwnedFd> {
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    inotify::add_watch(
        &watch,
        data_dir.logs(),
        WatchFlags::MODIFY | WatchFlags::MOVED_TO | WatchFlags::DELETE,
    )
    .ok()?;
    Some(watch)
}

/// Waits a while for logs to grow. `None` says to list the folder again.
fn changes(watch: &OwnedFd) -> Option<BTreeSet<InstanceId>> {
    const MOST_EVENTS: usize = 16 << 10;
    let _ = poll(&mut [PollFd::new(watch, PollFlags::IN)], Some(&IDLE_WAIT));
    let mut space = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(watch, &mut space);
    let (mut changed, mut is_complete) = (BTreeSet::new(), true);
    for _ in 0..MOST_EVENTS {
        let Ok(event) = events.next() else { return is_complete.then_some(changed) };
        is_complete &= !event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::DELETE);
        changed.extend(
            event.file_name().and_then(|name| format::instance_of(OsStr::from_bytes(name.to_bytes()))),
        );
    }
    None
}
