//! Every file that a page shows, whole or in part, loads.

use std::fs;

use serde_json::Value;

use super::marks::{self, BlockMark, Mark};
use super::page::{Block, Page, Part, assert_no_faults};
use crate::harness::Sandbox;

const SERVICE: &str = "services:\n  web:\n    image: web\n";

fn indented(text: &str, depth: usize) -> String {
    text.lines().flat_map(|line| ["  ".repeat(depth), line.into(), "\n".into()]).collect()
}

/// The whole files of which the block may be a part.
fn wholes(text: &str) -> Vec<String> {
    if !text.lines().any(|line| line == "services:") {
        let keys = indented(text, 2);
        let port = "    ports: ['8080:8080']\n";
        return vec![
            format!("{SERVICE}{port}{keys}"),
            format!("{SERVICE}{keys}"),
            format!("services:\n  web:\n{keys}"),
            format!("{SERVICE}{text}"),
        ];
    }
    let section = text.lines().skip_while(|line| *line != "services:").skip(1);
    let section = section.take_while(|line| line.is_empty() || line.starts_with(' '));
    let services = section.filter(|line| line.ends_with(':') && !line.starts_with("   "));
    let add_image = |text: String, name| text.replacen(name, &format!("{name}\n    image: web"), 1);
    vec![text.into(), services.fold(text.into(), add_image)]
}

fn load(sandbox: &Sandbox, block: &Block, is_foreign: bool) -> Result<(), String> {
    let wholes = if is_foreign {
        // The loader reads an extension's YAML, and makes nothing of it.
        let documents = block.text.split("\n---\n").map(|text| indented(&text.replace('$', "$$"), 2));
        vec![format!(
            "{SERVICE}x-foreign:\n{}",
            String::from_iter(documents.map(|text| format!("  -\n{text}")))
        )]
    } else {
        wholes(&block.text)
    };
    for bundle in
        block.text.split("bundle: ./").skip(1).filter_map(|rest| rest.split([' ', ',', '}', '\n']).next())
    {
        fs::create_dir_all(sandbox.project.join(bundle)).unwrap();
    }
    let mut refusals = Vec::new();
    for whole in wholes {
        fs::write(sandbox.project.join("compose.yaml"), whole).unwrap();
        let outcome = sandbox.run("config --quiet");
        if outcome.status.success() {
            return Ok(());
        }
        refusals.push(outcome.stderr);
    }
    Err(refusals.into_iter().min_by_key(String::len).unwrap())
}

#[test]
fn every_example_of_yaml_or_json_loads() {
    let sandbox = Sandbox::new();
    let (mut loaded, mut faults, mut is_foreign) = (0, Vec::new(), false);
    for part in Page::all().iter().flat_map(|page| &page.parts) {
        match part {
            Part::Comment(_, text) => {
                let marks = marks::parse(text).unwrap_or_default();
                is_foreign |= marks.iter().any(|mark| matches!(mark, Mark::Block(BlockMark::Foreign)));
            }
            Part::Block(block) => {
                let is_foreign = std::mem::take(&mut is_foreign);
                let result = match &*block.language {
                    "yaml" => load(&sandbox, block, is_foreign),
                    "json" => serde_json::Deserializer::from_str(&block.text)
                        .into_iter::<Value>()
                        .try_for_each(|value| value.map(drop).map_err(|error| error.to_string())),
                    _ => continue,
                };
                loaded += 1;
                faults.extend(result.err().map(|fault| format!("{}: {fault}", block.place)));
            }
            Part::Prose(..) => {}
        }
    }
    drop(sandbox);
    assert!(loaded > 0);
    assert_no_faults(faults);
}
