//! Compose's rules for when an image is pulled or built.

use compose::{ImageRequest, PullPolicy};
use model::Millis;

use crate::args::{ImageFlags, Pull};

/// What the file and the flags together ask for one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    policy: PullPolicy,
    /// A name that we made up is never looked for in a registry, where it may be a stranger's.
    has_image_key: bool,
    has_build_key: bool,
    no_build: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Use,
    Pull,
    Build,
    /// The image is missing, and this is why it cannot be had.
    Refuse(&'static str),
}

impl Rule {
    pub fn new(request: &ImageRequest, has_image_key: bool, flags: &ImageFlags) -> Self {
        let has_build_key = request.build.is_some();
        let policy = match flags.pull {
            _ if flags.build && has_build_key => PullPolicy::Build,
            Some(Pull::Always) => PullPolicy::Always,
            Some(Pull::Missing) => PullPolicy::Missing,
            Some(Pull::Never) => PullPolicy::Never,
            Some(Pull::Policy) | None => request.pull_policy,
        };
        Self { policy, has_image_key, has_build_key, no_build: flags.no_build }
    }

    pub fn can_build(self) -> bool {
        self.has_build_key && !self.no_build
    }

    /// `age` is the time since the image was tagged here, and `None` if it is missing.
    pub fn step(self, age: Option<Millis>) -> Step {
        let pulls = match self.policy {
            PullPolicy::Always => true,
            PullPolicy::Missing => age.is_none(),
            PullPolicy::Every(period) => age.is_none_or(|age| age >= period),
            PullPolicy::Never | PullPolicy::Build => false,
        };
        if pulls && self.has_image_key {
            Step::Pull
        } else if self.can_build() && (age.is_none() || self.policy == PullPolicy::Build) {
            Step::Build
        } else if age.is_some() {
            Step::Use
        } else if self.has_build_key {
            Step::Refuse("--no-build forbids building it")
        } else if self.policy == PullPolicy::Build {
            Step::Refuse("its pull policy is `build`, but the service has no `build`")
        } else {
            Step::Refuse("its pull policy is `never`")
        }
    }
}

/// Whether an image for `actual` (OS, architecture, variant) will do for `OS[/ARCHITECTURE[/VARIANT]]`.
pub fn suits(platform: &str, actual: [&str; 3]) -> bool {
    fn usual(word: &str) -> &str {
        match word {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            "armhf" | "armel" => "arm",
            "i386" => "386",
            _ => word.strip_prefix('v').unwrap_or(word),
        }
    }
    let platform = platform.to_ascii_lowercase();
    let (wanted, actual): (Vec<_>, _) = (platform.split('/').map(usual).collect(), actual.map(usual));
    match wanted[..] {
        [either] => actual[..2].contains(&either),
        // Many images state no variant.
        _ => wanted.iter().zip(actual).all(|(wanted, actual)| *wanted == actual || actual.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use PullPolicy::{Always, Every, Missing, Never};
    use Step::{Build, Pull, Refuse, Use};

    use super::*;
    use crate::args::{self, Verb};

    /// With the image missing, and with it an hour old.
    fn steps(keys: &str, pull_policy: PullPolicy, flags: &str) -> [Step; 2] {
        let words = ["rollwright", "up"].into_iter().chain(flags.split_whitespace()).map(Into::into);
        let (_, Verb::Up(up)) = args::parse(&words.collect::<Vec<_>>()).unwrap() else { panic!() };
        let build = keys.contains("build").then(compose::Build::default);
        let request = ImageRequest {
            service: "web".parse().unwrap(),
            step: None,
            name: "a".into(),
            platform: None,
            pull_policy,
            build,
        };
        let rule = Rule::new(&request, keys.contains("image"), &up.selection.images);
        [None, Some(Millis::seconds(3600))].map(|age| rule.step(age))
    }

    #[test]
    fn an_image_is_pulled_by_its_policy() {
        assert_eq!(steps("image", Missing, ""), [Pull, Use]);
        assert_eq!(steps("image", Always, ""), [Pull, Pull]);
        assert_eq!(steps("image", Every(Millis::seconds(60)), ""), [Pull, Pull]);
        assert_eq!(steps("image", Every(Millis::seconds(86_400)), ""), [Pull, Use]);
        assert!(matches!(steps("image", Never, ""), [Refuse(why), Use] if why.contains("never")));
        assert!(matches!(steps("image", PullPolicy::Build, ""), [Refuse(why), Use] if why.contains("build")));
    }

    #[test]
    fn the_pull_flag_replaces_the_policy() {
        assert_eq!(steps("image", Never, "--pull always"), [Pull, Pull]);
        assert_eq!(steps("image", Always, "--pull missing"), [Pull, Use]);
        assert_eq!(steps("image", Always, "--pull policy"), [Pull, Pull]);
        assert!(matches!(steps("image", Always, "--pull never"), [Refuse(_), Use]));
    }

    #[test]
    fn a_service_with_only_a_build_is_never_pulled() {
        assert_eq!(steps("build", Missing, ""), [Build, Use]);
        assert_eq!(steps("build", Missing, "--pull always"), [Build, Use]);
        assert!(
            matches!(steps("build", Missing, "--no-build"), [Refuse(why), Use] if why.contains("--no-build"))
        );
    }

    #[test]
    fn a_service_with_both_is_pulled_first_unless_a_build_is_asked_for() {
        assert_eq!(steps("image build", Missing, ""), [Pull, Use]);
        assert_eq!(steps("image build", Never, ""), [Build, Use]);
        assert_eq!(steps("image build", PullPolicy::Build, ""), [Build, Build]);
        assert_eq!(steps("image build", Missing, "--build --pull always"), [Build, Build]);
        assert_eq!(steps("image", Missing, "--build"), [Pull, Use]);
        assert!(matches!(steps("image build", PullPolicy::Build, "--no-build"), [Refuse(_), Use]));
    }

    #[test]
    fn platforms_match_by_the_parts_that_both_state() {
        for platform in ["linux", "arm64", "linux/aarch64", "Linux/arm64/v8"] {
            assert!(suits(platform, ["linux", "arm64", ""]), "{platform}");
        }
        for platform in ["windows", "linux/amd64", "linux/arm/v6"] {
            assert!(!suits(platform, ["linux", "arm", "v7"]), "{platform}");
        }
    }
}
