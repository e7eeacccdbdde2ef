//! A reader's machine: a shell with a network, a name and files of its own.

use std::fs;
use std::path::{Path, PathBuf};

use super::page::checkout;
use super::shell::{Shell, quoted};
use crate::harness::network::Host;
use crate::harness::{Sandbox, Setup};

/// Its arguments are the folders that stay in sight. What else it writes is in memory, and goes with it.
/// With a /run of its own, it cannot find the engine or the systemd of the real machine.
const FURNISH: &str = r#"set -e
mount -t tmpfs tmpfs /run
for kept; do mkdir -p "/run/kept$kept" && mount --rbind "$kept" "/run/kept$kept"; done
for folder in /etc /opt /srv /usr /var; do
    mkdir -p /run/changes$folder /run/work$folder
    mount -t overlay overlay -o lowerdir=$folder,upperdir=/run/changes$folder,workdir=/run/work$folder $folder
done
mount -t tmpfs tmpfs /tmp
for kept; do mkdir -p "$kept" && mount --rbind "/run/kept$kept" "$kept"; done
mount -o remount,bind,ro "$CHECKOUT"
mount -o remount,bind,ro /

sed -i "s|^\(root:[^:]*:0:0:[^:]*\):[^:]*|\1:$HOME|" /etc/passwd
rm -f /etc/hosts /etc/resolv.conf /usr/local/bin/rollwright /usr/local/bin/sudo
printf '127.0.0.1 localhost\n%s' "$HOSTS" > /etc/hosts
echo "$NAME" > /proc/sys/kernel/hostname
ln -s "$BINARY" /usr/local/bin/rollwright
printf '#!/bin/sh\nexec "$@"\n' > /usr/local/bin/sudo
chmod +x /usr/local/bin/sudo
exec env -i HOME="$HOME" PATH="$PATH" TMPDIR="$TMPDIR" USER=root LANG=C.UTF-8 bash
"#;

pub struct Machine {
    pub shell: Shell,
    sandbox: Sandbox,
}

impl Machine {
    /// `hosts` is its /etc/hosts, and `shared` are folders of the real machine that it sees.
    pub fn start(name: &str, host: &Host, hosts: &str, shared: &[PathBuf]) -> Self {
        let mut sandbox =
            Sandbox::with(Setup { data: "home/.local/state/rollwright".into(), ..Setup::default() });
        sandbox.host = Some(host.clone());
        // A copy, since a build may replace the original meanwhile.
        let binary = sandbox.root.join("rollwright");
        if fs::hard_link(&sandbox.binary, &binary).is_err() {
            sandbox.copy(&sandbox.binary, "rollwright");
        }
        let path = format!("/usr/local/bin:/usr/bin:/usr/sbin:{}", std::env::var("PATH").unwrap());
        let mut bash = sandbox.command_of("unshare", &["--mount", "--uts", "bash", "-c", FURNISH, "furnish"]);
        bash.arg(checkout()).arg(&sandbox.root).args(shared).env("PATH", path).env("BINARY", binary);
        bash.env("NAME", name).env("HOSTS", hosts).env("CHECKOUT", checkout());
        Self { shell: Shell::start(bash), sandbox }
    }

    pub fn link(&mut self, path: &str, to: &Path) {
        let to = quoted(to.to_str().unwrap());
        self.shell.must(&format!("mkdir -p \"$(dirname {path})\" && ln -sf {to} {path}"));
    }
}

impl Drop for Machine {
    /// The sandbox would take the stacks down from outside the machine.
    fn drop(&mut self) {
        self.sandbox.end_processes();
    }
}
