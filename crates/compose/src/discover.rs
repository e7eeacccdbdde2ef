//! Finds a project's files, folder, variables and name.

use std::path::{Path, PathBuf};

use model::StackName;
use model::names::InvalidName;

use crate::budget::Reported;
use crate::source::STANDARD_INPUT;
use crate::tree::Node;
use crate::{Context, Options, Variables, environment, interpolate, paths};

const NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];
pub const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";

pub struct Found {
    /// Empty if there is none.
    pub files: Vec<PathBuf>,
    pub folder: PathBuf,
    pub variables: Variables,
}

pub fn find(options: &Options, context: &mut Context) -> Found {
    let absolute = |path: &Path| paths::clean(&options.working_dir.join(path));
    let file = |path: &Path| if path == Path::new(STANDARD_INPUT) { path.to_owned() } else { absolute(path) };
    let folder_of = |files: &[PathBuf]| {
        let beside = files.iter().find(|path| path.is_absolute()).and_then(|path| path.parent());
        absolute(options.project_directory.as_deref().or(beside).unwrap_or(Path::new(".")))
    };
    let mut variables = options.environment.clone();
    let mut files: Vec<_> = options.files.iter().map(|path| file(path)).collect();

    let mut env_files: Vec<_> = options.env_files.iter().map(|path| (absolute(path), None)).collect();
    if env_files.is_empty() {
        env_files
            .extend(list(&variables, "COMPOSE_ENV_FILES", ",").map(|path| (absolute(Path::new(path)), None)));
    }
    let disabled = variables.get("COMPOSE_DISABLE_ENV_FILE");
    let disabled = disabled.is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "t" | "true"));
    let use_default = env_files.is_empty() && !disabled;
    let default_in =
        |folder: &Path| environment::default_file(folder).filter(|_| use_default).map(|path| (path, None));

    // The first `.env` may set COMPOSE_FILE, and so lead to a project folder with a `.env` of its own.
    let start = folder_of(&files);
    env_files.extend(default_in(&start));
    environment::add_files(&mut variables, &env_files, context);
    if files.is_empty() {
        let separator = variables.get("COMPOSE_PATH_SEPARATOR").filter(|text| !text.is_empty());
        let listed = list(&variables, "COMPOSE_FILE", separator.map_or(":", String::as_str));
        files = listed.map(|path| file(Path::new(path))).collect();
    }
    if files.is_empty() {
        files = search(&start);
    }
    let folder = folder_of(&files);
    if folder != start {
        environment::add_files(&mut variables, default_in(&folder).as_slice(), context);
    }
    Found { files, folder, variables }
}

/// The items of a variable that holds a list.
pub fn list<'a>(
    variables: &'a Variables,
    name: &str,
    separator: &'a str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = variables.get(name).into_iter().flat_map(move |text| text.split(separator));
    items.map(str::trim).filter(|item| !item.is_empty())
}

fn search(start: &Path) -> Vec<PathBuf> {
    let first_of = |folder: &Path, names: [&str; 4]| {
        names.iter().map(|name| folder.join(name)).find(|path| path.exists())
    };
    let found = start
        .ancestors()
        .find_map(|folder| Some([Some(first_of(folder, NAMES)?), first_of(folder, OVERRIDES)]));
    found.into_iter().flatten().flatten().collect()
}

impl Found {
    pub fn require_files(&self, context: &mut Context) -> Result<(), Reported> {
        if self.files.is_empty() {
            let message = format!("no Compose file in {} or any folder above it", self.folder.display());
            context.diagnostics.bare_error(message, "create `compose.yaml`, or name a file with `-f`");
            return Err(Reported);
        }
        Ok(())
    }

    /// The name from `written`, which is the files' last `name`, or else from the folder.
    pub fn implied_name(&self, written: Option<&Node>, context: &mut Context) -> Result<StackName, Reported> {
        let mut written = written.cloned();
        written.iter_mut().for_each(|name| interpolate::tree(name, &self.variables, context));
        if written.as_ref().is_some_and(Node::is_invalid) {
            return Err(Reported);
        }
        let from_file = written.as_ref().and_then(|node| Some((node, normalise(&node.scalar_text()?))));
        if let Some((node, name)) = from_file.filter(|(_, name)| !name.is_empty()) {
            return name.parse().map_err(|error: InvalidName| {
                context.diagnostics.error(
                    node.place(),
                    format!("{} is not a valid stack name", node.quoted()),
                    error.rule,
                );
                Reported
            });
        }
        let folder_name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        normalise(&folder_name).parse().map_err(|_| {
            let message = format!("cannot make a stack name from the folder {}", self.folder.display());
            context.diagnostics.bare_error(message, "give one with `-p`, or with `name:` in the file");
            Reported
        })
    }
}

/// The name from `-p`, else from the environment.
pub fn given_name(
    options: &Options,
    variables: &Variables,
    context: &mut Context,
) -> Option<Result<StackName, Reported>> {
    let flag = options.project_name.as_ref().filter(|name| !name.is_empty());
    let name = flag.or_else(|| variables.get(NAME_VARIABLE).filter(|name| !name.is_empty()))?;
    Some(name.parse().map_err(|error: InvalidName| {
        let subject =
            if flag.is_some() { format!("`{name}`") } else { format!("the value of {NAME_VARIABLE}") };
        context.diagnostics.bare_error(format!("{subject} is not a valid stack name"), error.rule);
        Reported
    }))
}

fn normalise(name: &str) -> String {
    let lower = name.to_lowercase();
    let kept: String =
        lower.chars().filter(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')).collect();
    kept.trim_start_matches(['-', '_']).to_owned()
}
