//! For the verbs that act on slots one by one: choosing them, and following one across restarts of the daemon.

use std::time::Duration;

use model::api::{ApiError, ServiceStatus, SlotDetail, SlotStatus, StackStatus};
use model::slot_ranges::SlotRanges;
use model::{ServiceName, SlotName, StackName};

use crate::client::{ClientError, Lines, Outage, RECONNECTING};
use crate::error::Error;
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

/// A shorter wait is not worth a line.
const MENTION_AFTER: Duration = Duration::from_millis(500);

pub fn service<'a>(status: &'a StackStatus, name: &ServiceName) -> Result<&'a ServiceStatus, Error> {
    status.services.iter().find(|service| service.name == *name).ok_or_else(|| {
        let known = words::list(status.services.iter().map(|service| &service.name));
        Error::refused(format!("there is no service {name}")).hint(format!("the services are: {known}"))
    })
}

/// The slots that are named, once it is sure that there is each of them. `None` names all.
pub fn choose<'a>(
    service: &'a ServiceStatus,
    named: Option<&SlotRanges>,
) -> Result<Vec<&'a SlotStatus>, Error> {
    let Some(named) = named else { return Ok(service.slots.iter().collect()) };
    let find = |number| {
        let found = service.slots.iter().find(|slot| slot.slot == number);
        let known = service.slots.iter().map(|slot| slot.slot);
        found.ok_or_else(|| {
            ApiError::no_such_slot(&SlotName { service: service.name.clone(), number }, known).into()
        })
    };
    named.numbers().map(find).collect()
}

#[derive(Clone)]
pub struct Slot<'a> {
    pub stack: &'a StackName,
    pub name: SlotName,
    pub target: &'a Target,
    pub out: &'a Output,
}

impl Slot<'_> {
    pub fn path(&self, rest: &str) -> String {
        format!("/v1/stacks/{}/slots/{}/{}{rest}", self.stack, self.name.service, self.name.number)
    }

    pub fn watch(&self) -> Watch<'_> {
        Watch { slot: self, lines: None, outage: Outage::default(), said: None, was_cut_off: false }
    }
}

pub struct Watch<'a> {
    slot: &'a Slot<'a>,
    lines: Option<Lines<SlotDetail>>,
    outage: Outage,
    said: Option<String>,
    /// Set when the daemon went away, perhaps with an order that it had yet to store.
    pub was_cut_off: bool,
}

impl Watch<'_> {
    /// The slot as it is, and then after each change. `remark` is shown, once, if that takes a while.
    pub async fn next(&mut self, remark: Option<String>) -> Result<SlotDetail, ClientError> {
        if let Some(remark) = remark.filter(|remark| self.said.as_ref() != Some(remark)) {
            if let Ok(next) = tokio::time::timeout(MENTION_AFTER, self.read()).await {
                return next;
            }
            self.slot.out.note(Line::styled(Style::Faint, &remark));
            self.said = Some(remark);
        }
        self.read().await
    }

    /// Safe to drop midway.
    async fn read(&mut self) -> Result<SlotDetail, ClientError> {
        loop {
            match self.read_once().await {
                Ok(detail) => {
                    self.outage.end();
                    return Ok(detail);
                }
                Err(error) => {
                    (self.lines, self.was_cut_off) = (None, true);
                    self.outage.bear(error, || self.slot.out.note(RECONNECTING)).await?;
                }
            }
        }
    }

    async fn read_once(&mut self) -> Result<SlotDetail, ClientError> {
        let lines = match &mut self.lines {
            Some(lines) => lines,
            none => none.insert(self.slot.target.client.lines(&self.slot.path("?follow=true")).await?),
        };
        lines.next().await?.ok_or_else(ClientError::ended_early)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_slot_that_does_not_exist_refuses_them_all() {
        let slots = [1, 2, 3, 5].map(|slot| json!({"slot": slot, "activity": "idle"}));
        let service = json!({"name": "web", "replicas": 4, "ready": 0, "completed": 0, "ports": [],
                             "instances": [], "slots": slots, "notes": []});
        let service: ServiceStatus = serde_json::from_value(service).unwrap();
        let chosen = |text: &str| choose(&service, Some(&text.parse().unwrap())).map(|slots| slots.len());
        assert_eq!((chosen("2-3,5").unwrap(), choose(&service, None).unwrap().len()), (3, 4));
        let error = chosen("1-4000000000").unwrap_err();
        assert_eq!(
            (&*error.message, error.hint.as_deref()),
            ("web has no slot 4", Some("its slots are: 1-3,5"))
        );
    }
}
