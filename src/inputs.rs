//! What the loader needs from outside the Compose files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use compose::{ImageFacts, ImageRequest, Project};
use model::Digest;
use serde_json::Value;

use crate::args::{ImageFlags, Selection};
use crate::bundle::Bundles;
use crate::error::Error;
use crate::images::{self, Answer, Purpose, Wanted};
use crate::output::Output;

pub struct Inputs<'a> {
    pub project: &'a Project,
    pub selection: &'a Selection,
    pub purpose: Purpose,
    pub bundles: &'a mut Bundles,
    pub out: &'a Output,
    pub gathered: Gathered,
}

#[derive(Default)]
pub struct Gathered {
    /// Configs and secrets, in base64.
    pub files: BTreeMap<Digest, String>,
    /// `None` unless a selected service is a container.
    pub engine: Option<PathBuf>,
    /// What went wrong that is no fault of any line of the files.
    pub error: Option<Error>,
}

impl compose::Inputs for Inputs<'_> {
    fn bundle(&mut self, folder: &Path) -> Result<Digest, String> {
        self.bundles.pack(folder)
    }

    fn images(&mut self, requests: &[ImageRequest]) -> Vec<Answer> {
        let services = &self.project.to_json()["services"];
        let selected = selected(services, self.selection);
        let needed = with_lenders(services, selected.clone());
        let is_needed = |request: &&ImageRequest| needed.contains(request.service.as_str());
        let for_lenders = ImageFlags { no_build: self.selection.images.no_build, ..ImageFlags::default() };
        let wanted: Vec<_> = requests
            .iter()
            .filter(is_needed)
            .map(|request| {
                let service = &services[request.service.as_str()];
                let owner = request.step.map_or(service, |step| &service["pre_start"][step]);
                let has_image_key = owner["image"] == request.name.as_str();
                let is_selected = selected.contains(request.service.as_str());
                Wanted::new(
                    request,
                    has_image_key,
                    if is_selected { &self.selection.images } else { &for_lenders },
                )
            })
            .collect();
        let mut answers = Vec::new().into_iter();
        if !wanted.is_empty() {
            match images::resolve(self.project.name(), &wanted, self.purpose, self.out.is_json()) {
                Ok((engine, found)) => (self.gathered.engine, answers) = (Some(engine), found.into_iter()),
                Err(error) => self.gathered.error = Some(error),
            }
        }
        // The daemon does not take the other services from the file, so their images can stay unknown.
        let answer = |request| is_needed(&request).then(|| answers.next()).flatten();
        requests.iter().map(answer).map(|answer| answer.unwrap_or(Ok(ImageFacts::default()))).collect()
    }

    fn file(&mut self, bytes: &[u8]) -> Digest {
        let digest = self.digest(bytes);
        self.gathered.files.entry(digest.clone()).or_insert_with(|| STANDARD.encode(bytes));
        digest
    }

    fn digest(&mut self, bytes: &[u8]) -> Digest {
        store::Blobs::digest(bytes)
    }
}

/// The services that the daemon will take from the file: none if it will refuse a name.
pub fn selected<'a>(services: &'a Value, selection: &'a Selection) -> BTreeSet<&'a str> {
    let keys = |map: &'a Value| map.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let mut open: Vec<_> = selection.services.iter().map(|name| name.as_str()).collect();
    if open.is_empty() {
        return keys(services).collect();
    }
    let mut selected = BTreeSet::new();
    if open.iter().any(|name| services.get(name).is_none()) {
        return selected;
    }
    while let Some(name) = open.pop() {
        if selected.insert(name) && !selection.no_deps {
            open.extend(keys(&services[name]["depends_on"]));
        }
    }
    selected
}

/// Adds the services that they have `volumes_from`, since those lend their images' `VOLUME`s too.
fn with_lenders<'a>(services: &'a Value, mut found: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let mut open = Vec::from_iter(found.iter().copied());
    while let Some(name) = open.pop() {
        let entries = services[name]["volumes_from"].as_array().into_iter().flatten();
        let lenders = entries.filter_map(|entry| entry.as_str()?.split(':').next());
        open.extend(lenders.filter(|lender| found.insert(lender)));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_services_and_what_they_depend_on_are_selected() {
        let services = json!({
            "web": {"depends_on": {"api": {}}}, "api": {"depends_on": {"db": {}}}, "db": {}, "other": {},
        });
        let select = |names: &[&str], no_deps| {
            let names = names.iter().map(|name| name.parse().unwrap()).collect();
            let selection = Selection { services: names, no_deps, ..Selection::default() };
            Vec::from_iter(selected(&services, &selection)).join(" ")
        };
        assert_eq!(select(&[], true), "api db other web");
        assert_eq!(select(&["web"], false), "api db web");
        assert_eq!(select(&["web"], true), "web");
        assert_eq!(select(&["web", "nonsense"], false), "");
    }
}
