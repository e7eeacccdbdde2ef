//! Images made of the machine's own programs.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tar::{Builder, EntryType, Header};

use super::{Site, engine};
use crate::harness::STATIC_APP;

const BUSYBOX: &str = "/bin/busybox";
/// The owner of PostgreSQL's files, as in `PASSWD`.
const POSTGRES: u64 = 70;
const PASSWD: &str =
    "root:x:0:0::/root:/bin/sh\npostgres:x:70:70::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
const GROUP: &str = "root:x:0:\npostgres:x:70:\nnogroup:x:65534:\n";

const START_POSTGRES: &str = r#"#!/bin/sh -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --no-sync --no-locale --auth=trust
    echo "host all all all trust" >> "$PGDATA/pg_hba.conf"
fi
exec postgres -c listen_addresses='*' -c jit=off
"#;

/// A root file system, as an archive.
struct Root {
    archive: Builder<Vec<u8>>,
    copied: BTreeSet<PathBuf>,
}

impl Root {
    fn with_busybox() -> Self {
        let mut root = Self { archive: Builder::new(Vec::new()), copied: BTreeSet::new() };
        root.copy(Path::new(BUSYBOX));
        for applet in output_of(Command::new(BUSYBOX).arg("--list")).lines().filter(|name| *name != "busybox")
        {
            let mut header = header(EntryType::Symlink, 0o777, 0, 0);
            root.archive.append_link(&mut header, format!("bin/{applet}"), "busybox").unwrap();
        }
        root.folder("tmp", 0o1777, 0);
        root.file("etc/passwd", PASSWD.as_bytes());
        root.file("etc/group", GROUP.as_bytes());
        root
    }

    fn folder(&mut self, path: &str, mode: u32, owner: u64) {
        self.archive.append_data(&mut header(EntryType::Directory, mode, owner, 0), path, &[][..]).unwrap();
    }

    fn file(&mut self, path: impl AsRef<Path>, bytes: &[u8]) {
        self.archive
            .append_data(&mut header(EntryType::Regular, 0o755, 0, bytes.len()), path, bytes)
            .unwrap();
    }

    /// A file, or a folder with all that is in it, at the path that it has on the machine.
    fn copy(&mut self, path: &Path) {
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| self.copy(&entry.unwrap().path()));
        } else if self.copied.insert(path.to_owned()) {
            let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            self.file(path.strip_prefix("/").unwrap(), &bytes);
        }
    }

    /// With the libraries that it loads.
    fn program(&mut self, path: impl AsRef<Path>) {
        self.copy(path.as_ref());
        let libraries = output_of(Command::new("ldd").arg(path.as_ref()));
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            self.copy(Path::new(library));
        }
    }
}

fn header(kind: EntryType, mode: u32, owner: u64, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner);
    header.set_gid(owner);
    header.set_size(size as u64);
    header
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each of these returns the name of the image that it has made.
impl Site {
    /// The test app, which listens on port 8080 and answers with `version`. That is also the tag.
    pub fn app_image(&self, version: &str) -> String {
        self.app_image_with(version, &[])
    }

    /// `changes` are lines of a Dockerfile.
    pub fn app_image_with(&self, version: &str, changes: &[&str]) -> String {
        let mut root = Root::with_busybox();
        root.file("bin/app", &fs::read(&*STATIC_APP).unwrap());
        let settings = format!("ENV APP_VERSION={version} APP_LISTEN=8080");
        let changes = [&[&settings, r#"CMD ["/bin/app", "/control"]"#], changes].concat();
        self.import(&format!("app:{version}"), root, &changes)
    }

    /// As the official image does, it declares its data folder as a volume.
    pub fn postgres_image(&self, version: &str) -> String {
        let releases = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
        let releases = releases.map(|entry| entry.unwrap().path());
        let home = releases.filter(|home| home.join("bin/postgres").exists()).max().unwrap();
        let mut root = Root::with_busybox();
        for program in ["bin/postgres", "bin/initdb", "bin/psql", "bin/pg_isready"] {
            root.program(home.join(program));
        }
        for module in ["lib/plpgsql.so", "lib/dict_snowball.so"] {
            root.program(home.join(module));
        }
        root.copy(&Path::new("/usr/share/postgresql").join(home.file_name().unwrap()));
        root.file("usr/share/zoneinfo/UTC", &fs::read("/usr/share/zoneinfo/UTC").unwrap_or_default());
        root.file("bin/start-postgres", START_POSTGRES.as_bytes());
        root.folder("var/run/postgresql", 0o755, POSTGRES);
        root.folder("var/lib/postgresql/data", 0o700, POSTGRES);
        let path = format!("PATH=/bin:{}/bin", home.display());
        let changes = [
            &format!("ENV APP_VERSION={version} PGDATA=/var/lib/postgresql/data {path}"),
            "USER postgres",
            "VOLUME /var/lib/postgresql/data",
            "EXPOSE 5432",
            r#"CMD ["start-postgres"]"#,
        ];
        self.import(&format!("postgres:{version}"), root, &changes)
    }

    pub fn redis_image(&self) -> String {
        let mut root = Root::with_busybox();
        root.program("/usr/bin/redis-server");
        root.program("/usr/bin/redis-cli");
        let command = r#"CMD ["redis-server", "--protected-mode", "no", "--save", ""]"#;
        self.import("redis:v1", root, &["ENV APP_VERSION=v1", "EXPOSE 6379", command])
    }

    /// It has no /etc/nginx/nginx.conf.
    pub fn nginx_image(&self) -> String {
        let mut root = Root::with_busybox();
        root.program("/usr/sbin/nginx");
        for folder in ["run", "var/lib/nginx", "var/log/nginx"] {
            root.folder(folder, 0o755, 0);
        }
        self.import("nginx:v1", root, &["ENV APP_VERSION=v1", r#"CMD ["nginx", "-g", "daemon off;"]"#])
    }

    fn import(&self, tag: &str, root: Root, changes: &[&str]) -> String {
        let name = self.image_name(tag);
        let mut import = engine::command(&["import", "--change", &format!("LABEL {}", self.mark())]);
        import.args(changes.iter().flat_map(|change| ["--change", change])).args(["-", &name]);
        let mut import = import.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let written = import.stdin.take().unwrap().write_all(&root.archive.into_inner().unwrap());
        assert!(import.wait().unwrap().success() && written.is_ok(), "could not import {name}");
        name
    }
}
