//! Signals by name, with Linux's numbers.

use super::read::Reader;
use crate::ImageFacts;
use crate::diagnostics::suggest;

/// In order, from 1.
const NAMES: [&str; 31] = [
    "SIGHUP",
    "SIGINT",
    "SIGQUIT",
    "SIGILL",
    "SIGTRAP",
    "SIGABRT",
    "SIGBUS",
    "SIGFPE",
    "SIGKILL",
    "SIGUSR1",
    "SIGSEGV",
    "SIGUSR2",
    "SIGPIPE",
    "SIGALRM",
    "SIGTERM",
    "SIGSTKFLT",
    "SIGCHLD",
    "SIGCONT",
    "SIGSTOP",
    "SIGTSTP",
    "SIGTTIN",
    "SIGTTOU",
    "SIGURG",
    "SIGXCPU",
    "SIGXFSZ",
    "SIGVTALRM",
    "SIGPROF",
    "SIGWINCH",
    "SIGIO",
    "SIGPWR",
    "SIGSYS",
];
const FIRST_REAL_TIME: i32 = 34;
const LAST_REAL_TIME: i32 = 64;

/// The file's, else the image's.
pub fn stop_signal(reader: &mut Reader, image: Option<&ImageFacts>) -> Option<i32> {
    written(reader).or_else(|| {
        let text = image?.config["StopSignal"].as_str().filter(|text| !text.is_empty())?.to_ascii_uppercase();
        number(text.strip_prefix("SIG").unwrap_or(&text)).or_else(|| {
            let message = format!("the image's stop signal `{text}` is unknown, so SIGTERM is used");
            reader.diagnostics.warn(reader.node.key_span(), message, "set `stop_signal`");
            None
        })
    })
}

fn written(reader: &mut Reader) -> Option<i32> {
    let node = reader.node.get("stop_signal")?;
    let text = node.text().filter(|text| !text.is_empty())?.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    number(name).or_else(|| {
        let meant =
            suggest(&format!("SIG{name}"), NAMES, "use a name such as `SIGTERM`, or a number from 1 to 64");
        reader.refuse(node, format!("{} is not a signal", node.quoted()), meant)
    })
}

fn number(name: &str) -> Option<i32> {
    let offset = |text: &str, sign: char| match text {
        "" => Some(0),
        _ => text.strip_prefix(sign)?.parse::<u8>().ok().map(i32::from),
    };
    let real_time = FIRST_REAL_TIME..=LAST_REAL_TIME;
    if let Some(rest) = name.strip_prefix("RTMIN") {
        Some(FIRST_REAL_TIME + offset(rest, '+')?).filter(|number| real_time.contains(number))
    } else if let Some(rest) = name.strip_prefix("RTMAX") {
        Some(LAST_REAL_TIME - offset(rest, '-')?).filter(|number| real_time.contains(number))
    } else if let Ok(number) = name.parse() {
        (1..=LAST_REAL_TIME).contains(&number).then_some(number)
    } else {
        (1..).zip(NAMES).find(|(_, known)| known[3..] == *name).map(|(number, _)| number)
    }
}
