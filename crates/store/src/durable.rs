use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// Replaces a file with one that only its owner can read. A crash or a power cut leaves the old or the new, whole.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}
