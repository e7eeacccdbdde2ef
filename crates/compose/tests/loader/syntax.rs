//! What one file means. The expected values are Docker Compose's.

use serde_json::json;

use crate::Folder;

#[test]
fn every_form_of_interpolation_works() {
    for (written, expected) in [
        ("$SET ${SET}x $$SET $ $1", "v vx $$SET $$ $$1"),
        ("${UNSET-d} ${EMPTY-d} ${EMPTY:-d} ${SET:-d}", "d  d v"),
        ("${UNSET+p} ${EMPTY+p} ${EMPTY:+p} ${SET:+p}", " p  p"),
        ("${UNSET:-${EMPTY:-${SET}}} ${EMPTY?} ${SET:-${UNSET:?never}}", "v  v"),
        ("${UNSET:-{{.Task.Slot}}} $COMPOSE_PROJECT_NAME", "{{.Task.Slot}} shop"),
    ] {
        let folder =
            Folder::service(&format!("user: '{written}'")).variable("SET", "v").variable("EMPTY", "");
        assert_eq!(folder.web_json()["user"], expected, "{written}");
    }
}

#[test]
fn short_syntax_is_printed_long() {
    for (key, written, expected) in [
        ("command", r#"'a "b c" d\ e "" `f g`'"#, json!(["a", "b c", "d e", "", "`f g`"])),
        ("command", "[sleep, 1.10]", json!(["sleep", "1.10"])),
        ("environment", "[A=1=2, B, C=]", json!({"A": "1=2", "B": null, "C": ""})),
        (
            "environment",
            "{A: 010, B: 1.50, C: true, D: 1e7}",
            json!({"A": "8", "B": "1.5", "C": "true", "D": "1e+07"}),
        ),
        ("labels", "{a: 2001-1-2, b: }", json!({"a": "2001-01-02 00:00:00 +0000 UTC", "b": ""})),
        ("healthcheck", "{test: a, interval: 90s}", json!({"test": ["CMD-SHELL", "a"], "interval": "1m30s"})),
        ("extra_hosts", "{b: '[::1]', a: [1.1.1.1]}", json!(["a=1.1.1.1", "b=::1"])),
        ("mem_limit", "1.5g", json!("1610612736")),
        ("devices", "[/dev/a]", json!([{"source": "/dev/a", "target": "/dev/a", "permissions": "rwm"}])),
        (
            "volumes",
            "['/a:/b/:ro,z']",
            json!([{"type": "bind", "source": "/a", "target": "/b", "read_only": true, "bind": {"selinux": "z"}}]),
        ),
        (
            "ports",
            "['[::1]:90-95:80/UDP']",
            json!([{"mode": "ingress", "host_ip": "::1", "published": "90-95", "target": 80, "protocol": "udp"}]),
        ),
    ] {
        assert_eq!(Folder::service(&format!("{key}: {written}")).web_json()[key], expected, "{written}");
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let folder = Folder::new(
        "x-a: &a {image: a, user: a}\nx-b: &b {user: b, hostname: b}\nservices: {web: {image: own, <<: [*a, *b]}}",
    );
    let web = folder.web_json();
    assert_eq!([&web["image"], &web["user"], &web["hostname"]], ["own", "a", "b"]);
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let text = "services:\n  web:\n    image: app\n    user: |\n      é\n      😀\n    hostname: last";
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), windows.as_bytes(), &little, &little[2..], &big] {
        let web = Folder::new(bytes).web_json();
        assert_eq!([&web["user"], &web["hostname"]], ["é\n😀\n", "last"]);
    }
    Folder::new(b"services:\n  caf\xE9: {}").assert_refused("line 2 is not valid UTF-8");
    Folder::new(b"services: {}\n\0more").assert_refused("line 2 holds a NUL byte");
}

#[test]
fn env_files_follow_composes_rules() {
    let file = "export A = 1 \nB=\"a\\n\\$A $A\" # note\nC='$A \\' \\n'\nD=a#b #c\nE: $OWN\nOUTER\nABSENT\nOWN=file\n";
    let folder = Folder::service(
        "environment: {OWN: own}, env_file: [a.env, {path: raw.env, format: raw}, {path: none, required: false}]",
    );
    let folder = folder.file("a.env", file).file("raw.env", "RAW=\"$A\" #x").variable("OUTER", "o");
    let expected = json!({
        "A": "1", "B": "a\n$$A 1", "C": "$$A ' \\n", "D": "a#b", "E": "own", "OUTER": "o", "OWN": "own", "RAW": "\"$$A\" #x",
    });
    assert_eq!(folder.web_json()["environment"], expected);
}

#[test]
fn the_printed_yaml_resolves_to_the_same_stack() {
    let settings = "environment: {A: '010', B: $$PORT, C: 'no'}, ports: ['80:80'], deploy: {update_config: {monitor: 0s}}";
    let folder = Folder::process(settings, "bundle: app, canary: false, drain: 0s").file("app/main", "");
    let printed = rollwright_compose::load(&folder.options).unwrap().to_yaml();
    assert_eq!(Folder::new(printed).web(), folder.web());
}
