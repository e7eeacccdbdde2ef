//! The file of a backup: a header, records, and the SHA-256 of all that.
//!
//! A record is a byte for its kind, the lengths of its name (32 bits) and its body (64 bits), and then those.
//! Numbers are big-endian.

use std::io::{self, ErrorKind, Read, Write};

use sha2::{Digest, Sha256};

const MAGIC: &[u8; 18] = b"rollwright backup\n";
const FORMAT: u32 = 1;
const END: u8 = 0;
const NAME_BYTES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A key of the manager's store.
    Entry = 1,
    /// Named by its digest.
    Blob = 2,
    /// One of the node's own files.
    File = 3,
    /// Its name tells what the backup lacks.
    Warning = 4,
    /// Its name tells why the writer gave up. Nothing follows.
    Failure = 5,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it is not a Rollwright backup")]
    Foreign,
    #[error("it has the format version {0}, and this release reads version {FORMAT}")]
    OtherFormat(u32),
    #[error("it is cut short or damaged")]
    Damaged,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Damaged } else { Self::Io(error) }
    }
}

pub struct Record<'a> {
    pub kind: Kind,
    pub name: String,
    pub length: u64,
    pub body: &'a mut dyn Read,
}

struct Hashed<T> {
    inner: T,
    hash: Sha256,
}

pub struct Writer<W>(Hashed<W>);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut output = Hashed { inner: output, hash: Sha256::new() };
        output.write_all(&[&MAGIC[..], &FORMAT.to_be_bytes()].concat())?;
        Ok(Self(output))
    }

    pub fn add(&mut self, kind: Kind, name: &str, body: &[u8]) -> io::Result<()> {
        self.copy(Record { kind, name: name.into(), length: body.len() as u64, body: &mut &*body })
    }

    pub fn copy(&mut self, Record { kind, name, length, body }: Record<'_>) -> io::Result<()> {
        let name_length = u32::try_from(name.len()).ok().filter(|length| *length <= NAME_BYTES);
        let name_length = name_length.ok_or_else(|| io::Error::other("a name is too long"))?;
        let head = [&[kind as u8][..], &name_length.to_be_bytes(), &length.to_be_bytes(), name.as_bytes()];
        self.0.write_all(&head.concat())?;
        if io::copy(&mut body.take(length), &mut self.0)? < length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.0.write_all(&[END])?;
        let Hashed { mut inner, hash } = self.0;
        inner.write_all(&hash.finalize())?;
        inner.flush().map(|()| inner)
    }
}

/// Shows each record to `visit`. None of them can be trusted before this has returned `Ok`.
pub fn read(
    input: impl Read,
    mut visit: impl FnMut(Record<'_>) -> io::Result<()>,
) -> Result<(), ArchiveError> {
    let mut input = Hashed { inner: io::BufReader::with_capacity(64 << 10, input), hash: Sha256::new() };
    if bytes(&mut input)? != *MAGIC {
        return Err(ArchiveError::Foreign);
    }
    match u32::from_be_bytes(bytes(&mut input)?) {
        FORMAT => {}
        other => return Err(ArchiveError::OtherFormat(other)),
    }
    loop {
        let [code] = bytes(&mut input)?;
        if code == END {
            break;
        }
        let kinds = [Kind::Entry, Kind::Blob, Kind::File, Kind::Warning, Kind::Failure];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == code).ok_or(ArchiveError::Damaged)?;
        let (name, length) = (u32::from_be_bytes(bytes(&mut input)?), u64::from_be_bytes(bytes(&mut input)?));
        if name > NAME_BYTES {
            return Err(ArchiveError::Damaged);
        }
        let mut name = vec![0; name as usize];
        input.read_exact(&mut name)?;
        let name = String::from_utf8(name).map_err(|_| ArchiveError::Damaged)?;
        if kind == Kind::Failure {
            return Err(ArchiveError::Io(io::Error::other(name)));
        }
        let mut body = (&mut input).take(length);
        visit(Record { kind, name, length, body: &mut body })?;
        io::copy(&mut body, &mut io::sink())?;
    }
    let Hashed { mut inner, hash } = input;
    let is_whole =
        bytes::<32>(&mut inner)? == <[u8; 32]>::from(hash.finalize()) && inner.read(&mut [0])? == 0;
    if is_whole { Ok(()) } else { Err(ArchiveError::Damaged) }
}

fn bytes<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.hash.update(&buffer[..*length]))
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.inner.write(buffer).inspect(|length| self.hash.update(&buffer[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(archive: &[u8]) -> Result<Vec<(Kind, String, Vec<u8>)>, ArchiveError> {
        let mut found = Vec::new();
        read(archive, |record| {
            let mut body = Vec::new();
            record.body.read_to_end(&mut body)?;
            found.push((record.kind, record.name, body));
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn it_reads_back_and_no_cut_flipped_or_added_byte_passes() {
        let written = [(Kind::Entry, "a/b".into(), b"value".into()), (Kind::File, "key".into(), Vec::new())];
        let mut writer = Writer::new(Vec::new()).unwrap();
        written.iter().for_each(|(kind, name, body): &(_, String, _)| writer.add(*kind, name, body).unwrap());
        let whole = writer.finish().unwrap();
        assert_eq!(records(&whole).unwrap(), written);
        for place in 0..whole.len() {
            assert!(matches!(records(&whole[..place]), Err(ArchiveError::Damaged)), "cut at {place}");
            let mut flipped = whole.clone();
            flipped[place] ^= 0x41;
            assert!(records(&flipped).is_err(), "flipped at {place}");
        }
        assert!(records(&[&whole[..], &[0]].concat()).is_err());
        let newer = [&MAGIC[..], &2_u32.to_be_bytes()].concat();
        assert!(matches!(records(&newer), Err(ArchiveError::OtherFormat(2))));
    }
}
