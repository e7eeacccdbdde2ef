use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::time::SystemTime;

use sha2::{Digest as _, Sha256};
use tempfile::{TempDir, tempdir};

use super::*;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let root = tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

fn digest(root: &Path) -> Digest {
    Bundles::digests_only(None).pack(root).unwrap()
}

fn chmod(path: PathBuf, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn times_modes_and_the_order_of_creation_leave_the_digest_alone() {
    let first = folder(&[("a", "1"), ("b/c", "2"), ("d", "3")]);
    let second = folder(&[("d", "3"), ("b/c", "2"), ("a", "1"), (".git/HEAD", "x"), ("b/.git", "y")]);
    File::open(second.path().join("a")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    chmod(second.path().join("a"), 0o600);
    chmod(second.path().join("b"), 0o700);
    assert_eq!(digest(first.path()), digest(second.path()));
}

#[test]
fn content_names_empty_folders_and_the_exec_bit_change_the_digest() {
    let (executable, with_folder) = (folder(&[("a", "1")]), folder(&[("a", "1")]));
    chmod(executable.path().join("a"), 0o700);
    fs::create_dir(with_folder.path().join("empty")).unwrap();
    let roots =
        [folder(&[("a", "1")]), folder(&[("a", "2")]), folder(&[("b", "1")]), executable, with_folder];
    let digests: std::collections::BTreeSet<_> = roots.iter().map(|root| digest(root.path())).collect();
    assert_eq!(digests.len(), roots.len());
}

#[test]
fn odd_names_links_and_empty_folders_come_back_as_they_were() {
    let (exact, large) = ("n".repeat(100), "x".repeat(3 * archive::CHUNK_BYTES + 7));
    let root = folder(&[("run.sh", "#!/bin/sh"), (&exact, "exact"), ("large", &large)]);
    let deep = Path::new(OsStr::from_bytes(&[0xff; 200])).join(OsStr::from_bytes(b"caf\xe9 \n"));
    let far = format!(".//{}/../x", "t".repeat(150));
    fs::create_dir_all(root.path().join(&deep).join("empty")).unwrap();
    fs::write(root.path().join(&deep).join("file"), "deep").unwrap();
    symlink(&far, root.path().join(&deep).join("link")).unwrap();
    symlink(".", root.path().join("loop")).unwrap();
    chmod(root.path().join("run.sh"), 0o700);

    let (mut bytes, copy) = (Vec::new(), tempdir().unwrap());
    let packed = archive::write(root.path(), None, Limits::default(), &mut bytes).unwrap();
    tar::Archive::new(bytes.as_slice()).unpack(copy.path()).unwrap();

    assert_eq!(fs::read_to_string(copy.path().join(&deep).join("file")).unwrap(), "deep");
    assert_eq!(fs::read_to_string(copy.path().join("large")).unwrap(), large);
    assert_eq!(fs::read_link(copy.path().join(&deep).join("link")).unwrap().as_os_str(), far.as_str());
    assert!(copy.path().join(&deep).join("empty").is_dir());
    assert_eq!(digest(copy.path()), packed);
}

#[test]
fn the_bytes_kept_for_upload_are_those_that_were_hashed() {
    let (first, second) = (folder(&[("a", "1")]), folder(&[("b", "2")]));
    let mut bundles = Bundles::for_upload(None);
    for root in [&first, &second, &first] {
        bundles.pack(root.path()).unwrap();
        fs::write(root.path().join("later"), "edit").unwrap();
    }
    assert_eq!(bundles.archives().len(), 2);
    for (digest, part) in bundles.archives() {
        let mut bytes = vec![0; (part.range.end - part.range.start) as usize];
        part.file.read_exact_at(&mut bytes, part.range.start).unwrap();
        assert_eq!(*digest, <[u8; 32]>::from(Sha256::digest(&bytes)).into());
    }
}

#[test]
fn a_data_folder_that_appears_inside_a_bundle_is_no_change() {
    let root = folder(&[("a", "1")]);
    let (before, data) = (digest(root.path()), root.path().join(".state/rollwright"));
    fs::create_dir_all(data.join("run")).unwrap();
    assert_eq!(Bundles::digests_only(Some(&data)).pack(root.path()).unwrap(), before);
    fs::write(root.path().join(".state/mine"), "").unwrap();
    assert_ne!(Bundles::digests_only(Some(&data)).pack(root.path()).unwrap(), before);
    assert!(Bundles::digests_only(Some(&data)).pack(&data).unwrap_err().contains("data folder"));
}

#[test]
fn a_socket_or_a_named_pipe_is_refused_by_name() {
    let (with_socket, with_pipe) = (folder(&[]), folder(&[]));
    std::os::unix::net::UnixListener::bind(with_socket.path().join("app.sock")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, with_pipe.path().join("queue"), rustix::fs::Mode::RUSR).unwrap();
    let error = |root: &TempDir| Bundles::digests_only(None).pack(root.path()).unwrap_err();
    assert!(error(&with_socket).contains("app.sock is a socket"));
    assert!(error(&with_pipe).contains("queue is a named pipe"));
}

#[test]
fn a_bundle_past_a_limit_is_refused_and_one_at_it_is_not() {
    let root = folder(&[("a", "1"), ("b/c", "2")]);
    let pack = |bytes, entries| archive::write(root.path(), None, Limits { bytes, entries }, io::sink());
    // Three headers, two blocks of content and two that end the archive.
    assert!(pack(7 * 512, 3).is_ok());
    assert!(matches!(pack(7 * 512 - 1, 3), Err(PackError::TooLarge(_))));
    assert!(matches!(pack(7 * 512, 2), Err(PackError::TooMany(2))));
}

#[test]
fn a_full_spool_is_not_blamed_on_the_bundle() {
    let root = folder(&[("a", "1")]);
    let mut bundles = Bundles::digests_only(None);
    bundles.spool = Some(Arc::new(File::options().write(true).open("/dev/full").unwrap()));
    assert!(bundles.pack(root.path()).is_ok());
    assert!(bundles.spool_error().unwrap().contains("No space left"));
}
