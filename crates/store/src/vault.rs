//! Encrypts configs and secrets on their way into the blob store.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use hmac::{Hmac, Mac};
use sha2::Sha256;

/// The first byte of what is sealed. The nonce and the ciphertext follow.
const FORMAT: u8 = 1;
const NONCE_BYTES: usize = 24;
const KEY_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("cannot use the key {path}: {cause}")]
    Key { path: PathBuf, cause: io::Error },
    #[error("a config or secret is too large to encrypt")]
    TooLarge,
    #[error("a config or secret cannot be decrypted: {path} is not the key that it was stored with")]
    WrongKey { path: PathBuf },
}

/// Equal bytes seal equally, so that an unchanged secret is no change. Without the key, that is all
/// that the result tells: the nonce is a keyed hash of the content.
#[derive(Clone)]
pub struct Vault {
    path: PathBuf,
    keys: Vec<u8>,
    cipher: XChaCha20Poly1305,
    nonces: Hmac<Sha256>,
}

impl Vault {
    /// Makes the key if there is none.
    pub fn open(key_file: &Path) -> Result<Self, VaultError> {
        let failed = |cause| VaultError::Key { path: key_file.to_owned(), cause };
        let keys = match fs::read(key_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(key_file),
            read => read,
        };
        Self::with_keys(key_file, &keys.map_err(failed)?)
    }

    /// The key, for another manager or a backup.
    pub fn export(&self) -> &[u8] {
        &self.keys
    }

    /// Puts an exported key in the place of whatever key there is.
    pub fn import(key_file: &Path, exported: &[u8]) -> Result<Self, VaultError> {
        let vault = Self::with_keys(key_file, exported)?;
        crate::write_durably(key_file, exported)
            .map_err(|cause| VaultError::Key { path: key_file.to_owned(), cause })?;
        Ok(vault)
    }

    fn with_keys(key_file: &Path, keys: &[u8]) -> Result<Self, VaultError> {
        let damaged = || VaultError::Key {
            path: key_file.to_owned(),
            cause: io::Error::other("it is damaged; put it back from a backup"),
        };
        let (cipher, nonces) =
            keys.split_at_checked(KEY_BYTES).filter(|_| keys.len() == 2 * KEY_BYTES).ok_or_else(damaged)?;
        Ok(Self {
            path: key_file.to_owned(),
            keys: keys.to_vec(),
            cipher: XChaCha20Poly1305::new_from_slice(cipher).map_err(|_| damaged())?,
            nonces: Mac::new_from_slice(nonces).map_err(|_| damaged())?,
        })
    }

    pub fn seal(&self, plain: &[u8]) -> Result<Vec<u8>, VaultError> {
        let hash = self.nonces.clone().chain_update(plain).finalize().into_bytes();
        let nonce = &hash[..NONCE_BYTES];
        let sealed =
            self.cipher.encrypt(XNonce::from_slice(nonce), plain).map_err(|_| VaultError::TooLarge)?;
        Ok([&[FORMAT], nonce, &sealed].concat())
    }

    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, VaultError> {
        let parts = sealed.strip_prefix(&[FORMAT]).and_then(|rest| rest.split_at_checked(NONCE_BYTES));
        let plain =
            parts.and_then(|(nonce, sealed)| self.cipher.decrypt(XNonce::from_slice(nonce), sealed).ok());
        plain.ok_or_else(|| VaultError::WrongKey { path: self.path.clone() })
    }
}

/// The key is on the disk, whole, before anything is sealed with it.
fn create(path: &Path) -> io::Result<Vec<u8>> {
    let mut keys = vec![0; 2 * KEY_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut keys)?;
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&keys)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    File::open(folder)?.sync_all()?;
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn what_is_sealed_hides_its_bytes_and_opens_only_with_its_key() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name: &str| Vault::open(&folder.path().join(name)).unwrap();
        let sealed = open("key").seal(b"correct horse").unwrap();
        assert!(!sealed.windows(5).any(|bytes| bytes == b"horse"));
        assert_eq!(open("key").seal(b"correct horse").unwrap(), sealed);
        assert_eq!(open("key").unseal(&sealed).unwrap(), b"correct horse");
        assert!(matches!(open("other").unseal(&sealed), Err(VaultError::WrongKey { .. })));
        assert!(open("key").unseal(&sealed[..sealed.len() - 1]).is_err());
        assert_eq!(fs::metadata(folder.path().join("key")).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_imported_key_replaces_the_old_one_unless_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["ours", "theirs"].map(|name| folder.path().join(name));
        let (old, vault) = (Vault::open(&ours).unwrap(), Vault::open(&theirs).unwrap());
        assert!(Vault::import(&ours, &vault.export()[1..]).is_err());
        assert_eq!(Vault::open(&ours).unwrap().export(), old.export());
        Vault::import(&ours, vault.export()).unwrap();
        assert_eq!(Vault::open(&ours).unwrap().unseal(&vault.seal(b"hush").unwrap()).unwrap(), b"hush");
    }

    #[test]
    fn a_key_that_was_cut_short_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        fs::write(&path, [7; 40]).unwrap();
        assert!(Vault::open(&path).err().unwrap().to_string().contains("damaged"));
        assert_eq!(fs::read(&path).unwrap(), [7; 40]);
    }
}
