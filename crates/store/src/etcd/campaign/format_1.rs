//! What the first release kept in etcd beside the data.

use super::Claim;
use crate::etcd::keys::{COMMIT, DATA, FORMAT, ID, IMPORT, LEADER};
use crate::frozen;

#[test]
fn etcd_keeps_its_keys_and_the_claim_of_a_leader() {
    assert_eq!(
        [DATA, FORMAT, ID, IMPORT, LEADER, COMMIT],
        ["data/", "format", "id", "import", "leader", "commit"]
    );
    frozen::assert_reads_as::<Claim>(&frozen::json("leader.json"));
}
