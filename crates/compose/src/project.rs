//! Runs the stages in order, and holds the result.

use std::path::PathBuf;
use std::sync::Arc;

use model::api::{ApiError, CanaryPart};
use model::spec::StackSpec;
use model::{ServiceName, StackName};

use crate::budget::Reported;
use crate::schema::FILE;
use crate::source::{Kind, Source};
use crate::tree::{Map, Node};
use crate::{Context, Diagnostics, FileVariables, Inputs, OneOff, Options, Server, Severity};
use crate::{assemble, check, consistency, defaults, discover, environment, lower, print, profiles, yaml};

/// A loaded project: merged, in long syntax, with only its active services.
pub struct Project {
    name: StackName,
    pub(crate) folder: PathBuf,
    pub(crate) server: Option<Server>,
    pub(crate) is_for_cluster: bool,
    pub(crate) root: Node,
    pub(crate) file_variables: FileVariables,
    pub(crate) inactive: Map,
    warnings: Diagnostics,
}

impl Context {
    fn new(options: &Options) -> Self {
        Self { working_dir: options.working_dir.clone(), ..Self::default() }
    }
}

impl Options {
    pub fn finds_file(&self) -> bool {
        !discover::find(self, &mut Context::new(self)).files.is_empty()
    }
}

/// Reads as little as it can, so that a stack can be inspected or taken down while its file is broken.
pub fn project_name(options: &Options) -> Result<StackName, Diagnostics> {
    let mut context = Context::new(options);
    find_name(options, &mut context).map_err(|Reported| context.diagnostics)
}

fn find_name(options: &Options, context: &mut Context) -> Result<StackName, Reported> {
    if let Some(name) = discover::given_name(options, &options.environment, context) {
        return name;
    }
    let found = discover::find(options, context);
    if let Some(name) = discover::given_name(options, &found.variables, context) {
        return name;
    }
    // An env file that could not be read may name another stack, and `down` must not guess.
    if context.diagnostics.has_errors() {
        return Err(Reported);
    }
    found.require_files(context)?;
    let mut documents = Vec::new();
    for path in &found.files {
        let source = context.read(path, Kind::Compose, None)?;
        documents.extend(yaml::parse(&source, context).or_else(|Reported| name_lines(&source))?);
    }
    found.implied_name(last_name(&documents), context)
}

/// Parses only the `name:` lines of a file that is not valid YAML. Fails unless its layout is the usual
/// one, in which no other line can set the name.
fn name_lines(source: &Source) -> Result<Vec<Node>, Reported> {
    let lines =
        || source.text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let is_name = |line: &&str| {
        line.split(':').next().is_some_and(|key| key.trim_end().trim_matches(['"', '\'']) == "name")
    };
    if lines().find(|line| *line != "---").is_some_and(|first| first.starts_with([' ', '\t', '{'])) {
        return Err(Reported);
    }
    let text = lines().filter(is_name).collect::<Vec<_>>().join("\n---\n");
    let source = Source { name: source.name.clone(), folder: source.folder.clone(), text, kind: source.kind };
    let documents = yaml::parse(&Arc::new(source), &mut Context::default())?;
    let is_whole = |document: &Node| document.get("name").is_some_and(|name| !name.is_blank());
    if documents.iter().all(is_whole) { Ok(documents) } else { Err(Reported) }
}

fn last_name<'a>(documents: impl IntoIterator<Item = &'a Node>) -> Option<&'a Node> {
    documents.into_iter().filter_map(|document| document.get("name")).filter(|name| !name.is_blank()).last()
}

/// The error holds everything that is wrong, and the warnings too.
pub fn load(options: &Options) -> Result<Project, Diagnostics> {
    load_for(options, None)
}

pub fn load_for(options: &Options, one_off: Option<&OneOff>) -> Result<Project, Diagnostics> {
    let mut context = Context::new(options);
    let Ok(mut project) = run_stages(options, one_off, &mut context) else { return Err(context.diagnostics) };
    if context.diagnostics.has_errors() {
        // The caller will not get as far as `resolve`, so its errors are found now.
        context.diagnostics.absorb(lower::survey(&project), Severity::Error);
        return Err(project.discreet(context.diagnostics));
    }
    project.warnings = project.discreet(context.diagnostics);
    Ok(project)
}

fn run_stages(
    options: &Options,
    one_off: Option<&OneOff>,
    context: &mut Context,
) -> Result<Project, Reported> {
    let mut found = discover::find(options, context);
    found.require_files(context)?;
    let parsed: Vec<_> = found.files.iter().map(|path| assemble::parse(path, None, context)).collect();
    let files = parsed.into_iter().collect::<Result<Vec<_>, _>>()?;
    let name = discover::given_name(options, &found.variables, context).unwrap_or_else(|| {
        found.implied_name(last_name(files.iter().flat_map(|file| &file.documents)), context)
    });
    if let Ok(name) = &name {
        found.variables.insert(discover::NAME_VARIABLE.to_owned(), name.to_string());
    }
    context.server = options.server.clone().map(|server| (server, found.folder.clone()));
    let mut root = assemble::project(files, &found.folder, &found.variables, context)?;
    if root.is_blank() && !context.diagnostics.has_errors() {
        context.diagnostics.error(
            &root.span,
            "the Compose file is empty",
            "add `services:` and a service under it",
        );
    }
    if let Some(one_off) = one_off {
        one_off.apply(&mut root, &found.variables, context);
    }
    check::complete(&mut root, FILE, "", &mut context.diagnostics);
    let name = name?;
    defaults::apply(&mut root, &name);
    let inactive = profiles::set_aside(&mut root, options, &found.variables, &mut context.diagnostics);
    environment::read_service_files(&mut root, &found.variables, context);
    consistency::check(&root, &inactive, &mut context.diagnostics);
    let file_variables = std::mem::take(&mut context.file_variables);
    Ok(Project {
        name,
        folder: found.folder,
        server: options.server.clone(),
        is_for_cluster: options.is_for_cluster,
        root,
        file_variables,
        inactive,
        warnings: Diagnostics::default(),
    })
}

impl Project {
    pub fn name(&self) -> &StackName {
        &self.name
    }

    /// From loading. `resolve` returns these and its own.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The services that are in the files but in no active profile.
    pub fn inactive(&self) -> Vec<ServiceName> {
        self.inactive.keys().filter_map(|name| name.parse().ok()).collect()
    }

    pub fn publishes_ports(&self) -> bool {
        self.root.entries_at("services").any(|(_, service)| !service.items_at("ports").is_empty())
    }

    pub fn to_json(&self) -> serde_json::Value {
        print::json(&self.root)
    }

    pub fn to_yaml(&self) -> String {
        print::yaml(&self.root)
    }

    /// Checks our own keys and the bundle folders, and says nothing about what a driver can honour.
    pub fn check(&self) -> Result<(), Diagnostics> {
        let diagnostics = lower::check_own_keys(self);
        if diagnostics.has_errors() { Err(self.discreet(diagnostics)) } else { Ok(()) }
    }

    /// What `resolve` would ask its inputs for, whatever else is wrong with the services.
    pub fn images(&self) -> Result<Vec<crate::ImageRequest>, Diagnostics> {
        let mut diagnostics = Diagnostics::default();
        let requests = lower::image_requests(self, &mut diagnostics);
        if diagnostics.has_errors() { Err(self.discreet(diagnostics)) } else { Ok(requests) }
    }

    /// Lowers the project to what a revision holds, with all the warnings.
    pub fn resolve(&self, inputs: &mut dyn Inputs) -> Result<(StackSpec, Diagnostics), Diagnostics> {
        let mut diagnostics = self.warnings.clone();
        let spec = lower::resolve(self, inputs, &mut diagnostics);
        let diagnostics = self.discreet(diagnostics);
        if diagnostics.has_errors() { Err(diagnostics) } else { Ok((spec, diagnostics)) }
    }

    /// Shows no line that holds a config's content, or what may be secret in a canary.
    pub(crate) fn discreet(&self, mut diagnostics: Diagnostics) -> Diagnostics {
        let in_canaries = self.root.select("services.*").into_iter().flat_map(lower::canary::secrets);
        for secret in self.root.select("configs.*.content").into_iter().chain(in_canaries) {
            diagnostics.conceal(&secret.span);
        }
        diagnostics
    }

    /// Points the daemon's refusal at the line of its subject.
    pub fn explain(&self, error: &ApiError) -> Diagnostics {
        let node = error.subject.as_ref().and_then(|subject| {
            let service = self.root.get("services")?.get(subject.service.as_str())?;
            let part = match subject.canary {
                Some(CanaryPart::Check(index)) => {
                    let check = service.items_at("x-rollwright.canary.checks").get(index);
                    check.map(|check| check.get("prometheus").unwrap_or(check))
                }
                Some(CanaryPart::PreviewPort) => service.at(lower::canary::PREVIEW_PORT),
                None => subject.port.and_then(|index| service.items_at("ports").get(index)),
            };
            Some(part.unwrap_or(service))
        });
        let (mut diagnostics, hint) = (Diagnostics::default(), error.hint.as_deref().unwrap_or_default());
        match node {
            Some(node) => diagnostics.error(node.place(), &error.message, hint),
            None => diagnostics.bare_error(&error.message, hint),
        }
        self.discreet(diagnostics)
    }
}

/// Leaves out the tree, which holds the environment's values.
impl std::fmt::Debug for Project {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Project")
            .field("name", &self.name)
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}
