//! Looks into what an engine has saved, to see that it is the whole of the image that it is said to be.

use std::collections::BTreeMap;
use std::io::{self, Read};

use model::Digest;
use serde::Deserialize;
use store::Blobs;

/// A larger entry is a layer, and is not read.
const DOCUMENT_BYTES: u64 = 4 << 20;
const ENTRIES: usize = 10_000;
const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    config: String,
    layers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
}

/// Returns its architecture. An id is the digest of the config or, in containerd's store, of a manifest.
pub fn inspect(archive: impl Read, id: &Digest) -> io::Result<String> {
    let (mut architectures, mut manifests, mut has_id) = (BTreeMap::new(), Vec::<Manifest>::new(), false);
    for entry in tar::Archive::new(archive).entries()?.take(ENTRIES) {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if entry.size() <= DOCUMENT_BYTES {
            entry.read_to_end(&mut bytes)?;
        }
        has_id |= name.contains(id.as_str()) && Blobs::digest(&bytes) == *id;
        if name == MANIFEST {
            manifests = serde_json::from_slice(&bytes)?;
        }
        architectures
            .insert(name, serde_json::from_slice(&bytes).ok().map(|config: Config| config.architecture));
    }
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let lacks = |name: &str| invalid(format!("it lacks {name}"));
    let manifest = manifests.first().ok_or_else(|| lacks(MANIFEST))?;
    if let Some(layer) = manifest.layers.iter().flatten().find(|layer| !architectures.contains_key(*layer)) {
        return Err(lacks(layer));
    } else if !has_id {
        return Err(invalid("it holds another image".to_owned()));
    }
    architectures.remove(&manifest.config).flatten().ok_or_else(|| lacks(&manifest.config))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"{"architecture": "arm64", "os": "linux"}"#;

    fn archive(config: &str, leave_out: &str) -> Vec<u8> {
        let manifest = format!(r#"[{{"Config": "{config}", "RepoTags": null, "Layers": ["a/layer.tar"]}}]"#);
        let mut archive = tar::Builder::new(Vec::new());
        for (name, text) in [("a/layer.tar", "files"), (config, CONFIG), (MANIFEST, &manifest)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            if name != leave_out {
                archive.append_data(&mut header, name, text.as_bytes()).unwrap();
            }
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn only_the_whole_of_the_named_image_passes() {
        let (id, other) = (Blobs::digest(CONFIG.as_bytes()), Digest::from([0; 32]));
        let look = |archive: &[u8], id| inspect(archive, id).unwrap_or_else(|error| error.to_string());
        for config in [format!("{id}.json"), format!("blobs/sha256/{id}")] {
            assert_eq!(look(&archive(&config, ""), &id), "arm64");
            assert_eq!(look(&archive(&config, "a/layer.tar"), &id), "it lacks a/layer.tar");
            assert_eq!(look(&archive(&config, MANIFEST), &id), "it lacks manifest.json");
        }
        assert_eq!(look(&archive(&format!("{other}.json"), ""), &other), "it holds another image");
        assert!(inspect(&[7; 2048][..], &id).is_err());
    }
}
