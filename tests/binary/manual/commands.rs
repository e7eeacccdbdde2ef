//! The commands of every page, run as they are written.

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use super::marks::Stage;
use super::page::{Page, assert_no_faults};
use super::reader::Reader;
use super::scene::Scene;
use super::shell::Shell;
use super::stages::Lab;
use crate::docker::systemd;

/// Scenes mostly wait, so more of them run at once than a small machine has cores.
const AT_ONCE: usize = 6;
/// The pages that other suites take their blocks from.
const ELSEWHERE: [(Stage, &str); 2] =
    [(Stage::Swarm, "docs/moving.md"), (Stage::Packages, "docs/install.md")];

fn is_run_elsewhere(scene: &Scene) -> bool {
    ELSEWHERE.iter().any(|(stage, _)| *stage == scene.stage)
}

/// It takes over the calling thread's network.
fn play(scene: &Scene) -> Result<(), String> {
    if scene.stage == Stage::Systemd {
        let machine = systemd::Machine::boot();
        machine.site.copy(&super::page::checkout().join("examples"), machine.site.name());
        let mut shell = Shell::start(machine.bash());
        shell.must("mkdir -p /opt/bin /root && ln -s /opt/100*/rollwright /opt/bin && cp -R /shop /root");
        shell.must("export HOME=/root PATH=/opt/bin:/usr/bin:/usr/sbin && sudo() { \"$@\"; } && cd ~/shop");
        return Reader::new([("", &mut shell)].into(), Path::new("/root/shop")).follow(scene);
    }
    let mut lab = Lab::build(scene);
    let folder = lab.folder();
    Reader::new(lab.shells(), &folder).follow(scene)
}

fn play_apart(scene: &Scene) -> Result<(), String> {
    let played = thread::scope(|scope| scope.spawn(|| play(scene)).join());
    played.unwrap_or_else(|_| Err(format!("{}: its stage could not be set", scene.place)))
}

#[test]
fn every_block_is_run_by_a_suite_or_says_why_not() {
    let mut faults = Vec::new();
    for page in Page::all() {
        let scenes = Scene::all_of(&page).unwrap_or_else(|fault| {
            faults.push(fault);
            Vec::new()
        });
        for scene in scenes.iter().filter(|scene| is_run_elsewhere(scene)) {
            let on_stage = scenes.iter().filter(|other| other.stage == scene.stage).count();
            if on_stage > 1 || !ELSEWHERE.contains(&(scene.stage, page.path.to_str().unwrap())) {
                faults.push(format!("{}: the {:?} suite does not run this", scene.place, scene.stage));
            }
        }
    }
    assert_no_faults(faults);
}

#[test]
#[ignore = "needs root, and the servers that the pages name"]
fn every_page_does_what_it_says() {
    let wanted = std::env::var("ROLLWRIGHT_PAGE").unwrap_or_default();
    let pages = Page::all().into_iter().filter(|page| page.path.to_str().unwrap().contains(&wanted));
    let mut scenes = Vec::from_iter(pages.flat_map(|page| Scene::all_of(&page).unwrap()));
    scenes.retain(|scene| !is_run_elsewhere(scene));
    assert!(!scenes.is_empty(), "no page with commands has {wanted:?} in its path");
    // Those with servers to start take longest, so they go first.
    scenes.sort_by_key(|scene| scene.stage == Stage::Local);
    let (queue, faults) = (Mutex::new(scenes.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(scene) = next() {
                    let began = Instant::now();
                    let fault = play_apart(scene).err();
                    println!("===== {} took {:.1?}", scene.place, began.elapsed());
                    faults.lock().unwrap().extend(fault);
                }
            });
        }
    });
    assert_no_faults(faults.into_inner().unwrap());
}

#[test]
#[ignore = "needs root"]
fn a_page_that_is_wrong_fails_at_its_line() {
    let fault = |text: &str| play_apart(&Scene::all_of(&Page::parse(Path::new("page.md"), text))?[0]);
    let fails = |text, cause: &str| {
        let found = fault(text).unwrap_err();
        assert!(found.starts_with(cause), "{found}");
    };
    fault("<!-- test: exit 2 -->\n```sh\nrollwright --version\nrollwright upp\n```").unwrap();
    fails("```sh\ntrue\nrollwright upp | cat\n```", "page.md:3: `rollwright upp | cat` exited with 2, not 0");
    fails("<!-- test: exit 3 -->\n```sh\ntrue\n```", "page.md:3: `true` exited with 0, not 3");
    fails("```console\n$ echo revision 1\nrevision 2\n```", "page.md:2: `echo revision 1` did not print");
    fails("<!-- test: background -->\n```console\n$ true\nlistening\n```", "page.md:3: `true` has ended");
    fails("```bash\ntrue\n```", "page.md:1: no test runs this block");
    fails("<!-- test: skip -->\n```sh\ntrue\n```", "page.md:1: `skip` needs a reason");
}

#[test]
#[ignore = "needs root"]
fn a_page_leaves_no_file_on_the_machine_and_reaches_none_of_its_servers() {
    let kept = tempfile::tempdir().unwrap();
    let (folder, name) = (kept.path().display(), kept.path().file_name().unwrap().display());
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let text = format!(
        "```sh\nmkdir -p {folder} && touch {folder}/file /usr/local/bin/{name}\n\
         ! (: </dev/tcp/127.0.0.1/{port})\ntest ! -e /var/run/docker.sock\ntest -z \"$(ip route show default)\"\n```"
    );
    play_apart(&Scene::all_of(&Page::parse(Path::new("page.md"), &text)).unwrap()[0]).unwrap();
    assert!(!kept.path().join("file").exists() && !Path::new(&format!("/usr/local/bin/{name}")).exists());
}
