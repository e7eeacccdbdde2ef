//! Turns the annotation `rollwright/checks` into the checks of a Compose file, and lowers those.

use k8s_openapi::api::apps::v1::StatefulSet;
use model::canary::Check;

use super::settings::lower_list;

/// It is read again for every decision.
const TEXT_BYTES: usize = 32 << 10;

/// Only `{{revision}}` and `{{baseline}}` are left to fill in.
pub fn lower(text: &str, set: &StatefulSet, url: Option<&str>) -> Result<Vec<Check>, String> {
    if text.len() > TEXT_BYTES {
        return Err(format!("it is longer than {} KiB", TEXT_BYTES >> 10));
    }
    Ok(lower_list("checks", &with_names(text, set)?, url)?.checks)
}

/// The API server lets no quote or brace into a name, so none can change the text's meaning.
fn with_names(mut text: &str, set: &StatefulSet) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, (name, after))) =
        text.split_once("{{").and_then(|(before, rest)| Some((before, rest.split_once("}}")?)))
    {
        let value = match name.trim() {
            "namespace" => set.metadata.namespace.as_deref().unwrap_or_default(),
            "name" => set.metadata.name.as_deref().unwrap_or_default(),
            "revision" => "{{revision}}",
            "baseline" => "{{baseline}}",
            name => {
                return Err(format!(
                    "the placeholder {name:?} is not one of: namespace, name, revision, baseline"
                ));
            }
        };
        filled.extend([before, value]);
        text = after;
    }
    Ok(filled + text)
}
