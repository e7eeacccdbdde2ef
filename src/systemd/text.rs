//! The text of a unit. Paths and variables stay text in it, whatever they hold.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Scope;

const START: &str = "ExecStart=";

pub struct Settings<'a> {
    pub scope: Scope,
    pub binary: &'a Path,
    pub data_dir: &'a Path,
    /// For a system unit that does not run as root.
    pub user: Option<u32>,
    /// Processes inherit these from the daemon, so they must be the same after a reboot.
    pub variables: Vec<(&'static str, String)>,
}

/// Fails for a path that systemd cannot take.
pub fn render(settings: &Settings) -> Result<String, String> {
    let (binary, folder) = (text(settings.binary)?, text(settings.data_dir)?);
    if binary.contains(['"', '\'', '\\']) {
        return Err(format!(
            "systemd runs no program with a quote or a backslash in its path, as {binary} has"
        ));
    }
    let (network, wanted_by) = match settings.scope {
        Scope::System => ("Wants=network-online.target\nAfter=network-online.target\n", "multi-user.target"),
        Scope::User => ("", "default.target"),
    };
    let mut surroundings = String::new();
    if let Some(user) = settings.user {
        let _ = writeln!(surroundings, "User={user}\nAmbientCapabilities=CAP_NET_BIND_SERVICE");
    }
    for (name, value) in settings.variables.iter().filter(|(_, value)| !value.contains(char::is_control)) {
        let _ = writeln!(surroundings, "Environment={}", quoted(&format!("{name}={value}")));
    }
    // Only in a command's arguments does systemd expand variables.
    let (binary, argument, folder) = (quoted(binary), quoted(folder).replace('$', "$$"), quoted(folder));
    Ok(format!(
        "\
# Written by `rollwright daemon install`, which overwrites it. Put changes in a drop-in: `systemctl edit`.
[Unit]
Description=Rollwright daemon for {folder}
{network}After=docker.service
RequiresMountsFor={folder}
StartLimitIntervalSec=0

[Service]
Type=notify
{START}{binary} helper unit --data-dir {argument}
{surroundings}Restart=on-failure
RestartSec=5
# Workloads and the proxy are in this unit too, and outlive the daemon.
KillMode=process
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy={wanted_by}
"
    ))
}

/// What a unit of ours runs.
pub fn binary_of(unit: &str) -> Option<PathBuf> {
    let line = unit.lines().find_map(|line| line.strip_prefix(START))?;
    Some(line.strip_prefix('"')?.split_once('"')?.0.replace("%%", "%").into())
}

fn text(path: &Path) -> Result<&str, String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| format!("a unit cannot name {path:?}, which has a control character or is not UTF-8"))
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(binary: &str, data_dir: &str) -> Result<String, String> {
        let (binary, data_dir) = (Path::new(binary), Path::new(data_dir));
        let variables = vec![("PATH", "/a b:/%h".to_owned()), ("LANG", "C\nUser=0".to_owned())];
        render(&Settings { scope: Scope::System, binary, data_dir, user: Some(70), variables })
    }

    #[test]
    fn odd_paths_and_variables_stay_text() {
        let text = unit("/opt/50% off/rw", r#"/srv/a "b" $HOME %i\"#).unwrap();
        let start = r#"ExecStart="/opt/50%% off/rw" helper unit --data-dir "/srv/a \"b\" $$HOME %%i\\""#;
        for line in [start, r#"Environment="PATH=/a b:/%%h""#, "User=70"] {
            assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
        }
        assert!(!text.contains("User=0"), "{text}");
        assert_eq!(binary_of(&text).unwrap(), Path::new("/opt/50% off/rw"));
    }

    #[test]
    fn what_systemd_cannot_take_is_refused() {
        assert!(
            unit("/bin/rw", "/srv/a\nExecStartPre=/bin/false").unwrap_err().contains("control character")
        );
        assert!(unit("/it's/rw", "/srv").unwrap_err().contains("quote"));
    }
}
