//! The configs and secrets of processes.

use crate::Folder;

fn with(settings: &str) -> Folder {
    Folder::process(settings, "").file("dir/a", "").variable("KEY", "hunter2").and(
        "configs: {site: {content: hello}, other: {content: ''}, dir: {file: dir}, far: {external: true, name: ..}}
secrets: {key: {environment: KEY}}",
    )
}

#[test]
fn files_get_relative_names_and_travel_with_the_request() {
    let folder = with("configs: [site, {source: other, target: ./conf.d/key, mode: 0555}], secrets: [key]");
    let (_, inputs) = folder.asked();
    let web = folder.web();
    let files = web.launch.files().iter();
    let files: Vec<_> = files
        .map(|file| (file.target.as_str(), file.is_secret, file.mode, &inputs.files[&file.content][..]))
        .collect();
    let expected: [(_, _, _, &[u8]); 3] = [
        ("conf.d/key", false, 0o555, b""),
        ("site", false, 0o444, b"hello"),
        ("key", true, 0o444, b"hunter2"),
    ];
    assert_eq!(files, expected);
    assert_eq!((inputs.requests.len(), folder.warnings().len()), (0, 0));
}

#[test]
fn a_file_that_a_process_cannot_be_given_is_refused() {
    for (settings, cause) in [
        ("configs: [{source: site, target: /etc/site}]", "in the folder ROLLWRIGHT_CONFIGS_DIR"),
        ("secrets: [{source: key, target: a/../../key}]", "in the folder ROLLWRIGHT_SECRETS_DIR"),
        ("configs: [{source: site, target: .}]", "must name a file"),
        (&format!("configs: [{{source: site, target: {}}}]", "a".repeat(256)), "up to 255 bytes"),
        ("configs: [site, {source: other, target: site}]", "is in the way"),
        ("configs: [site, {source: other, target: site/a}]", "is in the way"),
        ("secrets: [{source: key, uid: '1'}]", "`secrets.uid` cannot be honoured"),
        ("configs: [{source: site, gid: '1'}]", "`configs.gid` cannot be honoured"),
        ("configs: [dir]", "is a folder"),
        ("configs: [far]", "no external config can have this name"),
        ("configs: [{target: a}]", "has no `source`"),
    ] {
        with(settings).assert_refused(cause);
    }
}
