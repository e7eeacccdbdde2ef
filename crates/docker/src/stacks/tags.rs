//! Our tags, which keep the images of kept revisions from being pruned when their own tags move on.

use std::collections::BTreeSet;
use std::time::Duration;

use model::{StackName, Timestamp};
use serde::Deserialize;
use serde_json::json;

use super::scope::{Removal, Scope, filters};
use super::shared::{Trouble, short_hash};
use crate::EngineError;
use crate::engine::escape;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    repo_tags: Option<Vec<String>>,
}

/// Not every stack name is valid in a reference. None has a dot, so those that get one clash with no other.
fn repository(owner: &str, stack: &StackName) -> String {
    let name = stack.as_str();
    let mut separators = name.split(|letter: char| letter.is_ascii_alphanumeric());
    let is_valid = !name.ends_with(['-', '_'])
        && separators.all(|run| matches!(run, "_" | "__") || run.bytes().all(|byte| byte == b'-'));
    if is_valid {
        format!("rollwright-{owner}/{name}")
    } else {
        format!("rollwright-{owner}/{}.{}", name.replace(['-', '_'], ""), short_hash(name.as_bytes()))
    }
}

impl Scope {
    pub async fn tag(&self, image: &str) -> Result<(), EngineError> {
        let tag: String = image.trim_start_matches("sha256:").chars().take(12).collect();
        let repository = escape(&repository(&self.shared.owner, &self.stack));
        let _tagging = self.shared.tags.lock().await;
        self.engine
            .act(&format!("/images/{}/tag?repo={repository}&tag={}", escape(image), escape(&tag)))
            .await
    }

    /// Drops the checks that no revision came of, and says how long until the next one is that old.
    pub fn expire_checks(&self) -> Option<Duration> {
        let left = |at: Timestamp| {
            self.shared.tag_grace.saturating_sub(Duration::from_millis(Timestamp::now().since(at).0))
        };
        self.shared.ledger().edit(&self.stack, |record| {
            record.checked.retain(|_, at| !left(*at).is_zero());
            record.checked.values().map(|&at| left(at)).min()
        })
    }

    /// Leaves a tag on exactly the images that are provided or were just checked.
    pub async fn collect_tags(&self) -> Result<Removal, Trouble> {
        let repository = repository(&self.shared.owner, &self.stack);
        let path = format!("/images/json?{}", filters(&json!({ "reference": [repository] })));
        let tagged: Vec<Image> = self.engine.get(&path).await?;
        let mut removal = Removal::Settled;
        for image in &tagged {
            let is_ours = |tag: &&String| tag.rsplit_once(':').is_some_and(|(name, _)| name == repository);
            for tag in image.repo_tags.iter().flatten().filter(is_ours) {
                removal = removal.max(self.untag(&image.id, tag).await?);
            }
        }
        let tagged: BTreeSet<_> = tagged.into_iter().map(|image| image.id).collect();
        for image in self.shared.record(&self.stack).needs.images.difference(&tagged) {
            match self.tag(image).await {
                // An image that is gone matters only to a rollback, whose check says so.
                Err(error) if !error.is_not_found() => {
                    return Err(Trouble::of(format!("tag {image}"), &error));
                }
                _ => {}
            }
        }
        Ok(removal)
    }

    async fn untag(&self, image: &str, tag: &str) -> Result<Removal, Trouble> {
        let _untagging = self.shared.tags.lock().await;
        let is_kept =
            self.shared.ledger().stacks().get(&self.stack).is_some_and(|record| {
                record.needs.images.contains(image) || record.checked.contains_key(image)
            });
        if is_kept {
            return Ok(Removal::Settled);
        }
        // Asked first: a container that goes between the two calls must not look like someone else's.
        let own = self.containers(&json!({ "label": self.selector(), "ancestor": [image] })).await?;
        match self.engine.delete(&format!("/images/{}", escape(tag))).await {
            // It is the image's last tag, and a container uses the image.
            Err(error) if error.is_conflict() => {
                Ok(if own.is_empty() { Removal::Settled } else { Removal::Waiting })
            }
            Err(error) => Err(Trouble::of(format!("remove the tag {tag}"), &error)),
            Ok(()) => Ok(Removal::Settled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stack_has_a_valid_repository_of_its_own() {
        let of = |name: &str| repository("ab", &name.parse().unwrap());
        assert_eq!(of("my--shop__2"), "rollwright-ab/my--shop__2");
        let odd: BTreeSet<_> = ["shop-", "shop_", "sh-_op", "sh___op"].map(of).into();
        assert_eq!(odd.len(), 4);
        assert!(odd.iter().all(|name| name.starts_with("rollwright-ab/shop.")), "{odd:?}");
    }
}
