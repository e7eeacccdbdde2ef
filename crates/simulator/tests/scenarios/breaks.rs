//! Keeps the edits of `scripts/break-planner` in step with the planner.

use std::path::Path;

#[test]
fn each_break_of_a_rule_applies_in_exactly_one_place() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let breaks: Vec<_> = include_str!("breaks.txt").split("\n\n").collect();
    assert!(breaks.len() >= 5);
    for block in breaks {
        let [_, _, file, old, new] = ["check: ", "break: ", "file: ", "old: ", "new: "].map(|key| {
            block
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .unwrap_or_else(|| panic!("no {key}in {block}"))
        });
        let source = std::fs::read_to_string(root.join(file)).unwrap();
        assert_eq!(source.matches(old).count(), 1, "mend this in breaks.txt, and run the script:\n{block}");
        assert_ne!(old, new);
    }
}
