//! How a POSIX shell reads words and finds programs.

use std::path::{Path, PathBuf};

/// A word as a POSIX shell needs it.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:+=,@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Where to look for a program, in order. `search` is a value of `PATH`.
pub fn places(program: &str, search: &str) -> Vec<PathBuf> {
    match program.contains('/') {
        true => vec![program.into()],
        false => search.split(':').map(|folder| Path::new(folder).join(program)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_reaches_a_command_unchanged() {
        for word in ["/plain/path", "", "two words", "it's $HOME `id` *", "~"] {
            let script = format!("printf '[%s]' {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{word}]"));
        }
    }
}
