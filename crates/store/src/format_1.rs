//! A store's mark and a sealed secret, as the first release wrote them.

use crate::mark::Mark;
use crate::{Vault, Version, frozen};

#[test]
fn a_mark_opens() {
    assert_eq!(Mark::beside(&frozen::path("store/manager.db")).read(), Some(Version(7)));
}

/// Else the first `up` after an upgrade would take every secret for changed.
#[test]
fn a_secret_opens_and_seals_to_the_same_bytes() {
    let vault = Vault::open(&frozen::path("store/secrets.key")).unwrap();
    let sealed = std::fs::read(frozen::path("sealed")).unwrap();
    assert_eq!(vault.unseal(&sealed).unwrap(), b"hush");
    assert_eq!(vault.seal(b"hush").unwrap(), sealed);
}
