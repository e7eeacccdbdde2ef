//! A real sshd on loopback, and an `ssh` in the sandbox's `PATH` that knows only it. Neither reads `~/.ssh`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{Outcome, Port, Running, Sandbox, process, wait_until};

const SSH: &str = "/usr/bin/ssh";

pub struct Sshd {
    child: Child,
    /// Its keys, configs and log.
    pub folder: PathBuf,
    pub url: String,
    _port: Port,
}

impl Sshd {
    /// Its logins have the sandbox's binary in their `PATH`, and a script that prints.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let (folder, port) = (sandbox.root.join("ssh"), Port::reserve());
        for inner in ["caller", "server"] {
            fs::create_dir_all(folder.join(inner)).unwrap();
        }
        for key in ["host", "user"] {
            let mut make = Command::new("ssh-keygen");
            assert!(
                make.args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(folder.join(key))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        let (at, home, number) = (folder.display(), sandbox.home(), port.number);
        let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
        write(
            "known_hosts",
            format!("[127.0.0.1]:{number} {}", fs::read_to_string(folder.join("host.pub")).unwrap()),
        );
        write(
            "login",
            format!(
                "echo >> {at}/logins\nprintf 'Welcome!\\nno newline'\neval \"exec $SSH_ORIGINAL_COMMAND\"\n"
            ),
        );
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{number}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\n\
                 StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
                 LoginGraceTime 0\nSetEnv HOME={} PATH={at}/server:/usr/bin:/bin\nForceCommand exec /bin/sh {at}/login\n",
                home.display()
            ),
        );
        // The last five are what a user may have for interactive logins.
        write(
            "ssh_config",
            format!(
                "Host prod\nHostName 127.0.0.1\nIdentityFile {at}/user\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
                 UserKnownHostsFile {at}/known_hosts\nGlobalKnownHostsFile /dev/null\nUpdateHostKeys no\n\
                 ControlMaster auto\nControlPath {at}/master\nControlPersist 1h\nRequestTTY force\nRemoteCommand tmux\n"
            ),
        );
        symlink(&sandbox.binary, folder.join("server/rollwright")).unwrap();
        script(sandbox, "ssh/caller/ssh", &format!("exec {SSH} -F {at}/ssh_config \"$@\""));
        sandbox.variables.insert("PATH", format!("{at}/caller:{}", std::env::var("PATH").unwrap()));

        // As root it wants this folder, which its service would make. Anyone else does without.
        let _ = fs::create_dir("/run/sshd");
        let log = folder.join("log");
        let mut command = Command::new("/usr/sbin/sshd");
        command.args(["-D", "-e", "-f"]).arg(folder.join("sshd_config")).env_clear();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut sshd = Self {
            child: command.spawn().unwrap(),
            url: format!("ssh://prod:{number}"),
            folder,
            _port: port,
        };
        wait_until("sshd listens", || {
            let said = fs::read_to_string(&log).unwrap();
            assert!(sshd.child.try_wait().unwrap().is_none(), "sshd has ended: {said}");
            said.contains("Server listening")
        });
        sshd
    }

    pub fn begin(&self, sandbox: &Sandbox, line: &str) -> Running {
        sandbox.start(&format!("--server {} {line}", self.url))
    }

    /// Also checks that the command leaves no ssh behind.
    #[track_caller]
    pub fn run(&self, sandbox: &Sandbox, line: &str) -> Outcome {
        let outcome = self.begin(sandbox, line).finish();
        assert!(self.clients(sandbox).is_empty(), "ssh outlived {outcome}");
        outcome
    }

    pub fn clients(&self, sandbox: &Sandbox) -> Vec<u32> {
        let is_ssh = |pid: &u32| process::binary(*pid).is_some_and(|path| path == Path::new(SSH));
        sandbox.processes().into_iter().filter(is_ssh).collect()
    }

    pub fn logins(&self) -> usize {
        fs::read(self.folder.join("logins")).map_or(0, |lines| lines.len())
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Makes a shell script at that path within the sandbox.
pub fn script(sandbox: &Sandbox, name: &str, text: &str) -> PathBuf {
    let draft = sandbox.root.join("script");
    fs::write(&draft, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
    sandbox.copy(&draft, name)
}
