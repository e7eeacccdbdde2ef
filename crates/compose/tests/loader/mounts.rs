//! Volumes, binds, configs and secrets.

use std::os::unix::net::UnixListener;

use model::container::Source;
use model::limits::FILE_BYTES;
use serde_json::json;

use crate::Folder;

/// Each as `TARGET SOURCE`, then `ro` if it is.
fn mounts(folder: &Folder, service: &str) -> Vec<String> {
    let mounts = folder.container(service).mounts.into_iter();
    let lines = mounts.map(|mount| {
        let source = match mount.source {
            Source::Volume { volume, .. } => volume.name,
            Source::Anonymous { owner, .. } => {
                format!("of {}", owner.map_or("slot".into(), |name| name.to_string()))
            }
            Source::Bind { path, .. } => {
                path.strip_prefix(&folder.path).unwrap_or(&path).display().to_string()
            }
        };
        format!("{} {source}{}", mount.target, if mount.read_only { " ro" } else { "" })
    });
    lines.collect()
}

#[test]
fn volumes_get_composes_names() {
    let folder = Folder::service("volumes: ['a.b:/a:z', 'named:/b:ro', 'outer:/c', /d/, './src:/e']").and(
        "volumes: {a.b: {driver: nfs, driver_opts: {o: 1}}, named: {name: 'n-{{.Task.Slot}}'}, outer: {external: true}}",
    );
    assert_eq!(
        mounts(&folder, "web"),
        ["/a shop_a.b", "/b n-{{.Task.Slot}} ro", "/c outer", "/d of slot", "/e src"]
    );
    let all = json!(folder.container("web").mounts);
    assert_eq!(
        all[0]["source"]["volume"]["volume"]["settings"],
        json!({"Driver": "nfs", "DriverOpts": {"o": "1"}})
    );
    assert_eq!(
        (&all[2]["source"]["volume"]["volume"]["external"], folder.warnings()),
        (&json!(true), vec![])
    );
}

#[test]
fn an_images_volume_is_anonymous_unless_something_is_mounted_right_there() {
    let folder = Folder::service(
        "tmpfs: /run, volumes: ['./a:/a', {type: tmpfs, target: /t, tmpfs: {size: 1k, mode: 01777}}]",
    )
    .image(json!({"Volumes": {"/a/": {}, "/a/data": {}, "/run": {}, "/t": {}}}));
    assert_eq!(mounts(&folder, "web"), ["/a a", "/a/data of slot"]);
    assert_eq!(
        folder.container("web").settings["tmpfs"],
        json!({"HostConfig": {"Tmpfs": {"/run": "", "/t": "mode=1777,size=1024"}}})
    );
}

#[test]
fn volumes_from_passes_mounts_along_with_their_first_owner() {
    let folder = Folder::service("volumes_from: ['x:ro'], volumes: [/own]")
        .and("services: {x: {image: a, volumes_from: [y]}, y: {image: a, volumes: ['kept:/v', /own]}}\nvolumes: {kept: }")
        .image(json!({"Volumes": {"/data": {}}}));
    assert_eq!(mounts(&folder, "web"), ["/data of y ro", "/own of slot", "/v shop_kept ro"]);
}

#[test]
fn a_bound_socket_is_no_state() {
    let sockets = tempfile::tempdir().unwrap();
    let _listener = UnixListener::bind(sockets.path().join("s")).unwrap();
    std::fs::create_dir(sockets.path().join("made.sock")).unwrap();
    std::fs::write(sockets.path().join("file.sock"), "").unwrap();
    for (name, is_stateful) in
        [("s", false), ("no.sock", false), ("made.sock", false), ("file.sock", true), ("no", true)]
    {
        let folder = Folder::service(&format!("volumes: ['{}/{name}:/s']", sockets.path().display()));
        assert_eq!(folder.web().launch.is_stateful(), is_stateful, "{name}");
    }
}

#[test]
fn editing_a_read_only_bound_file_changes_its_hash_but_not_the_launch() {
    let folder =
        Folder::service("volumes: ['./a:/a:ro', './b:/b', '.:/c:ro', './big:/d:ro', '/proc/uptime:/e:ro']");
    let folder = folder.file("a", "1").file("b", "1").file("big", vec![0; FILE_BYTES + 1]);
    let before = folder.web();
    assert_eq!(before.bound_files.keys().collect::<Vec<_>>(), [&folder.path.join("a")]);
    let after = folder.file("a", "2").web();
    assert!(before.launch == after.launch && before.bound_files != after.bound_files);
}

#[test]
fn configs_and_secrets_come_from_files_content_and_variables() {
    let folder = Folder::service(
        "configs: [inline, {source: tree, target: etc/tree}], \
         secrets: [key, {source: token, target: t, uid: '7', gid: '8', mode: 0400}]",
    )
    .and("configs: {inline: {content: 'a=$A'}, tree: {file: tree}}\nsecrets: {key: {file: key}, token: {environment: T}}");
    let folder = folder.variable("A", "1").variable("T", "t0").file("key", "k\r\n").file("tree/leaf", "");
    let (spec, inputs) = folder.asked();
    let files = &spec.services.values().next().unwrap().launch.container().unwrap().files;
    let files = files.iter().map(|file| {
        let content = String::from_utf8_lossy(&inputs.files[&file.content]);
        json!([file.target, content, file.is_secret, file.uid, file.gid, file.mode])
    });
    assert_eq!(
        files.collect::<Vec<_>>(),
        [
            json!(["/inline", "a=1", false, null, null, 0o444]),
            json!(["/run/secrets/key", "k\r\n", true, null, null, 0o444]),
            json!(["/run/secrets/t", "t0", true, 7, 8, 0o400]),
        ]
    );
    assert_eq!(mounts(&folder, "web"), ["/etc/tree tree ro"]);
}

#[test]
fn an_included_secret_takes_its_own_projects_variable() {
    let folder = Folder::service("secrets: [token]").and("include: [sub/compose.yaml]");
    let folder =
        folder.file("sub/compose.yaml", "secrets: {token: {environment: T}}").file("sub/.env", "T=inner");
    assert_eq!(folder.asked().1.files.into_values().collect::<Vec<_>>(), [b"inner"]);
}

#[test]
fn a_configs_content_is_never_shown() {
    let folder = Folder::service("configs: [c]").and("configs: {c: {content: hunter2 $UNSET, labels: [a]}}");
    let warnings = folder.resolve().unwrap().1;
    assert!(warnings.iter().count() == 2 && !warnings.render(false).contains("hunter2"), "{warnings}");
}

#[test]
fn configs_and_secrets_have_limits() {
    let one = Folder::service("secrets: [s]").and("secrets: {s: {file: s}}");
    one.file("s", vec![0; FILE_BYTES + 1]).assert_refused("larger than 4 MiB");
    Folder::service("configs: [a, b, c, d, e, f]")
        .and("configs: {a: &s {file: s}, b: *s, c: *s, d: *s, e: *s, f: *s}")
        .file("s", vec![0; FILE_BYTES])
        .assert_refused("at most 16 MiB together");
}

#[test]
fn what_cannot_be_mounted_is_refused_with_the_reason() {
    for (written, more, cause) in [
        ("secrets: [s]", "secrets: {s: {driver: vault}}", "no plugin is asked"),
        ("configs: [c]", "configs: {c: {external: {name: a/b}}}", "no external config can have this name"),
        ("build: {secrets: [s]}", "secrets: {s: {external: true}}", "never leaves the daemon"),
        ("secrets: [s]", "secrets: {s: {file: ./none}}", "cannot read `./none`: no such file"),
        ("secrets: [s]", "secrets: {s: {environment: NONE}}", "`NONE`, which `s` is read from, is not set"),
        ("configs: [c]", "configs: {c: {content: '{{ env }}', template_driver: golang}}", "is a template"),
        ("configs: [{source: c, uid: root}]", "configs: {c: {content: a}}", "`uid` cannot be `root`"),
        ("configs: [{target: /a}]", "{}", "no `source`"),
        (
            "volumes: [{type: volume, source: v, target: /a, volume: {subpath: b}}]",
            "volumes: {v: }",
            "whole volumes",
        ),
        ("volumes: [{type: image, source: a, target: /a}]", "{}", "type `image`"),
        (
            "volumes: [{type: bind, source: none, target: /a, bind: {create_host_path: false}}]",
            "{}",
            "no such file",
        ),
        ("volumes: ['./a:data']", "{}", "absolute path in the container"),
        ("volumes: ['C:\\a:/a']", "{}", "not a path on a Linux host"),
        ("volumes_from: ['container:a']", "{}", "from outside the stack"),
        (
            "volumes_from: [p]",
            "services: {p: {command: a, x-rollwright: {driver: process}}}",
            "a process has no volumes",
        ),
    ] {
        Folder::service(written).and(more).assert_refused(cause);
    }
    Folder::service("volumes: ['db:/a:Z']")
        .and("volumes: {db: }")
        .assert_warned("`Z` is ignored on a volume");
    Folder::service("volumes: ['./a:/a:nocopy']").assert_warned("ignored on a bind mount");
    Folder::service("volumes: [/c], configs: [c]")
        .and("configs: {c: {content: a}}")
        .assert_warned("something else is mounted");
}
