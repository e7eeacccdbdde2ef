//! A command beside an instance on another machine. The request and the answer are both streams of frames.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ApiError;

/// A kind in one byte, and a length in four.
const HEAD_BYTES: usize = 5;
const FRAME_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecRequest {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub terminal: Option<TerminalSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExecFrame {
    Stdin(Vec<u8>),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Control(ExecControl),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecControl {
    /// The client's first frame.
    Start(ExecRequest),
    EndOfInput,
    Resize(TerminalSize),
    Signal(i32),
    /// The node's last frame. A signal's end is 128 and its number, as in a shell.
    Exit(u8),
    /// In place of `Exit`.
    Failed(ApiError),
}

impl ExecFrame {
    pub fn encode(&self) -> Vec<u8> {
        let json;
        let (kind, bytes) = match self {
            Self::Stdin(bytes) => (0, bytes),
            Self::Stdout(bytes) => (1, bytes),
            Self::Stderr(bytes) => (2, bytes),
            Self::Control(control) => {
                json = serde_json::to_vec(control).unwrap_or_default();
                (3, &json)
            }
        };
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        [&[kind][..], &length.to_be_bytes(), bytes].concat()
    }
}

/// Cuts a stream into frames.
#[derive(Default)]
pub struct ExecFrames {
    unread: Vec<u8>,
}

impl ExecFrames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    pub fn take(&mut self) -> Result<Option<ExecFrame>, ApiError> {
        let invalid =
            |cause: &dyn std::fmt::Display| ApiError::refused(format!("a frame is not valid: {cause}"));
        let Some(&[kind, length @ ..]) = self.unread.first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        let length = u32::from_be_bytes(length) as usize;
        if length > FRAME_BYTES {
            return Err(invalid(&format!("it has more than {} MiB", FRAME_BYTES >> 20)));
        } else if self.unread.len() < HEAD_BYTES + length {
            return Ok(None);
        }
        let bytes = self.unread[HEAD_BYTES..][..length].to_vec();
        self.unread.drain(..HEAD_BYTES + length);
        Ok(Some(match kind {
            0 => ExecFrame::Stdin(bytes),
            1 => ExecFrame::Stdout(bytes),
            2 => ExecFrame::Stderr(bytes),
            3 => ExecFrame::Control(serde_json::from_slice(&bytes).map_err(|cause| invalid(&cause))?),
            _ => return Err(invalid(&format!("there is no kind {kind}"))),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_however_the_stream_is_cut() {
        let sent = [
            ExecFrame::Stdout(vec![0, 255, 10]),
            ExecFrame::Stdin(Vec::new()),
            ExecFrame::Control(ExecControl::Exit(7)),
        ];
        let (mut frames, mut found) = (ExecFrames::default(), Vec::new());
        for byte in sent.iter().flat_map(ExecFrame::encode) {
            frames.push(&[byte]);
            found.extend(frames.take().unwrap());
        }
        assert_eq!(found, sent);
    }

    #[test]
    fn a_huge_or_unknown_frame_is_refused() {
        for bytes in [&[1, 255, 255, 255, 255][..], &[9, 0, 0, 0, 0], &[3, 0, 0, 0, 1, b'x']] {
            let mut frames = ExecFrames::default();
            frames.push(bytes);
            assert!(frames.take().is_err(), "{bytes:?}");
        }
    }
}
