//! A script for hooks, and the folder through which a test watches and steers it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::Site;
use crate::harness::{Service, wait_until};

/// The command that runs [`SCRIPT`].
pub const HOOK: &str = "sh /shared/hook";

/// It keeps writing while it is held, as an exec that has lost its client must not.
const SCRIPT: &str = r#"
name=${ROLLWRIGHT_ACTION:-$ROLLWRIGHT_HOOK}
trap 'exit 1' TERM
if [ "$(cat /proc/1/comm)" = app ]; then place=inside; else place=alone; fi
env > "/shared/$name.env"
echo "$name $ROLLWRIGHT_SLOT $APP_VERSION $place" >> /shared/journal
echo "$name begins"
while [ -e "/shared/$name.held" ]; do echo "$name is held" | tee -a /shared/turns; sleep 0.05; done
echo "$name ends"
touch "/shared/$name.ended"
exit "${CODE:-0}"
"#;

pub struct Journal(PathBuf);

impl Journal {
    pub fn new(site: &Site) -> Self {
        site.write("shared/hook", SCRIPT);
        site.write("shared/journal", "");
        let folder = site.project.join("shared");
        for path in [folder.join("journal"), folder.clone()] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        Self(folder)
    }

    pub fn mounted_in(&self, service: Service) -> Service {
        service.mount("./shared:/shared")
    }

    /// A line for each run so far, as in `install 1 v1 alone`: its slot, its version and where it ran.
    pub fn runs(&self) -> Vec<String> {
        self.read("journal").lines().map(str::to_owned).collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.runs().iter().filter(|run| run.split(' ').next() == Some(name)).count()
    }

    /// As the hook's latest run had it.
    pub fn variable(&self, name: &str, variable: &str) -> Option<String> {
        let all = self.read(&format!("{name}.env"));
        all.lines().find_map(|line| Some(line.strip_prefix(variable)?.strip_prefix('=')?.to_owned()))
    }

    pub fn hold(&self, name: &str) {
        fs::write(self.0.join(format!("{name}.held")), "").unwrap();
    }

    #[track_caller]
    pub fn wait_for_run(&self, name: &str, count: usize) {
        wait_until(&format!("{name} has begun {count} times"), || self.count(name) >= count);
    }

    /// Waits until a held hook has gone round that many more times, some twenty a second.
    #[track_caller]
    pub fn wait_for_turns(&self, count: usize) {
        let turns = || self.read("turns").lines().count();
        let wanted = turns() + count;
        wait_until("the held hook goes on", || turns() >= wanted);
    }

    /// Lets a held hook go on, and waits until its script is through.
    #[track_caller]
    pub fn release(&self, name: &str) {
        let ended = self.0.join(format!("{name}.ended"));
        let _ = fs::remove_file(&ended);
        fs::remove_file(self.0.join(format!("{name}.held"))).unwrap();
        wait_until(&format!("{name} has ended"), || ended.exists());
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }
}
