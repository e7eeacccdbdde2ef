//! Hooks and actions, for both drivers.

use model::Millis;
use model::hook::{Hook, Hooks, Lock};
use rollwright_compose::{PullPolicy, load};
use serde_json::json;

use crate::Folder;
use crate::stand_in::StandIn;

fn hooks(folder: &Folder) -> Hooks {
    folder.web().launch.hooks.clone()
}

fn plain(command: &str, seconds: u64) -> Hook {
    Hook::new(command.split(' ').map(str::to_owned).collect(), Millis::seconds(seconds))
}

#[test]
fn each_hook_has_its_own_default_timeout() {
    let steps = "pre_start: [{command: a}, {command: b, per_replica: true}], post_start: [{command: c}], \
                 pre_stop: [{command: [d, 1.10]}]";
    let own = "hooks: {install: e f, upgrade: [g, h], config_changed: {command: i}, update_status: j, remove: k}, \
               actions: {back.up: l}";
    for folder in [Folder::process(steps, own), Folder::service(&format!("{steps}, x-rollwright: {{{own}}}"))]
    {
        let hooks = hooks(&folder);
        let steps: Vec<_> =
            hooks.pre_start.into_iter().map(|step| (step.hook, step.image, step.per_replica)).collect();
        assert_eq!(steps, [(plain("a", 3600), None, false), (plain("b", 3600), None, true)]);
        assert_eq!((hooks.post_start, hooks.pre_stop), (vec![plain("c", 300)], vec![plain("d 1.10", 300)]));
        assert_eq!(
            [hooks.install, hooks.upgrade, hooks.config_changed, hooks.remove],
            ["e f", "g h", "i", "k"].map(|command| Some(plain(command, 300)))
        );
        let status = hooks.update_status.unwrap();
        assert_eq!((status.hook, status.interval), (plain("j", 30), Millis::seconds(300)));
        assert_eq!(hooks.actions, [("back.up".parse().unwrap(), plain("l", 3600))].into());
    }
}

#[test]
fn a_hook_s_own_settings_win_over_the_service_s() {
    let hooks = hooks(&Folder::service(
        "pre_start: [{command: a}], post_start: [{command: b, x-rollwright: {timeout: 2h, lock: slot}}], \
         x-rollwright: {actions: {x: e}, hooks: {timeout: 7s, lock: node, update_status: {command: d, interval: 1s}, \
         install: {command: c, timeout: 1s, environment: [A=1], user: root, working_dir: /srv, privileged: true}}}",
    ));
    let shared = |command| Hook { lock: Lock::Node, ..plain(command, 7) };
    assert_eq!(hooks.pre_start[0].hook, shared("a"));
    assert_eq!(hooks.post_start, [plain("b", 7200)]);
    let install = Hook {
        environment: [("A".into(), "1".into())].into(),
        user: Some("root".into()),
        working_dir: Some("/srv".into()),
        privileged: true,
        timeout: Millis::seconds(1),
        ..shared("c")
    };
    assert_eq!(hooks.install, Some(install));
    let status = hooks.update_status.unwrap();
    assert_eq!((status.hook, status.interval), (shared("d"), Millis::seconds(1)));
    assert_eq!(Vec::from_iter(hooks.actions.into_values()), [shared("e")]);
}

#[test]
fn a_later_file_replaces_a_hook_s_command_and_keeps_its_settings() {
    let folder = Folder::process("", "hooks: {install: {command: [a, b], timeout: 1s}, remove: c}")
        .and("services: {web: {x-rollwright: {hooks: {install: [d], remove: !reset null}}}}");
    assert_eq!(hooks(&folder), Hooks { install: Some(plain("d", 1)), ..Hooks::default() });
}

#[test]
fn only_a_step_with_another_image_asks_for_one() {
    let folder = Folder::new(
        "services:
  web: {image: app, platform: linux/arm64, pull_policy: always,
        pre_start: [{command: a}, {image: 'app:latest'}, {image: tools}, {image: 'made:2'}]}
  made: {build: {context: ., tags: ['made:2']}, pull_policy: build, pre_start: [{image: shop-made}, {image: tools}]}",
    );
    let (_, inputs) = folder.asked();
    let steps = inputs.requests.iter().filter(|request| request.step.is_some());
    let steps: Vec<_> = steps
        .map(|one| (one.step.unwrap(), one.name.as_str(), one.pull_policy, one.platform.is_some()))
        .collect();
    let expected = [
        (1, "tools", PullPolicy::Missing, false),
        (2, "tools", PullPolicy::Always, false),
        (3, "shop-made", PullPolicy::Never, false),
    ];
    assert_eq!(steps, expected);
    let images = hooks(&folder).pre_start.into_iter().map(|step| step.image.map(|image| image.id.unwrap()));
    let pinned = |name| Some(format!("id of {name}"));
    assert_eq!(images.collect::<Vec<_>>(), [None, None, pinned("tools"), pinned("shop-made")]);
}

#[test]
fn a_step_s_image_that_cannot_be_had_is_reported_at_its_line() {
    let folder = Folder::new("services:\n  web:\n    image: app\n    pre_start:\n      - image: tools\n");
    let mut inputs = StandIn { failure: Some("no such image".into()), ..StandIn::default() };
    let refusal = load(&folder.options).unwrap().resolve(&mut inputs).unwrap_err();
    assert_eq!(refusal.iter().map(|error| error.line).collect::<Vec<_>>(), [Some(3), Some(5)]);
}

#[test]
fn the_printed_file_reads_back_and_its_json_has_none_of_our_keys() {
    let folder = Folder::process(
        "image: app, secrets: [key], pre_start: [{command: a $$PORT, x-rollwright: {timeout: 2h}}]",
        "hooks: {lock: node, install: b, update_status: {command: [c], interval: 1s}}, actions: {x: d}",
    )
    .and("secrets: {key: {file: compose.yaml}}");
    assert_eq!(folder.web_json()["pre_start"], json!([{"command": ["a", "$$PORT"], "image": "app"}]));
    let again = Folder::new(load(&folder.options).unwrap().to_yaml());
    assert_eq!((hooks(&again), again.web().launch.files()), (hooks(&folder), folder.web().launch.files()));
}

#[test]
fn a_hook_that_cannot_work_is_refused_with_the_reason() {
    let actions: Vec<_> = (0..65).map(|n| format!("a{n}: x")).collect();
    let many_steps = format!("pre_stop: [{}]", ["{command: a}"; 33].join(", "));
    for (settings, own, cause) in [
        ("", "hooks: {instal: a}", "did you mean `install`?"),
        ("", "hooks: {config-changed: a}", "did you mean `config_changed`?"),
        ("", "hooks: {x-note: a}", "unknown key `x-note` in `hooks`"),
        ("", "hooks: {install: {comand: a}}", "did you mean `command`?"),
        ("", "hooks: {install: {command: a, interval: 1s}}", "unknown key `interval` in `install`"),
        ("", "hooks: {pre_start: a}", "`pre_start` belongs directly in a service"),
        ("", "install: a", "belongs under a service's `x-rollwright.hooks`"),
        ("pre_stop: [{command: a, timeout: 1s}]", "", "belongs under the step's `x-rollwright`"),
        ("pre_stop: [{command: a, x-rollwright: {user: a}}]", "", "belongs directly in the step"),
        ("pre_stop: [{command: a, x-rollwright: {timout: 1s}}]", "", "did you mean `timeout`?"),
        ("", "hooks: {lock: nodes}", "did you mean `node`?"),
        ("", "hooks: {timeout: 0s}", "a timeout of zero"),
        ("", "hooks: {install: {command: a, timeout: 5}}", "expected a duration"),
        ("", "hooks: {update_status: {command: a, interval: 99ms}}", "`interval` cannot be `99ms`"),
        ("", "hooks: {install: }", "found an empty value"),
        ("", "hooks: {install: ''}", "has no command"),
        ("", "hooks: {install: ['']}", "has no command"),
        ("", "hooks: {install: {timeout: 1s}}", "has no command"),
        ("", "hooks: {install: 'a \"b'}", "a quote is never closed"),
        ("", "hooks: {install: [\"a\\0\"]}", "NUL byte"),
        ("", "hooks: {install: {command: a, environment: {'A=': b}}}", "cannot be empty or hold `=`"),
        ("", "actions: {'a b': c}", "not a valid action name"),
        ("", &format!("actions: {{{}}}", actions.join(", ")), "at most 64 actions"),
        (&many_steps, "", "at most 32 steps"),
        ("post_start: [{}]", "", "has no `command`"),
        ("post_start: [{command: }]", "", "has no command"),
        ("pre_start: [{}]", "", "has no command"),
        ("pre_start: [{command: a, image: b}]", "", "`image` cannot be honoured for a hook of a process"),
        ("pre_stop: [{command: a, user: root}]", "", "`user` cannot be honoured"),
        ("", "actions: {a: {command: b, privileged: true}}", "`privileged` cannot be honoured"),
        ("pre_stop: [{command: a, working_dir: ..}]", "bundle: .", "must stay inside the bundle"),
        ("pre_stop: [{command: a, working_dir: none}]", "bundle: .", "the bundle has no folder `none`"),
    ] {
        Folder::process(settings, own).assert_refused(cause);
    }
    Folder::service("pre_start: [{working_dir: app}]").assert_refused("must be absolute");
    Folder::service("pre_start: [{image: --help}]").assert_refused("is not an image's name");
}

#[test]
fn a_hook_that_will_not_do_what_it_seems_to_gets_a_warning() {
    for (own, cause) in [
        ("hooks: {config_changed: a}", "no config or secret"),
        ("hooks: {upgrade: a}", "no bundle"),
        ("hooks: {install: {command: a, environment: [A]}}", "has no value"),
        ("actions: {a: 'curl localhost:$PORT'}", "write `$$PORT`"),
    ] {
        Folder::process("", own).assert_warned(cause);
    }
}
