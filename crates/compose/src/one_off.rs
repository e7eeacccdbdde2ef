//! The flags of `run` that stand for keys of a service. They are laid over it as a last file would be.

use std::path::PathBuf;
use std::sync::Arc;

use model::port::{Port, Transport};

use crate::budget::Reported;
use crate::merge::{merge, settle};
use crate::schema::FILE;
use crate::source::{Kind, Source, Span};
use crate::tree::{Map, Node, Value};
use crate::{Context, Diagnostics, Project, Variables, check, dotenv, paths, short};

/// No variable is substituted in these: the user's shell has done that.
#[derive(Clone, Debug, Default)]
pub struct OneOff {
    pub service: String,
    /// Empty leaves the service's own, unless there is an `entrypoint`.
    pub command: Vec<String>,
    pub entrypoint: Option<String>,
    pub user: Option<String>,
    /// In the short syntax.
    pub volumes: Vec<String>,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    /// Their variables replace the service's.
    pub env_files: Vec<PathBuf>,
}

/// A value whose diagnostics show its flag.
fn given(flag: &str, text: &str) -> Node {
    let line = format!("{flag} {text}");
    let range = flag.len() + 1..line.len();
    let source =
        Source { name: "<command line>".to_owned(), folder: PathBuf::new(), text: line, kind: Kind::Compose };
    let span = Span::new(&Arc::new(source), range);
    Node { key: Some(span.clone()), ..Node::new(text, &span) }
}

fn list(flag: &str, texts: &[String]) -> Node {
    Node {
        value: Value::List(texts.iter().map(|text| given(flag, text)).collect()),
        ..given(flag, &texts.join(" "))
    }
}

impl OneOff {
    pub(crate) fn apply(&self, root: &mut Node, variables: &Variables, context: &mut Context) {
        if root.get("services").and_then(|services| services.get(&self.service)).is_none() {
            return;
        }
        let mut service = Node::mapping([], &root.span);
        let flags = [("entrypoint", "--entrypoint", &self.entrypoint), ("user", "--user", &self.user)];
        for (key, flag, text) in flags {
            text.iter().for_each(|text| service.insert(key, given(flag, text)));
        }
        if !self.command.is_empty() || self.entrypoint.is_some() {
            service.insert("command", list(&self.service, &self.command));
        }
        let lists = [
            ("volumes", "--volume", &self.volumes),
            ("cap_add", "--cap-add", &self.cap_add),
            ("cap_drop", "--cap-drop", &self.cap_drop),
        ];
        for (key, flag, texts) in lists.into_iter().filter(|(_, _, texts)| !texts.is_empty()) {
            service.insert(key, list(flag, texts));
        }
        if !self.env_files.is_empty() {
            service.insert(
                "environment",
                Node::new(Value::Map(self.read_env_files(variables, context)), &root.span),
            );
        }
        self.lift_opposite_capabilities(root);
        let services = Node::mapping([(&self.service, service.value)], &root.span);
        let mut document = Node::mapping([("services", services.value)], &root.span);
        check::file(&mut document, context);
        if let Some((server, project_folder)) = &context.server {
            server.place_mounts(&mut document, &context.working_dir, project_folder);
        }
        paths::resolve(&mut document, &context.working_dir, variables);
        merge(root, document, FILE);
        settle(root, FILE);
    }

    fn read_env_files(&self, variables: &Variables, context: &mut Context) -> Map {
        let mut entries = Map::new();
        for path in &self.env_files {
            if let Ok(source) = context.read(&context.working_dir.join(path), Kind::Env, None) {
                dotenv::parse(
                    &source,
                    &|name| variables.get(name).map(String::as_str),
                    &mut entries,
                    context,
                );
            }
        }
        entries
    }

    /// The engine would give a capability that is in both lists.
    fn lift_opposite_capabilities(&self, root: &mut Node) {
        let plain = |name: &str| name.to_uppercase().trim_start_matches("CAP_").to_owned();
        for (key, given) in [("cap_add", &self.cap_drop), ("cap_drop", &self.cap_add)] {
            let own = root.get_mut("services").and_then(|all| all.get_mut(&self.service)?.get_mut(key));
            if let Some(Node { value: Value::List(items), .. }) = own {
                items.retain(|item| !given.iter().any(|name| item.text().map(plain) == Some(plain(name))));
            }
        }
    }
}

impl Project {
    pub fn is_process(&self, service: &str) -> bool {
        let node = self.root.get("services").and_then(|services| services.get(service));
        node.is_some_and(|node| node.text_at("x-rollwright.driver") == Some("process"))
    }

    pub fn declares_volume(&self, key: &str) -> bool {
        self.root.get("volumes").is_some_and(|volumes| volumes.get(key).is_some())
    }
}

/// Reads the values of `--publish`.
pub fn published_ports(texts: &[String]) -> Result<Vec<Port>, Diagnostics> {
    let (mut context, mut items) = (Context::default(), list("--publish", texts));
    short::expand(short::Form::Ports, &mut items, &mut context);
    let ports: Vec<_> = items.items().iter().filter_map(|item| port(item, &mut context).ok()).collect();
    if context.diagnostics.has_errors() { Err(context.diagnostics) } else { Ok(ports) }
}

fn port(item: &Node, context: &mut Context) -> Result<Port, Reported> {
    let target = item.get("target").and_then(Node::int).ok_or(Reported)?;
    let transport = match item.text_at("protocol") {
        Some("tcp") => Some(Transport::Tcp),
        Some("udp") => Some(Transport::Udp),
        _ => None,
    };
    let Some((target @ 1.., transport)) = u16::try_from(target).ok().zip(transport) else {
        context.diagnostics.error(
            &item.span,
            "this port cannot be published",
            "use a TCP or UDP port from 1 to 65535",
        );
        return Err(Reported);
    };
    Ok(Port {
        target,
        host_ip: item.text_at("host_ip").and_then(|address| address.parse().ok()),
        published: item
            .text_at("published")
            .and_then(short::ports::parse_range)
            .filter(|range| range.last > 0),
        chosen: None,
        transport,
        host_mode: false,
        app_protocol: None,
    })
}
