//! The command line that rollwright is given on the server.
//!
//! ssh hands it to the login shell, which may be any. So it travels in base64, which none of them reads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use crate::args::{Common, Verb};

/// Followed by the version. Whatever comes before this line is not ours.
pub const GREETING: &str = "rollwright answers, version ";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Errand {
    /// Without the program's name. They go in a word of their own, as they need not be UTF-8.
    #[serde(skip)]
    pub words: Vec<OsString>,
    /// The caller's flags for this server, for the commands that hints suggest.
    pub flags: String,
    pub data_dir: Option<PathBuf>,
    /// The caller has the files that name it.
    pub stack: Option<String>,
    /// The values for `exec --env NAME`.
    pub variables: BTreeMap<String, String>,
}

impl Errand {
    pub fn to_words(&self) -> String {
        let words: Vec<&[u8]> = self.words.iter().map(|word| word.as_bytes()).collect();
        let parts = [serde_json::to_vec(self).unwrap_or_default(), words.join(&0)];
        format!("helper ssh {}", parts.map(|part| BASE64_STANDARD_NO_PAD.encode(part)).join(" "))
    }

    fn from_words(words: &[OsString]) -> Option<Self> {
        let [_, helper, ssh, settings, words] = words else { return None };
        let is_ours = helper == "helper" && ssh == "ssh";
        let decode = |word: &OsStr| BASE64_STANDARD_NO_PAD.decode(word.as_bytes()).ok().filter(|_| is_ours);
        let settings: Self = serde_json::from_slice(&decode(settings)?).ok()?;
        let words =
            decode(words)?.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).into()).collect();
        Some(Self { words, ..settings })
    }

    /// If this process was started for an errand, greets the caller and puts the errand's words in place.
    pub fn receive(words: &mut Vec<OsString>) -> Option<Self> {
        let mut errand = Self::from_words(words)?;
        words.splice(1.., std::mem::take(&mut errand.words));
        // A login script may have left a line unfinished.
        let _ = writeln!(std::io::stdout(), "\n{GREETING}{}", env!("CARGO_PKG_VERSION"));
        Some(errand)
    }

    /// Makes the command mean here what it meant to the caller.
    pub fn apply(self, common: &mut Common, verb: &mut Verb) {
        common.caller_flags = Some(self.flags);
        common.data_dir = self.data_dir;
        common.project_name = self.stack;
        if let Verb::Exec(exec) = verb {
            let value = |name: &String| Some(format!("{name}={}", self.variables.get(name)?));
            let settle = |given: String| if given.contains('=') { Some(given) } else { value(&given) };
            exec.env = std::mem::take(&mut exec.env).into_iter().filter_map(settle).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_words_arrive_as_they_were_and_give_a_shell_nothing_to_read() {
        let words =
            [&b"exec"[..], b"", b"a b'\"\\!\n$(id)", b"\xff"].map(|word| OsStr::from_bytes(word).into());
        let errand = Errand { words: words.into(), data_dir: Some("~/my; data".into()), ..Errand::default() };
        let line = errand.to_words();
        assert!(line.chars().all(|c| c.is_ascii_alphanumeric() || " +/".contains(c)), "{line}");
        let received: Vec<OsString> =
            ["rollwright"].into_iter().chain(line.split(' ')).map(Into::into).collect();
        assert_eq!(Errand::from_words(&received), Some(errand));
    }
}
