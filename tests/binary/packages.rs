//! Rollwright as users get it, outside the checkout. `scripts/test-packages` makes what these install.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Load, Outcome, Running, Sandbox, process, wait_until};

fn made(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("ROLLWRIGHT_INSTALLED").expect("run scripts/test packages")).join(name)
}

fn package(ending: &str) -> String {
    let paths =
        fs::read_dir(made("packages")).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let found: Vec<_> = paths.filter(|path| path.ends_with(ending)).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found.concat()
}

/// The arguments are `$1` and on.
fn shell(sandbox: &Sandbox, script: &str, arguments: &[&str]) -> Outcome {
    let words = [&["-euo", "pipefail", "-c", script, "bash"], arguments].concat();
    let mut command = sandbox.command_of("bash", &words);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    Running::start(command.current_dir(&sandbox.root).env("PATH", path).env("LANG", "C.UTF-8")).finish()
}

/// On a root of the sandbox's own, which claims to have the packages that this machine has.
fn dpkg(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    let script = r#"
        if [[ ! -d root ]]; then
            mkdir -p root/var/lib/dpkg/{info,updates}
            needs=$(dpkg-deb --field "${@: -1}" Depends | sed 's/([^)]*)//g; s/,//g')
            dpkg-query --status $(printf "%s:$(dpkg --print-architecture) " $needs) >root/var/lib/dpkg/status
        fi
        dpkg --root "$PWD/root" --log "$PWD/dpkg.log" --force-not-root --force-script-chrootless --path-include '*' "$@""#;
    shell(sandbox, script, arguments)
}

fn with_deb() -> Sandbox {
    let mut sandbox = Sandbox::new();
    dpkg(&sandbox, &["--install", &package(".deb")]).exits(0).never_says("daemon upgrade");
    sandbox.binary = sandbox.root.join("root/usr/bin/rollwright");
    sandbox
}

/// The examples under the prefix that holds the binary.
fn shipped_examples(sandbox: &Sandbox) -> PathBuf {
    sandbox.binary.ancestors().nth(2).unwrap().join("share/doc/rollwright/examples")
}

fn deploy_web(sandbox: &mut Sandbox, examples: &Path) {
    sandbox.project = sandbox.copy(&examples.join("web"), "web");
    sandbox.run("up").exits(0);
    assert!(sandbox.get("/").starts_with("Hello from slot "));
    assert_eq!(process::binary(sandbox.daemon().pid).unwrap(), sandbox.binary);
}

fn demo_and_example_work(sandbox: &mut Sandbox, examples: &Path) {
    let demo = sandbox.start("demo");
    deploy_web(sandbox, examples);
    demo.finish().exits(0).says("rolled back");
}

#[test]
#[ignore = "needs the packages"]
fn the_tarball_runs_the_demo_and_its_example_and_is_removed_as_the_manual_says() {
    let mut sandbox = Sandbox::new();
    let prefix = sandbox.root.join("prefix");
    fs::create_dir(&prefix).unwrap();
    let run_from_manual = |sandbox: &Sandbox, start: &str| {
        let manual = include_str!("../../docs/install.md");
        let command = manual[manual.find(start).unwrap()..].split(['\n', '`']).next().unwrap();
        let command =
            command.replace("sudo ", "").replace("/usr/local", "prefix").replace("target/", r#""$1""#);
        shell(sandbox, &command, &[&made("").display().to_string()]).exits(0);
    };
    run_from_manual(&sandbox, "sudo tar ");
    sandbox.binary = prefix.join("bin/rollwright");
    demo_and_example_work(&mut sandbox, &prefix.join("share/doc/rollwright/examples"));
    sandbox.run("down").exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
    run_from_manual(&sandbox, "cd /usr/local ");
    assert_eq!(shell(&sandbox, "find prefix ! -type d", &[]).exits(0).stdout, "");
}

#[test]
#[ignore = "needs the packages"]
fn the_deb_starts_nothing_and_runs_the_demo_and_its_example() {
    let mut sandbox = with_deb();
    assert_eq!(sandbox.processes(), [0; 0]);
    assert_eq!(dpkg(&sandbox, &["--verify", "rollwright"]).exits(0).stdout, "");
    let examples = shipped_examples(&sandbox);
    demo_and_example_work(&mut sandbox, &examples);
}

#[test]
#[ignore = "needs the packages"]
fn what_cargo_installs_runs_the_demo_and_an_example() {
    let mut sandbox = Sandbox::new();
    assert_eq!(fs::read_dir(made("cargo/bin")).unwrap().count(), 1);
    sandbox.binary = sandbox.copy(&made("cargo/bin/rollwright"), "rollwright");
    demo_and_example_work(&mut sandbox, &Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"));
}

#[test]
#[ignore = "needs the packages"]
fn a_stack_keeps_serving_while_its_deb_is_upgraded_and_removed() {
    let mut sandbox = with_deb();
    let examples = shipped_examples(&sandbox);
    deploy_web(&mut sandbox, &examples);
    let installed = std::mem::replace(&mut sandbox.binary, sandbox.root.join("link"));
    let command_with = |binary: &Path| {
        let _ = fs::remove_file(&sandbox.binary);
        std::os::unix::fs::symlink(binary, &sandbox.binary).unwrap();
    };
    command_with(&installed);
    let pids =
        |sandbox: &Sandbox| Vec::from_iter(sandbox.status().services[0].instances.iter().map(|one| one.pid));
    let runs_installed = |sandbox: &Sandbox| {
        let daemon = sandbox.daemon();
        daemon
            .helper_pids
            .iter()
            .chain([&daemon.pid])
            .all(|&pid| process::binary(pid).as_ref() == Some(&installed))
    };
    let (before, load) = (pids(&sandbox), Load::of_gets(&sandbox));

    dpkg(&sandbox, &["--install", &package(".deb")]).exits(0).says("rollwright daemon upgrade");
    assert!(!runs_installed(&sandbox));
    sandbox.run("daemon upgrade").exits(0);
    wait_until("all run the new binary", || runs_installed(&sandbox));

    dpkg(&sandbox, &["--purge", "rollwright"]).exits(0).says("keep serving");
    assert!(!sandbox.root.join("root/usr").exists());
    // With no file left to start from, the supervisor must still replace a daemon that dies.
    command_with(&made("cargo/bin/rollwright"));
    let killed = sandbox.daemon().pid;
    process::kill(killed);
    sandbox.daemon_that("has replaced the killed one", |daemon| daemon.pid != killed);
    assert_eq!(pids(&sandbox), before);
    sandbox.run("scale web=4").exits(0);

    dpkg(&sandbox, &["--install", &package(".deb")]).exits(0).says("rollwright daemon upgrade");
    command_with(&installed);
    sandbox.run("daemon upgrade").exits(0);
    wait_until("all run the new binary", || runs_installed(&sandbox));
    assert_eq!(pids(&sandbox)[..3], before);
    load.finish();
}

#[test]
#[ignore = "needs the packages"]
fn the_packages_are_whole_and_can_be_reproduced() {
    let sandbox = Sandbox::new();
    let folder = made("").display().to_string();
    let script = r#"cd "$1"; cmp {packages,again}/SHA256SUMS; cd packages; sha256sum --check SHA256SUMS"#;
    shell(&sandbox, script, &[&folder]).exits(0).says(".deb: OK").says(".tar.gz: OK");

    let (tarball, deb) = (package(".tar.gz"), package(".deb"));
    let tarball_list = shell(&sandbox, r#"tar --numeric-owner -tvf "$1""#, &[&tarball]);
    let deb_list = shell(&sandbox, r#"dpkg-deb --fsys-tarfile "$1" | tar --numeric-owner -tv"#, &[&deb]);
    for list in [tarball_list, deb_list] {
        for line in list.exits(0).stdout.lines() {
            assert!(["drwxr-xr-x 0/0", "-rwxr-xr-x 0/0", "-rw-r--r-- 0/0"].contains(&&line[..14]), "{line}");
        }
        for file in [
            "share/bash-completion/completions/rollwright",
            "/_rollwright",
            "share/fish/vendor_completions.d/rollwright.fish",
            "share/man/man1/rollwright-cluster-token-create.1",
            "share/doc/rollwright/LICENSE",
            "share/doc/rollwright/docs/install.md",
        ] {
            list.says(file);
        }
    }
    let notices = shell(&sandbox, r#"tar -xOf "$1" --wildcards '*/THIRD-PARTY-NOTICES'"#, &[&tarball]);
    notices.exits(0).says("\ntokio 1.").says("Tokio Contributors").never_says("\nproptest ");
    shell(&sandbox, r#"dpkg-deb --field "$1" Depends"#, &[&deb]).exits(0).says("libc6 (>= ");
}

#[test]
#[ignore = "needs man"]
fn the_man_pages_draw_no_warning() {
    let sandbox = Sandbox::new();
    sandbox.run("man ../man1").exits(0);
    // One run takes them all, as each starts with its own title.
    let shown = shell(&sandbox, "cat man1/* | MANWIDTH=80 man --warnings=w --local-file -", &[]);
    assert_eq!(shown.exits(0).stderr, "");
    shown.says("rollwright-up - Validate the file").says("rollwright node drain b");
}

#[test]
#[ignore = "needs zsh and fish"]
fn zsh_and_fish_load_their_completions() {
    let sandbox = Sandbox::new();
    sandbox.write("compose.yaml", "services: {web: {image: a}, worker: {image: a}}");
    let binary = sandbox.binary.display().to_string();
    let run = |script| {
        let script = format!(r#"PATH=$(dirname "$1"):$PATH; cd shop; {script}"#);
        let outcome = shell(&sandbox, &script, &[&binary]);
        assert_eq!(outcome.exits(0).stderr, "");
        outcome.stdout
    };
    let fish = r#"fish --no-config -c 'rollwright completions fish | source
        complete -C "rollwright hel"; complete -C "rollwright up --no-w"; complete -C "rollwright logs wo"' | cut -f1"#;
    assert_eq!(run(fish), "help\n--no-wait\nworker\n");
    let zsh = r#"zsh -f -c 'autoload compinit; compinit -D -u; source <(rollwright completions zsh); echo $_comps[rollwright]'"#;
    assert_eq!(run(zsh), "_rollwright\n");
}
