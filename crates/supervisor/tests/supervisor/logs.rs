use std::fs;

use model::api::{LogLine, LogQuery, Stream};
use model::instance::Exit;
use model::{Millis, Timestamp};
use rollwright_supervisor::logs;

use crate::node::*;

fn log_files(folder: &Folder) -> Vec<u64> {
    let files = fs::read_dir(folder.data_dir.logs()).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_str().unwrap().starts_with("shop."));
    files.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
}

#[tokio::test]
async fn odd_output_is_all_in_the_log_when_the_exit_is_told() {
    let mut node = Node::new().await;
    let long = format!("x{}", "é".repeat(20_000));
    fs::write(node.folder.path("long"), &long).unwrap();
    node.start(1, r"echo oops >&2; printf 'dos\r\n\n\377!\n'; cat long; printf '\nlast'").await;
    node.exit(1).await;
    let lines = node.folder.lines(LogQuery::default()).await;
    let of = |stream| {
        lines.iter().filter(|line| line.stream == stream).map(|line| &*line.text).collect::<Vec<_>>()
    };
    assert_eq!(of(Stream::Stderr), ["oops"]);
    let ["dos", "", "\u{fffd}!", a, b, c, "last"] = of(Stream::Stdout)[..] else { panic!("{lines:?}") };
    assert_eq!([a, b, c].concat(), long);
}

#[tokio::test]
async fn a_run_is_found_until_it_is_forgotten_and_its_last_line_is_not_blank() {
    let mut node = Node::new().await;
    assert_eq!(node.supervisor.find(&id(1)).await, Ok(None));
    node.start(1, "echo early; echo said; yes ' ' | head -n 100; exit 3").await;
    node.exit(1).await;
    let found = node.supervisor.find(&id(1)).await.unwrap().unwrap();
    assert_eq!(found.exit.map(|(exit, _)| exit), Some(Exit::Code(3)));
    node.supervisor.forget(&id(1)).await.unwrap();
    assert_eq!(node.supervisor.find(&id(1)).await, Ok(None));
    let lines = [1, 2].map(|number| logs::last_line(&node.folder.data_dir, &id(number), Stream::Stderr));
    assert_eq!(lines, [Some("said".into()), None]);
}

#[tokio::test]
async fn the_preferred_stream_has_the_last_line_unless_the_other_went_on_well_after_it() {
    let node = Node::new().await;
    let data_dir = &node.folder.data_dir;
    for (later, last) in [(1, "error"), (5_000, "progress")] {
        let line = |at, stream, text: &str| LogLine {
            at: Timestamp(at),
            instance: id(1),
            stream,
            text: text.into(),
        };
        let lines = [line(1, Stream::Stderr, "error"), line(1 + later, Stream::Stdout, "progress")];
        logs::keep(data_dir, &id(1), &lines).unwrap();
        assert_eq!(logs::last_line(data_dir, &id(1), Stream::Stderr).as_deref(), Some(last));
    }
}

#[tokio::test]
async fn a_log_is_capped_and_its_tail_reaches_across_the_rotation() {
    let mut node = Node::new().await;
    node.start(1, "seq -f %0999g 12000").await;
    node.exit(1).await;
    let sizes = log_files(&node.folder);
    assert!(sizes.len() == 2 && sizes.iter().all(|&size| size <= 5 << 20), "{sizes:?}");
    for (tail, counts) in [(Some(0), 0..1), (Some(3), 3..4), (Some(5000), 5000..5001), (None, 5001..10_400)] {
        let lines = node.folder.lines(LogQuery { tail, ..LogQuery::default() }).await;
        assert!(counts.contains(&lines.len()), "{} lines for {tail:?}", lines.len());
        assert!(
            lines.iter().map(|line| line.text.parse::<usize>().unwrap()).eq(12_001 - lines.len()..=12_000)
        );
    }
    for _ in 0..2 {
        logs::remove(&node.folder.data_dir, &id(1)).unwrap();
    }
    assert_eq!(log_files(&node.folder), [0; 0]);
}

#[tokio::test]
async fn instances_are_merged_by_time_and_filtered() {
    let folder = Folder::new();
    let logs = [
        ("shop.web.1.1", "1 o a\n4 o d\ndamage\n5 o e\n6 o torn"),
        ("shop.db.v2.1.1", "2 e b\n3 o c\n"),
        ("shopping.web.1.1", "1 o other\n"),
    ];
    for (instance, lines) in logs {
        fs::write(folder.data_dir.logs().join(format!("{instance}.log")), format!("#{:020}\n{lines}", 1))
            .unwrap();
    }
    let read = async |query| folder.lines(query).await.into_iter().map(|line| line.text).collect::<String>();
    assert_eq!(read(LogQuery::default()).await, "abcde");
    assert_eq!(read(LogQuery { tail: Some(1), ..LogQuery::default() }).await, "ce");
    assert_eq!(
        read(LogQuery { services: vec!["db.v2".parse().unwrap()], ..LogQuery::default() }).await,
        "bc"
    );
}

#[tokio::test]
async fn a_follower_sees_new_instances_and_every_line_across_rotations() {
    let node = Node::new().await;
    let query = LogQuery { follow: true, ..LogQuery::default() };
    let mut follower = logs::read(node.folder.data_dir.clone(), stack("shop"), query);
    node.start(1, "for n in 0 1 2 3; do await go$n; seq -f %0999g $((n * 4000)) $((n * 4000 + 3999)); done")
        .await;
    for number in 0..16_000 {
        if number % 4000 == 0 {
            node.folder.touch(&format!("go{}", number / 4000));
        }
        assert_eq!(soon(follower.recv()).await.unwrap().text.parse(), Ok(number));
    }
    node.start(2, "echo hello").await;
    assert_eq!(soon(follower.recv()).await.unwrap().instance, id(2));

    // No other test follows a log.
    let is_watching = || {
        let mut targets =
            fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        targets.any(|target| target.to_string_lossy().contains("inotify"))
    };
    drop(follower);
    until(|| !is_watching()).await;
}

#[tokio::test]
async fn a_chatty_workload_holds_up_neither_calls_nor_readers() {
    let mut node = Node::new().await;
    node.start(1, &format!("exec yes {}", "x".repeat(500))).await;
    until(|| log_files(&node.folder).len() == 2).await;
    node.start(2, "exit 2").await;
    assert_eq!(node.exit(2).await, Exit::Code(2));
    assert!(node.folder.texts(1).await.iter().all(|text| text.len() == 500));
    node.supervisor.stop(&id(1), libc::SIGTERM, Millis::seconds(999)).await.unwrap();
    assert_eq!(node.exit(1).await, Exit::Signal(libc::SIGTERM));
}

#[tokio::test]
async fn a_log_that_cannot_be_written_drops_lines_and_recovers() {
    let mut node = Node::new().await;
    let log = node.folder.data_dir.logs().join(format!("{}.log", id(1)));
    std::os::unix::fs::symlink("/dev/full", &log).unwrap();
    node.start(1, "seq 200000; echo $$ > written; await go; echo kept").await;
    node.folder.wait_for_numbers("written", 1).await;
    fs::remove_file(log).unwrap();
    node.folder.touch("go");
    assert_eq!(node.exit(1).await, Exit::Code(0));
    assert_eq!(node.folder.texts(1).await.last().unwrap(), "kept");
}
