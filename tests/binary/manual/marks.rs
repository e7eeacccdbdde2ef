//! The comments by which a page tells the tests what its reader knows from the prose.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Machines that run host processes.
    Local,
    /// Each has an engine too.
    Docker,
    /// `shop.example.com` has an sshd.
    Ssh,
    /// With etcd and S3.
    Cluster,
    Kubernetes,
    /// One machine that systemd has booted.
    Systemd,
    /// Run by the suite of that name.
    Swarm,
    /// Run by the suite of that name.
    Packages,
}

pub enum Mark {
    On(Stage),
    /// A folder of the checkout.
    In(String),
    /// A command that the page does not show.
    Given(String),
    Block(BlockMark),
}

/// About the next block.
#[derive(Clone, Debug, PartialEq)]
pub enum BlockMark {
    File(String),
    /// Of its last commands.
    Exit(Vec<i32>),
    Background,
    /// Its output has counts that differ from run to run.
    NumbersVary,
    /// Its last command is repeated until it does as shown.
    Eventually,
    /// YAML, but no part of a Compose file.
    Foreign,
    Skip,
}

/// Nothing, for a comment that is not meant for the tests.
pub fn parse(comment: &str) -> Result<Vec<Mark>, String> {
    match comment.split_once(':') {
        Some(("given", command)) => Ok(vec![Mark::Given(command.trim().into())]),
        Some(("test", marks)) => marks.split("; ").map(|mark| parse_one(mark.trim())).collect(),
        _ => Ok(Vec::new()),
    }
}

fn parse_one(mark: &str) -> Result<Mark, String> {
    let unknown = || format!("there is no mark `{mark}`");
    let words: Vec<_> = mark.split_whitespace().collect();
    Ok(match words[..] {
        ["on", name] => Mark::On(stage(name).ok_or_else(unknown)?),
        ["in", folder] => Mark::In(folder.into()),
        ["file", name] => Mark::Block(BlockMark::File(name.into())),
        ["exit", _, ..] => {
            let codes: Result<_, _> = words[1..].iter().map(|code| code.parse()).collect();
            Mark::Block(BlockMark::Exit(codes.map_err(|_| unknown())?))
        }
        ["background"] => Mark::Block(BlockMark::Background),
        ["numbers", "vary"] => Mark::Block(BlockMark::NumbersVary),
        ["eventually"] => Mark::Block(BlockMark::Eventually),
        ["foreign"] => Mark::Block(BlockMark::Foreign),
        ["skip"] => return Err("`skip` needs a reason".into()),
        ["skip", ..] => Mark::Block(BlockMark::Skip),
        _ => return Err(unknown()),
    })
}

fn stage(name: &str) -> Option<Stage> {
    Some(match name {
        "local" => Stage::Local,
        "docker" => Stage::Docker,
        "ssh" => Stage::Ssh,
        "cluster" => Stage::Cluster,
        "kubernetes" => Stage::Kubernetes,
        "systemd" => Stage::Systemd,
        "swarm" => Stage::Swarm,
        "packages" => Stage::Packages,
        _ => return None,
    })
}
