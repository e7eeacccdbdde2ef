//! Holds the mounts of a container of Compose's against the file's, so that no service starts on other data.

use std::path::Path;

use model::adoption::{ComposeContainer, ReusedVolume};
use model::api::ApiError;
use model::container::{Mount, Source};
use model::spec::ServiceSpec;
use model::{ServiceName, SlotNumber, StackName};

/// A container of Compose's, and the slot that takes its place.
pub(super) struct Succession<'a> {
    pub stack: &'a StackName,
    pub service: &'a ServiceName,
    pub slot: SlotNumber,
    pub container: &'a ComposeContainer,
    /// A service that is not deployed now keeps its anonymous volumes for when it is.
    pub wanted: Option<&'a ServiceSpec>,
}

impl Succession<'_> {
    /// A database on an empty volume would start afresh and pass for ready, so that is refused.
    pub fn reuse(&self, warnings: &mut Vec<String>) -> Result<Vec<ReusedVolume>, ApiError> {
        let mut reused = Vec::new();
        for (target, volume) in &self.container.volumes {
            let slot = match self.source(target) {
                Some(Source::Volume { volume: named, .. }) if named.name == *volume => None,
                Some(Source::Anonymous { owner: None, .. }) if self.is_anonymous(volume) => Some(self.slot),
                Some(Source::Anonymous { owner: Some(_), .. }) => continue,
                None if self.wanted.is_none() && self.is_anonymous(volume) => Some(self.slot),
                None if self.wanted.is_none() => continue,
                source => {
                    let loss = self.loss(&format!("volume {volume}"), target);
                    // A process has no volume, and a template may well stand for this one.
                    let is_template =
                        matches!(source, Some(Source::Volume { volume, .. }) if volume.name.contains("{{"));
                    if self.mounts().is_some() && !is_template {
                        return Err(self.refusal(loss));
                    }
                    warnings.push(loss);
                    continue;
                }
            };
            let (service, target, name) = (self.service.clone(), target.clone(), volume.clone());
            reused.push(ReusedVolume { service, slot, target, name });
        }
        for (target, path) in self.container.binds.iter().filter(|_| self.wanted.is_some()) {
            match self.source(target) {
                Some(Source::Bind { path: bound, .. }) if bound == Path::new(path) => {}
                // Two paths may lead to one folder, and a bind need not hold data.
                Some(Source::Bind { .. }) | None => warnings.push(self.loss(path, target)),
                Some(_) => return Err(self.refusal(self.loss(path, target))),
            }
        }
        Ok(reused)
    }

    fn mounts(&self) -> Option<&[Mount]> {
        Some(&self.wanted?.launch.container()?.mounts)
    }

    fn source(&self, target: &str) -> Option<&Source> {
        let mount = self.mounts()?.iter().find(|mount| mount.target.trim_end_matches('/') == target)?;
        Some(&mount.source)
    }

    /// The engine marks them only by the random name. The others come from an `eject`.
    fn is_anonymous(&self, volume: &str) -> bool {
        let is_hex =
            |text: &str, digits| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let tail = volume.strip_prefix(&format!("{}_{}_", self.stack, self.service));
        is_hex(volume, 64)
            || tail.and_then(|tail| tail.split_once('_')).is_some_and(|(_, hash)| is_hex(hash, 12))
    }

    fn loss(&self, had: &str, target: &str) -> String {
        let instead = match self.source(target) {
            Some(Source::Volume { volume, .. }) => format!("volume {}", volume.name),
            Some(Source::Anonymous { .. }) => "a new anonymous volume".to_owned(),
            Some(Source::Bind { path, .. }) => path.display().to_string(),
            None => "nothing".to_owned(),
        };
        format!(
            "container {} has {had} at {target}, where {} would have {instead}",
            self.container.name, self.service
        )
    }

    fn refusal(&self, loss: String) -> ApiError {
        let stale = match self.container.running {
            true => String::new(),
            false => format!("; if that container is out of date, run `docker rm {}`", self.container.name),
        };
        let hint = format!(
            "give the -f and --env-file that Compose has, or mount the same in the file, and change it \
             after the adoption{stale}"
        );
        ApiError::refused(loss).hint(hint).about(self.service, None)
    }
}

#[cfg(test)]
mod tests {
    use model::container::{ContainerSpec, Image, Networking, Resource};
    use model::spec::{Driver, Launch};

    use super::*;

    fn mounting(source: Option<Source>) -> ServiceSpec {
        let mount = |source| Mount { target: "/data".to_owned(), read_only: false, source };
        ServiceSpec::new(Launch::new(Driver::Docker(Box::new(ContainerSpec {
            image: Image { name: "db".to_owned(), id: None, exposed: Vec::new() },
            name: None,
            settings: Default::default(),
            mounts: Vec::from_iter(source.map(mount)),
            files: Vec::new(),
            networking: Networking::None,
            joins: Default::default(),
            is_joined: false,
        }))))
    }

    #[test]
    fn other_data_at_a_path_is_refused_and_another_bind_is_a_warning() {
        let hex = "a".repeat(64);
        let volume = |name: &str| {
            let volume = Resource {
                name: name.into(),
                key: name.into(),
                external: false,
                settings: Default::default(),
            };
            Some(Source::Volume { volume, no_copy: false })
        };
        let bind = |path: &str| {
            Some(Source::Bind { path: path.into(), create: true, options: Vec::new(), is_socket: false })
        };
        let anonymous = Some(Source::Anonymous { owner: None, no_copy: false });
        let outcome = |had: &str, source: &Option<Source>| {
            let wanted = mounting(source.clone());
            let mut container = ComposeContainer::default();
            let mounts = if had.starts_with('/') { &mut container.binds } else { &mut container.volumes };
            mounts.insert("/data".to_owned(), had.to_owned());
            let (stack, service, mut warnings) =
                (&"shop".parse().unwrap(), &"db".parse().unwrap(), Vec::new());
            let succession = Succession {
                stack,
                service,
                slot: SlotNumber(1),
                container: &container,
                wanted: Some(&wanted),
            };
            succession
                .reuse(&mut warnings)
                .map_or("refused", |_| if warnings.is_empty() { "same" } else { "warned" })
        };
        let sources =
            [volume("shop_rows"), volume("shop_new"), anonymous, bind("/srv/db"), bind("/srv/new"), None];
        for (had, expected) in [
            ("shop_rows", ["same", "refused", "refused", "refused", "refused", "refused"]),
            (&hex, ["refused", "refused", "same", "refused", "refused", "refused"]),
            ("/srv/db/", ["refused", "refused", "refused", "same", "warned", "warned"]),
        ] {
            assert_eq!(sources.each_ref().map(|source| outcome(had, source)), expected, "{had}");
        }
    }
}
