//! The test app as a hook: how a test defines it, steers it and reads what it has recorded.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::{FOR_EVER, Sandbox, Service, wait_for};

/// The command of a hook that records its runs under that name.
pub fn hook(name: &str) -> Value {
    json!(["${APP}", "${CONTROL}", "--hook", name])
}

impl Service {
    /// Adds the hook of that name. Any other name makes an action.
    pub fn hook(self, name: &str) -> Self {
        let mapping = json!({"command": hook(name)});
        match name {
            "pre_start" | "post_start" | "pre_stop" => self.set(name, [mapping]),
            "install" | "upgrade" | "remove" => self.ours(&format!("hooks.{name}"), mapping),
            "config_changed" => self.ours("hooks.config_changed", mapping).set("configs", ["site"]),
            "update_status" => {
                self.ours("hooks.update_status", mapping).ours("hooks.update_status.interval", FOR_EVER)
            }
            _ => self.ours(&format!("actions.{name}"), mapping),
        }
    }

    pub fn hooks(self, names: &[&str]) -> Self {
        names.iter().fold(self, |service, name| service.hook(name))
    }
}

/// One run of a hook, by its own account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub name: String,
    pub slot: u32,
    pub version: String,
    pub pid: u32,
    /// No other hook of its slot was running.
    pub alone: bool,
    pub alone_on_node: bool,
    /// Its environment, with its `folder`, its `arguments` and the version that its `instance` answered with.
    pub seen: BTreeMap<String, String>,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.seen["ROLLWRIGHT_HOOK_RUN"]
    }

    /// The revisions that an upgrade goes between.
    pub fn span(&self) -> [&str; 2] {
        ["ROLLWRIGHT_FROM_REVISION", "ROLLWRIGHT_TO_REVISION"].map(|name| self.seen[name].as_str())
    }
}

impl Sandbox {
    /// Makes a file that steers hooks, such as `hold.install`. tests/app/hook.rs lists them.
    pub fn steer(&self, file: &str, content: &str) {
        let draft = self.control().join("draft");
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.control().join(file)).unwrap();
    }

    pub fn hold(&self, name: &str) {
        self.steer(&format!("hold.{name}"), "");
    }

    pub fn release(&self, name: &str) {
        fs::remove_file(self.control().join(format!("hold.{name}"))).unwrap();
    }

    pub fn fail(&self, name: &str) {
        self.steer(&format!("fail.{name}"), "");
    }

    pub fn mend(&self, name: &str) {
        fs::remove_file(self.control().join(format!("fail.{name}"))).unwrap();
    }

    /// Declares the config `site` and the secret `key`, and gives both that content.
    pub fn configure(&self, content: &str) {
        self.write("site.conf", content);
        self.write(
            "compose.override.yaml",
            "configs: {site: {file: site.conf}}\nsecrets: {key: {file: site.conf}}\n",
        );
    }

    pub fn all_runs(&self) -> Vec<Run> {
        let parse = |line: &String| {
            let words: Vec<_> = line.split(' ').collect();
            let [_, slot, version, pid, name, alone, on_node] = words[..] else {
                panic!("bad record: {line}")
            };
            let seen = fs::read_to_string(self.control().join(format!("seen.{pid}"))).unwrap();
            Run {
                name: name.into(),
                slot: slot.parse().unwrap(),
                version: version.into(),
                pid: pid.parse().unwrap(),
                alone: alone.parse().unwrap(),
                alone_on_node: on_node.parse().unwrap(),
                seen: seen
                    .lines()
                    .filter_map(|line| line.split_once('='))
                    .map(|(k, v)| (k.into(), v.into()))
                    .collect(),
            }
        };
        self.recorded("hook").iter().map(parse).collect()
    }

    pub fn runs(&self, name: &str) -> Vec<Run> {
        self.all_runs().into_iter().filter(|run| run.name == name).collect()
    }

    /// Waits until that run of the hook, counted from 1, has begun.
    #[track_caller]
    pub fn nth_run(&self, name: &str, number: usize) -> Run {
        wait_for(&format!("run {number} of {name}"), || self.runs(name).into_iter().nth(number - 1))
    }

    #[track_caller]
    pub fn assert_one_hook_at_a_time(&self) {
        assert_eq!(self.all_runs().into_iter().find(|run| !run.alone), None, "it ran beside another");
    }

    /// The hooks and starts that come from now on.
    pub fn story(&self) -> Story<'_> {
        Story { sandbox: self, told: self.record().len() }
    }

    /// Waits for a slot of `status --format json`, named as in `web.1`.
    #[track_caller]
    pub fn slot_that(&self, name: &str, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let (service, number) = name.split_once('.').unwrap();
        wait_for(&format!("{name} {what}"), || {
            let outcome = self.run("status --format json");
            let status: Value = outcome.status.success().then(|| outcome.json())?;
            let slots = status["services"].as_array()?.iter().find(|one| one["name"] == service)?["slots"]
                .as_array()?;
            slots
                .iter()
                .find(|slot| slot["slot"] == number.parse::<u32>().unwrap())
                .filter(|slot| matches(slot))
                .cloned()
        })
    }

    #[track_caller]
    pub fn slot(&self, name: &str) -> Value {
        self.slot_that(name, "is listed", |_| true)
    }

    /// Waits until the slot has nothing to do and no hook stands failed.
    #[track_caller]
    pub fn at_rest(&self, name: &str) -> Value {
        self.slot_that(name, "is at rest", |slot| slot["activity"] == "idle" && slot["failed_hook"].is_null())
    }
}

pub struct Story<'a> {
    sandbox: &'a Sandbox,
    told: usize,
}

impl Story<'_> {
    /// What has begun since the last call, in order: the slot, and a label such as `install=v1` or `start=v1`.
    pub fn since(&mut self) -> Vec<(u32, String)> {
        let record = self.sandbox.record();
        let lines = &record[std::mem::replace(&mut self.told, record.len())..];
        let label = |line: &String| match line.split(' ').collect::<Vec<_>>()[..] {
            [name @ "start", _, slot, version, ..] | ["hook", _, slot, version, _, name, ..] => {
                Some((slot.parse().unwrap(), format!("{name}={version}")))
            }
            _ => None,
        };
        lines.iter().filter_map(label).collect()
    }

    /// Checks what has begun in slots 1, 2 and so on since the last call. Labels are joined by spaces.
    #[track_caller]
    pub fn goes(&mut self, slots: &[&str]) -> Vec<(u32, String)> {
        let story = self.since();
        let mut found =
            vec![Vec::new(); story.iter().fold(slots.len(), |most, (slot, _)| most.max(*slot as usize))];
        story.iter().for_each(|(slot, label)| found[*slot as usize - 1].push(label.as_str()));
        assert_eq!(found.iter().map(|labels| labels.join(" ")).collect::<Vec<_>>(), slots);
        story
    }
}
