//! The pages' addresses.

use std::fmt;
use std::str::FromStr;

use model::api::{ApiError, ErrorKind};
use model::{RevisionNumber, ServiceName, SlotName, SlotNumber, StackName};

/// A page, shown as its path and query. Names are safe in both as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Stacks,
    Nodes,
    Stack(StackName),
    Slot { stack: StackName, slot: SlotName },
    History { stack: StackName, from: Option<RevisionNumber>, to: Option<RevisionNumber> },
    Logs { stack: StackName, service: Option<ServiceName>, slot: Option<SlotNumber> },
    Events(StackName),
}

impl Place {
    pub fn stack(&self) -> Option<&StackName> {
        match self {
            Self::Stacks | Self::Nodes => None,
            Self::Stack(stack)
            | Self::Events(stack)
            | Self::Slot { stack, .. }
            | Self::History { stack, .. }
            | Self::Logs { stack, .. } => Some(stack),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stacks => f.write_str("/"),
            Self::Nodes => f.write_str("/nodes"),
            Self::Stack(stack) => write!(f, "/stacks/{stack}"),
            Self::Slot { stack, slot } => write!(f, "/stacks/{stack}/slots/{}/{}", slot.service, slot.number),
            Self::History { stack, from, to } => {
                write!(f, "/stacks/{stack}/history{}", query([pair("from", from), pair("to", to)]))
            }
            Self::Logs { stack, service, slot } => {
                write!(f, "/stacks/{stack}/logs{}", query([pair("service", service), pair("slot", slot)]))
            }
            Self::Events(stack) => write!(f, "/stacks/{stack}/events"),
        }
    }
}

pub(crate) fn pair(key: &str, value: &Option<impl fmt::Display>) -> Option<String> {
    value.as_ref().map(|value| format!("{key}={value}"))
}

pub(crate) fn query(pairs: impl IntoIterator<Item = Option<String>>) -> String {
    let pairs: Vec<_> = pairs.into_iter().flatten().collect();
    if pairs.is_empty() { String::new() } else { format!("?{}", pairs.join("&")) }
}

impl FromStr for Place {
    type Err = ApiError;

    fn from_str(address: &str) -> Result<Self, ApiError> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        // A form sends an empty value for what was left open.
        let given = |key: &str| {
            let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(name, value)| *name == key && !value.is_empty()).map(|(_, value)| value)
        };
        let revision = |key| given(key).map(|text| number(text).map(RevisionNumber)).transpose();
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        Ok(match segments[..] {
            [] | ["stacks"] => Self::Stacks,
            ["nodes"] => Self::Nodes,
            ["stacks", stack] => Self::Stack(name(stack)?),
            ["stacks", stack, "slots", service, slot] => Self::Slot {
                stack: name(stack)?,
                slot: SlotName { service: name(service)?, number: SlotNumber(number(slot)?) },
            },
            ["stacks", stack, "history"] => {
                Self::History { stack: name(stack)?, from: revision("from")?, to: revision("to")? }
            }
            ["stacks", stack, "logs"] => Self::Logs {
                stack: name(stack)?,
                service: given("service").map(name).transpose()?,
                slot: given("slot").map(number).transpose()?.map(SlotNumber),
            },
            ["stacks", stack, "events"] => Self::Events(name(stack)?),
            _ => return Err(ApiError::new(ErrorKind::NotFound, "there is no such page")),
        })
    }
}

fn name<T: FromStr<Err: ToString>>(text: &str) -> Result<T, ApiError> {
    text.parse().map_err(ApiError::refused)
}

fn number<T: FromStr>(text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|_| ApiError::refused(format!("{text:?} is not a number")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_comes_back_as_it_was() {
        for address in [
            "/",
            "/nodes",
            "/stacks/shop",
            "/stacks/shop/slots/web.eu/12",
            "/stacks/shop/history?from=3&to=1",
            "/stacks/shop/history?to=1",
            "/stacks/shop/logs?service=web&slot=2",
            "/stacks/shop/events",
        ] {
            assert_eq!(address.parse::<Place>().unwrap().to_string(), address);
        }
        assert_eq!("/stacks/a/logs?service=&x=1".parse::<Place>().unwrap().to_string(), "/stacks/a/logs");
    }

    #[test]
    fn nothing_but_names_and_numbers_gets_into_a_place() {
        for address in [
            "/stacks/..",
            "/stacks/a%2Fup",
            "/stacks/a/logs?service=a,b",
            "/stacks/a/history?to=x",
            "/v1/stacks",
        ] {
            assert!(address.parse::<Place>().is_err(), "{address}");
        }
    }
}
