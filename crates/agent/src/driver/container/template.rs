//! Swarm's templates, such as `{{.Task.Slot}}`. What is not one of them stays as it is written.

use model::InstanceId;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// As long as Swarm's.
const ID_DIGITS: usize = 25;

pub struct Machine {
    pub hostname: String,
    pub architecture: String,
}

impl Machine {
    pub fn this() -> Self {
        Self { hostname: model::host::name(), architecture: std::env::consts::ARCH.to_owned() }
    }
}

pub struct Fields<'a> {
    pub id: &'a InstanceId,
    pub owner: &'a str,
    pub machine: &'a Machine,
    pub image: &'a str,
    pub labels: Value,
}

/// Hexadecimal digits that stay the same for the same parts, in every release.
pub fn stable_id(parts: &[&str], digits: usize) -> String {
    let hash: [u8; 32] = Sha256::digest(parts.join("\0")).into();
    model::Digest::from(hash).as_str().chars().take(digits).collect()
}

impl Fields<'_> {
    pub fn expand(&self, text: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("{{") {
            expanded.push_str(before);
            match after.split_once("}}").and_then(|(inside, tail)| Some((self.value(inside.trim())?, tail))) {
                Some((value, tail)) => {
                    expanded.push_str(&value);
                    rest = tail;
                }
                // One brace only, since the next may open a template.
                None => {
                    expanded.push('{');
                    rest = &rest[before.len() + 1..];
                }
            }
        }
        expanded + rest
    }

    fn value(&self, field: &str) -> Option<String> {
        let (stack, slot) = (&self.id.key.stack, &self.id.key.slot);
        let service = format!("{stack}_{}", slot.service);
        let task_id = || stable_id(&[self.owner, &self.id.to_string()], ID_DIGITS);
        Some(match field {
            ".Service.Name" => service,
            ".Service.ID" => stable_id(&[self.owner, stack.as_str(), slot.service.as_str()], ID_DIGITS),
            ".Task.Slot" => slot.number.to_string(),
            ".Task.ID" => task_id(),
            ".Task.Name" => format!("{service}.{}.{}", slot.number, task_id()),
            ".Node.ID" => stable_id(&[self.owner], ID_DIGITS),
            ".Node.Hostname" => self.machine.hostname.clone(),
            ".Node.Platform.Architecture" => self.machine.architecture.clone(),
            ".Node.Platform.OS" => "linux".to_owned(),
            _ => {
                let key = field.strip_prefix("index ")?.trim_start().strip_prefix(".Service.Labels ")?.trim();
                let raw = key.strip_prefix('`').and_then(|key| key.strip_suffix('`'));
                self.label(&raw.map(str::to_owned).or_else(|| serde_json::from_str(key).ok())?)
            }
        })
    }

    fn label(&self, key: &str) -> String {
        match key {
            "com.docker.stack.namespace" => self.id.key.stack.to_string(),
            "com.docker.stack.image" => self.image.to_owned(),
            _ => self.labels[key].as_str().unwrap_or_default().to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(instance: &str, text: &str) -> String {
        let machine = Machine { hostname: "box".into(), architecture: "x86_64".into() };
        let (id, labels) = (instance.parse().unwrap(), serde_json::json!({"tier": "{{.Task.Slot}}"}));
        Fields { id: &id, owner: "us", machine: &machine, image: "app:1", labels }.expand(text)
    }

    #[test]
    fn the_fields_are_filled_in() {
        let text = "{{.Service.Name}}-{{ .Task.Slot }}@{{.Node.Hostname}} {{.Node.Platform.OS}}/{{.Node.Platform.Architecture}}";
        assert_eq!(expand("shop.web.2.7", text), "shop_web-2@box linux/x86_64");
        let task = expand("shop.web.2.7", "{{.Task.ID}}");
        assert_eq!(expand("shop.web.2.7", "{{.Task.Name}}"), format!("shop_web.2.{task}"));
    }

    #[test]
    fn only_the_task_has_a_new_id_in_each_instance() {
        for (field, differs) in [("{{.Task.ID}}", true), ("{{.Service.ID}}", false), ("{{.Node.ID}}", false)]
        {
            let [first, next] = ["shop.web.1.1", "shop.web.1.2"].map(|instance| expand(instance, field));
            assert_eq!((first.len(), first != next), (ID_DIGITS, differs), "{field}");
        }
    }

    #[test]
    fn a_label_is_looked_up_and_not_expanded_again() {
        let text = r#"{{index .Service.Labels "tier"}}|{{index .Service.Labels `com.docker.stack.namespace`}}|{{index .Service.Labels "no"}}"#;
        assert_eq!(expand("shop.web.1.1", text), "{{.Task.Slot}}|shop|");
    }

    #[test]
    fn anything_else_stays_literal() {
        for text in ["{{.Name}}", "{{ é", "}}{{", "{{}}", "{{index .Service.Labels tier}}", "{a}"] {
            assert_eq!(expand("shop.web.1.1", text), text);
        }
        assert_eq!(expand("shop.web.3.1", "{{{.Task.Slot}}} {{ {{.Task.Slot}}"), "{3} {{ 3");
    }
}
