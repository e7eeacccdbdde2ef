//! The variables and files that the man pages list.

pub struct Fact {
    pub name: &'static str,
    pub meaning: &'static str,
    verbs: Verbs,
}

/// A group stands for all of its verbs.
enum Verbs {
    Only(&'static [&'static str]),
    AllBut(&'static [&'static str]),
}

impl Fact {
    /// The program's own page has them all.
    pub fn concerns(&self, path: &str) -> bool {
        let is_named = |names: &[&str]| {
            names.contains(&path) || path.split(' ').next().is_some_and(|group| names.contains(&group))
        };
        match self.verbs {
            _ if path.is_empty() => true,
            Verbs::Only(names) => is_named(names),
            Verbs::AllBut(names) => !is_named(names),
        }
    }
}

const ALL: Verbs = Verbs::AllBut(&[]);
const WITH_A_DAEMON: Verbs = Verbs::AllBut(&["config", "kube", "demo", "completions", "man", "schema"]);
const WITH_A_FILE: Verbs = Verbs::Only(&["up", "plan", "config", "run", "pull", "build"]);
const WITH_AN_ENGINE: Verbs = Verbs::Only(&["up", "plan", "run", "pull", "build", "doctor"]);
const WITH_A_SHARED_STORE: Verbs = Verbs::Only(&["cluster move", "cluster restore"]);

const fn fact(name: &'static str, verbs: Verbs, meaning: &'static str) -> Fact {
    Fact { name, meaning, verbs }
}

pub const VARIABLES: &[Fact] = &[
    fact("ROLLWRIGHT_DATA_DIR", WITH_A_DAEMON, "As `--data-dir`. An option wins over its variable."),
    fact("ROLLWRIGHT_SERVER", WITH_A_DAEMON, "As `--server`."),
    fact("ROLLWRIGHT_TOKEN", WITH_A_DAEMON, "The token for an https:// server, or for `node join`."),
    fact("ROLLWRIGHT_SERVER_BINARY", WITH_A_DAEMON, "As `--server-binary`."),
    fact("ROLLWRIGHT_SERVER_DIRECTORY", WITH_A_FILE, "As `--server-directory`."),
    fact(
        "ROLLWRIGHT_NO_REBOOT_WARNING",
        Verbs::Only(&["up", "status"]),
        "Silences the warning about reboots.",
    ),
    fact("ROLLWRIGHT_ETCD_PASSWORD", WITH_A_SHARED_STORE, "The password of `--etcd-user`."),
    fact(
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY",
        WITH_A_SHARED_STORE,
        "The keys of the bucket in `--s3`.",
    ),
    fact(
        "COMPOSE_FILE, COMPOSE_PROJECT_NAME, COMPOSE_PROFILES, COMPOSE_ENV_FILES",
        WITH_A_FILE,
        "As in Docker Compose: the defaults of `-f`, `-p`, `--profile` and `--env-file`.",
    ),
    fact(
        "DOCKER_HOST, DOCKER_CONTEXT, DOCKER_CONFIG",
        WITH_AN_ENGINE,
        "Name the engine, which must be at a unix:// socket.",
    ),
    fact("DOCKER_DEFAULT_PLATFORM", WITH_AN_ENGINE, "The platform of a service that names none."),
    fact("KUBECONFIG", Verbs::Only(&["kube"]), "As `--kubeconfig`."),
    fact("NO_COLOR", ALL, "Unless it is empty, nothing is coloured."),
    fact("TERM", ALL, "If it is unset or `dumb`, nothing is coloured or redrawn."),
    fact("CI", WITH_A_DAEMON, "Progress is plain lines, even on a terminal."),
];

pub const FILES: &[Fact] = &[
    fact(
        "compose.yaml, compose.yml, docker-compose.yaml, docker-compose.yml",
        WITH_A_FILE,
        "Without `-f`, the file is looked for in this folder and those above it, with its override file.",
    ),
    fact(".env", WITH_A_FILE, "Variables for interpolation, in the project's folder."),
    fact(
        "$XDG_STATE_HOME/rollwright, or else ~/.local/state/rollwright",
        WITH_A_DAEMON,
        "The default data folder. It holds the store, the slots' data and the logs; the daemon's own is `logs/daemon.log`.",
    ),
    fact(
        "/etc/systemd/system, ~/.config/systemd/user",
        Verbs::Only(&["daemon install", "daemon uninstall"]),
        "Where a system unit and a user's unit go.",
    ),
    fact("~/.kube/config", Verbs::Only(&["kube"]), "The default kubeconfig."),
];
