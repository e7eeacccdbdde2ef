//! Reads what `webhook add` is given. No error repeats a line or a path: either may be the secret itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use model::webhook::WebhookRequest;

use crate::args::webhook::Add;
use crate::error::Error;
use crate::follow::request_id;
use crate::output::Output;

const STDIN: &str = "-";
const FILE_BYTES: u64 = 512 << 10;

pub fn request(args: &Add, out: &Output) -> Result<WebhookRequest, Error> {
    let url_file = args.url_file.clone().or(args.url.clone().filter(|url| url == STDIN).map(PathBuf::from));
    let sources = [&url_file, &args.signing_secret_file, &args.headers_file];
    if sources.into_iter().flatten().filter(|source| *source == Path::new(STDIN)).count() > 1 {
        return Err(Error::refused("only one of the URL, the signing secret and the headers can be `-`"));
    }
    let given =
        |source: &Option<PathBuf>, what| source.as_deref().map(|path| read(path, what, out)).transpose();
    Ok(WebhookRequest {
        request: request_id(),
        url: given(&url_file, "URL")?.or(args.url.clone()).unwrap_or_default(),
        stacks: args.stacks.iter().cloned().collect(),
        events: args.on.iter().flat_map(|events| &events.0).copied().collect(),
        signing_secret: given(&args.signing_secret_file, "signing secret")?
            .map(|text| text.replace('\n', "")),
        headers: headers(&given(&args.headers_file, "headers")?.unwrap_or_default())?,
        replace: args.replace,
    })
}

/// Without the space around it.
fn read(source: &Path, what: &str, out: &Output) -> Result<String, Error> {
    let mut text = String::new();
    let read = if source == Path::new(STDIN) {
        if io::stdin().is_terminal() {
            out.note(format!("type the {what}, and then Ctrl-D"));
        }
        io::stdin().take(FILE_BYTES + 1).read_to_string(&mut text)
    } else {
        File::open(source).and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text))
    };
    let cause = match read {
        Ok(length) if length as u64 > FILE_BYTES => "the file is too large".to_owned(),
        Ok(_) if text.trim().is_empty() => "the file is empty".to_owned(),
        Ok(_) => return Ok(text.trim().to_owned()),
        Err(cause) => cause.to_string(),
    };
    Err(Error::refused(format!("cannot read the {what}: {cause}"))
        .hint("give the path of a file, or `-` and the content on standard input"))
}

fn headers(text: &str) -> Result<BTreeMap<String, String>, Error> {
    let mut headers = BTreeMap::<String, String>::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let refused = |fault| Error::refused(format!("line {number} of the headers {fault}"));
        let (name, value) = line.split_once(':').ok_or_else(|| refused("is not `Name: value`"))?;
        if headers.keys().any(|earlier| earlier.eq_ignore_ascii_case(name.trim())) {
            return Err(refused("repeats an earlier name"));
        }
        headers.insert(name.trim().to_owned(), value.trim().to_owned());
    }
    Ok(headers)
}
