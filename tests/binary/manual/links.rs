//! Every link leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use super::page::{Page, assert_no_faults, checkout, files_under};

/// As GitHub makes them: a heading that comes again gets a number.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose().filter(|(_, line)| line.starts_with('#'));
    let plain = Vec::from_iter(headings.map(|(_, line)| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|each: char| !each.is_alphanumeric() && !"-_".contains(each), "")
    }));
    let numbered =
        |(at, name): (usize, &String)| match plain[..at].iter().filter(|each| *each == name).count() {
            0 => name.clone(),
            earlier => format!("{name}-{earlier}"),
        };
    plain.iter().enumerate().map(numbered).collect()
}

/// The targets in a line, other than those on the web.
fn targets(line: &str) -> Vec<String> {
    let prose: String = line.split('`').step_by(2).collect();
    let between = |(open, close)| prose.split(open).skip(1).filter_map(move |rest| rest.split(close).next());
    let all =
        [("](", ')'), ("src=\"", '"'), ("srcset=\"", '"'), ("href=\"", '"')].into_iter().flat_map(between);
    all.filter(|target| !target.contains("://")).map(String::from).collect()
}

/// The file that a link in the file `from` leads to.
fn follow(from: &Path, target: &str) -> Result<PathBuf, String> {
    let (name, anchor) = target.split_once('#').unwrap_or((target, ""));
    let from = checkout().join(from);
    let path = if name.is_empty() { from } else { from.with_file_name(name) };
    let path = path.canonicalize().map_err(|_| format!("{target} does not exist"))?;
    if anchor.is_empty() || anchors(&Page::read(&path)).iter().any(|each| each == anchor) {
        Ok(path)
    } else {
        Err(format!("{target} names no heading"))
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_page_is_linked() {
    let (pages, mut linked, mut faults) = (Page::all(), Vec::new(), Vec::new());
    for (place, line) in pages.iter().flat_map(Page::prose) {
        for target in targets(line) {
            match follow(&place.page, &target) {
                Ok(path) if !target.starts_with('#') => linked.push(path),
                Ok(_) => {}
                Err(fault) => faults.push(format!("{place}: {fault}")),
            }
        }
    }
    let is_lost = |path: &&PathBuf| !linked.contains(&checkout().join(path).canonicalize().unwrap());
    let files = files_under("docs");
    faults
        .extend(files.iter().filter(is_lost).map(|path| format!("{}: nothing links to it", path.display())));
    assert_no_faults(faults);
}

#[test]
fn every_page_that_a_source_or_a_message_names_exists() {
    let folders = [".ci", "benches", "crates", "docs", "examples", "scripts", "src", "tests"];
    let others = ["Cargo.toml", "Dockerfile", "README.md"].map(PathBuf::from);
    let (mut named, mut faults) = (0, Vec::new());
    for file in folders.into_iter().flat_map(files_under).chain(others) {
        let text = fs::read_to_string(checkout().join(&file)).unwrap_or_default();
        for (line, number) in text.lines().zip(1..) {
            let words = line.split(|each: char| !each.is_ascii_alphanumeric() && !"/.-_#".contains(each));
            let paths = words.map(|word| word.trim_matches(['.', '/']));
            for path in paths.filter(|path| path.starts_with("docs/") && path.contains(".md")) {
                named += 1;
                let fault = follow(Path::new("README.md"), path).err();
                faults.extend(fault.map(|fault| format!("{}:{number}: {fault}", file.display())));
            }
        }
    }
    assert!(named > 0);
    assert_no_faults(faults);
}
