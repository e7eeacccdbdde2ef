//! Joins files into one tree: several `-f` files, `extends` and `include`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::budget::{DEPTH, Reported};
use crate::diagnostics::suggest;
use crate::merge::{merge, settle};
use crate::schema::{FILE, SERVICE};
use crate::source::{Kind, Span};
use crate::tree::{Node, Value};
use crate::{Context, Variables, check, environment, interpolate, paths, yaml};

/// A file's documents, as they were written.
pub struct Parsed {
    pub path: PathBuf,
    pub documents: Vec<Node>,
}

pub fn parse(path: &Path, named_at: Option<&Span>, context: &mut Context) -> Result<Parsed, Reported> {
    let source = context.read(path, Kind::Compose, named_at)?;
    let mut documents = yaml::parse(&source, context)?;
    documents.retain(|document| !document.is_null());
    // A file that only overrides others may well be commented out.
    if documents.is_empty() {
        documents.push(Node::mapping([], &Span::new(&source, 0..0)));
    }
    Ok(Parsed { path: path.to_owned(), documents })
}

/// Fails if a file is missing from the result, since what is left would only raise false errors.
pub fn project(
    files: Vec<Parsed>,
    folder: &Path,
    variables: &Variables,
    context: &mut Context,
) -> Result<Node, Reported> {
    Assembler { variables, including: Vec::new(), extended: HashMap::new(), context }.project(files, folder)
}

struct Assembler<'a> {
    variables: &'a Variables,
    /// The files whose `include` led here, by their real paths.
    including: Vec<PathBuf>,
    /// The `services` of each file that `extends` has named.
    extended: HashMap<PathBuf, Option<Rc<Node>>>,
    context: &'a mut Context,
}

impl Assembler<'_> {
    fn project(&mut self, files: Vec<Parsed>, folder: &Path) -> Result<Node, Reported> {
        let (mut merged, mut whole) = (None::<Node>, true);
        for Parsed { path, documents } in files {
            for mut document in documents {
                self.prepare(&mut document, folder);
                whole &= !document.is_invalid();
                whole &= self.include_all(&mut document, &path).is_ok();
                self.extend_all(&mut document, &path);
                match &mut merged {
                    Some(merged) => merge(merged, document, FILE),
                    None => merged = Some(document),
                }
                merged.iter_mut().for_each(|merged| settle(merged, FILE));
            }
        }
        let mut merged = merged.filter(|_| whole && !self.context.budget.is_spent()).ok_or(Reported)?;
        // These two depend on the folder and the variables, which an included project has for itself.
        for build in merged.select_mut("services.*.build").into_iter().filter(|build| !build.is_null()) {
            build.set_default("context", folder.to_string_lossy().as_ref());
        }
        environment::inherit(&mut merged, self.variables, self.context)?;
        Ok(merged)
    }

    /// The stages that each document goes through by itself.
    fn prepare(&mut self, document: &mut Node, folder: &Path) {
        interpolate::tree(document, self.variables, self.context);
        check::file(document, self.context);
        if let Some((server, project_folder)) = &self.context.server {
            server.place_mounts(document, folder, project_folder);
        }
        paths::resolve(document, folder, self.variables);
    }

    fn parse_named(&mut self, path: &Node) -> Result<Parsed, Reported> {
        if paths::is_remote(path) {
            let hint = "download the file, and name it by its path";
            self.context.diagnostics.error(path.place(), "this build cannot read remote Compose files", hint);
            return Err(Reported);
        }
        parse(Path::new(path.text().ok_or(Reported)?), Some(path.place()), self.context)
    }

    /// Lays the document over what it includes.
    fn include_all(&mut self, document: &mut Node, path: &Path) -> Result<(), Reported> {
        let Some(mut includes) = document.remove("include").filter(|node| !node.is_null()) else {
            return Ok(());
        };
        check::complete(&mut includes, FILE.child("include"), "include", &mut self.context.diagnostics);
        let mut base = Node::mapping([], &document.span);
        let mut outcome = if includes.is_invalid() { Err(Reported) } else { Ok(()) };
        for include in includes.items() {
            match self.include(include, path) {
                Ok(mut included) => {
                    let is_resource = |key: &str| {
                        ["services", "networks", "volumes", "secrets", "configs", "models"].contains(&key)
                    };
                    included.map_mut().into_iter().for_each(|map| map.retain(|key, _| is_resource(key)));
                    // Where two included files define one name, the earlier has the last word.
                    merge(&mut included, base, FILE);
                    base = included;
                }
                Err(Reported) => outcome = Err(Reported),
            }
        }
        std::mem::swap(document, &mut base);
        merge(document, base, FILE);
        outcome
    }

    fn include(&mut self, include: &Node, from: &Path) -> Result<Node, Reported> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let including: Vec<_> = self.including.iter().cloned().chain([real(from)]).collect();
        let mut files = Vec::new();
        for path in include.items_at("path") {
            if path.text().is_some_and(|text| including.contains(&real(Path::new(text)))) {
                self.context.diagnostics.error(
                    path.place(),
                    "this file ends up including itself",
                    "remove one `include`",
                );
                return Err(Reported);
            } else if including.len() > DEPTH {
                let message = format!("`include` is nested more than {DEPTH} deep");
                self.context.diagnostics.error(path.place(), message, "include the files from the top one");
                return Err(Reported);
            }
            files.push(self.parse_named(path)?);
        }
        let Some(first) = files.first() else {
            if include.get("path").is_some_and(Node::is_blank) {
                self.context.diagnostics.error(
                    include.place(),
                    "this `include` names no file",
                    "give it a path",
                );
            }
            return Err(Reported);
        };
        let folder = include.text_at("project_directory").map(Path::new).or(first.path.parent());
        let folder = folder.unwrap_or(Path::new("/")).to_owned();
        let named = include
            .items_at("env_file")
            .iter()
            .filter_map(|path| Some((path.text()?.into(), Some(path.place()))));
        let mut env_files: Vec<(PathBuf, _)> = named.collect();
        if env_files.is_empty() {
            env_files.extend(environment::default_file(&folder).map(|path| (path, None)));
        }
        let mut variables = self.variables.clone();
        environment::add_files(&mut variables, &env_files, self.context);
        Assembler { variables: &variables, including, extended: HashMap::new(), context: self.context }
            .project(files, &folder)
    }

    fn extend_all(&mut self, document: &mut Node, path: &Path) {
        let Some(services) = document.get_mut("services") else { return };
        let extending = services.entries().filter(|(_, service)| service.get("extends").is_some());
        let names: Vec<_> = extending.map(|(name, _)| name.to_owned()).collect();
        for name in names {
            if self.context.diagnostics.is_full() {
                return;
            }
            let extended = self.extend(services, path, &name, &mut Vec::new());
            if let Some(service) = services.get_mut(&name) {
                match extended {
                    Ok(extended) => *service = extended,
                    Err(Reported) => service.value = Value::Invalid,
                }
            }
        }
    }

    /// The service laid over all that it extends. `chain` holds the services that led to it.
    fn extend(
        &mut self,
        services: &Node,
        path: &Path,
        name: &str,
        chain: &mut Vec<(PathBuf, String)>,
    ) -> Result<Node, Reported> {
        let written = services.get(name).filter(|service| !service.is_invalid()).ok_or(Reported)?;
        let mut service = self.context.copy(written, written.key_span())?;
        let Some(mut extends) =
            service.remove("extends").filter(|node| node.tag.is_none() || !node.is_null())
        else {
            return Ok(service);
        };
        check::complete(&mut extends, SERVICE.child("extends"), "extends", &mut self.context.diagnostics);
        let base_name = extends.get("service").ok_or(Reported)?;
        let (at, base_text) = (base_name.place(), base_name.text().ok_or(Reported)?);
        let link = (path.to_owned(), name.to_owned());
        if chain.contains(&link) || chain.len() == DEPTH {
            let message = match chain.contains(&link) {
                true => "this service ends up extending itself".to_owned(),
                false => format!("`extends` is chained more than {DEPTH} deep"),
            };
            self.context.diagnostics.error(at, message, "remove one `extends`");
            return Err(Reported);
        }
        chain.push(link);
        let other_file = extends.get("file").map(|file| self.services_of(file)).transpose()?;
        let services = other_file.as_deref().unwrap_or(services);
        if services.get(base_text).is_none() {
            let hint =
                suggest(base_text, services.entries().map(|(name, _)| name), "name a service of that file");
            self.context.diagnostics.error(
                at,
                format!("there is no service {} to extend", base_name.quoted()),
                hint,
            );
            return Err(Reported);
        }
        let mut base =
            self.extend(services, extends.text_at("file").map_or(path, Path::new), base_text, chain)?;
        settle(&mut base, SERVICE);
        let (key, span, tag) = (service.key.clone(), service.span.clone(), service.tag.take());
        merge(&mut base, service, SERVICE);
        Ok(Node { key, span, tag, value: base.value })
    }

    fn services_of(&mut self, file: &Node) -> Result<Rc<Node>, Reported> {
        let path = Path::new(file.text().ok_or(Reported)?);
        if !self.extended.contains_key(path) {
            let services = self.parse_named(file).ok().map(|parsed| {
                let mut merged = Node::mapping([], file.place());
                for mut document in parsed.documents {
                    self.prepare(&mut document, path.parent().unwrap_or(path));
                    settle(&mut merged, FILE);
                    merge(&mut merged, document, FILE);
                }
                merged.remove("services").unwrap_or_else(|| Node::mapping([], file.place())).into()
            });
            self.extended.insert(path.to_owned(), services);
        }
        self.extended.get(path).cloned().flatten().ok_or(Reported)
    }
}
