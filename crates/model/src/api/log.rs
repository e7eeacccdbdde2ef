//! What instances and hooks have written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, NodeName, ServiceName, Timestamp};

/// Which log lines to send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogQuery {
    /// Empty is all.
    pub services: Vec<ServiceName>,
    pub instance: Option<InstanceId>,
    /// Only the last so many lines of each instance.
    pub tail: Option<usize>,
    /// Earlier lines may be left out unread.
    pub since: Option<Timestamp>,
    pub follow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub at: Timestamp,
    pub instance: InstanceId,
    pub stream: Stream,
    /// Without its line ending. Bytes that are not UTF-8 are replaced.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OutputStream")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A line as the API sends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    #[serde(flatten)]
    pub line: LogLine,
    /// For a line of a run that the node still reports: the hook's key, or the action's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    /// Only in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
}

/// A value of the stream of logs, for a client that has asked to hear of gaps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum LogItem {
    Entry(LogEntry),
    /// Lines of this node are missing. A stream that follows sends them once it is back.
    Gap {
        unreachable: NodeName,
    },
}
