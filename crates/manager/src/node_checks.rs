//! Asks the nodes, all at once and outside the control loop. One of several that does not answer holds nothing up.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use model::api::{ApiError, Diagnosis, ErrorKind, OneOff};
use model::cluster::Role;
use model::spec::Launch;
use model::{Millis, NodeId, ServiceName, StackName};

use crate::control::Control;
use crate::reach::{Reach, Reached};
use crate::{Holdings, Manager, views};

const CHECK_WITHIN: Millis = Millis::seconds(20);
const WARNINGS_WITHIN: Millis = Millis::seconds(2);
/// Beyond their grace.
const ONE_OFFS_WITHIN: Millis = Millis::seconds(30);
/// Further warnings mostly repeat these.
const WARNINGS: usize = 20;

pub(crate) type Launches = Vec<(ServiceName, Arc<Launch>)>;

impl Reach {
    async fn ask<'a, T, F>(
        &'a self,
        within: Millis,
        call: impl Fn(&'a Reached) -> F,
    ) -> Vec<(&'a Reached, Result<T, ApiError>)>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let limit = if self.are_several { within.into() } else { Duration::MAX };
        let calls: Vec<_> = self.heard.iter().map(|node| tokio::time::timeout(limit, call(node))).collect();
        let late = |_| Err(ApiError::internal(format!("it did not answer within {within}")));
        self.heard
            .iter()
            .zip(join_all(calls).await.into_iter().map(|answer| answer.unwrap_or_else(late)))
            .collect()
    }
}

/// The launches that each node may get.
#[derive(Default)]
pub(crate) struct Fitting {
    pub reach: Reach,
    pub launches: BTreeMap<NodeId, Launches>,
}

impl Fitting {
    /// Fails if a node refuses, or none can tell. Returns a warning for each other one that cannot.
    pub async fn check(
        &self,
        leaving: &[String],
        stack: &StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    ) -> Result<Vec<String>, ApiError> {
        let launches = |node: &Reached| self.launches.get(&node.id).cloned().unwrap_or_default();
        let answers = self
            .reach
            .ask(CHECK_WITHIN, |on| on.node.check(leaving, stack, engine.clone(), launches(on), dry_run))
            .await;
        let errors: Vec<_> = answers
            .into_iter()
            .filter_map(|(node, answer)| Some(self.reach.blame(node, answer.err()?)))
            .collect();
        let refusal = errors.iter().find(|error| error.kind == ErrorKind::Refused);
        match refusal.or(errors.first().filter(|_| errors.len() == self.reach.heard.len())) {
            Some(error) => Err(error.clone()),
            None => Ok(errors
                .iter()
                .take(WARNINGS)
                .map(|error| format!("the containers could not be checked {error}"))
                .collect()),
        }
    }
}

impl Manager {
    /// What a reboot, a restart or a rollback of the stack would not get past.
    pub(crate) async fn warnings(&self, stack: StackName) -> Result<Vec<Diagnosis>, ApiError> {
        let look = move |control: &Control| {
            let state = &views::find(control, &stack)?.state;
            let mut services: BTreeMap<NodeId, Vec<ServiceName>> = BTreeMap::new();
            for slot in state.slots.values() {
                slot.pins()
                    .for_each(|pin| services.entry(pin.node).or_default().push(slot.name.service.clone()));
            }
            let nodes = &control.nodes;
            let reach =
                if nodes.are_several() { nodes.reach(services.keys().copied()) } else { nodes.reach_all() };
            Ok((reach, services, Holdings::of(state)))
        };
        let (reach, services, holdings) = self.look(look).await?;
        let own = |node: &Reached| {
            let (mut holdings, services) = (holdings.clone(), services.get(&node.id));
            holdings.images.retain(|_, image| {
                !reach.are_several || services.is_some_and(|own| own.contains(&image.service))
            });
            holdings
        };
        let answers = reach
            .ask(WARNINGS_WITHIN, |on| futures_util::FutureExt::map(on.node.warnings(own(on)), Ok))
            .await;
        let mut warnings = Vec::new();
        for (node, found) in answers {
            let named = |found: Diagnosis| Diagnosis { message: reach.about(node, &found.message), ..found };
            warnings.extend(found.unwrap_or_default().into_iter().map(named));
        }
        if reach.are_several {
            warnings.truncate(WARNINGS);
        }
        Ok(warnings)
    }

    /// Only managers have any. One that does not answer is left out, unless it is the only node.
    pub(crate) async fn one_offs(&self, stack: &StackName) -> Result<Vec<OneOff>, ApiError> {
        let reach = self.look(|control| {
            let managers = control.nodes.all().filter(|member| member.record.role == Role::Manager);
            Ok(control.nodes.reach(managers.map(|member| member.record.id)))
        });
        let (reach, mut found) = (reach.await?, Vec::new());
        for (_, answer) in reach.ask(WARNINGS_WITHIN, |on| on.node.one_offs(stack.clone())).await {
            found.extend(if reach.are_several { answer.unwrap_or_default() } else { answer? });
        }
        found.sort_by_key(|one_off| one_off.created_at);
        Ok(found)
    }

    /// On every node that is heard. Returns a warning for each of several on which it fails.
    pub(crate) async fn remove_one_offs(
        &self,
        stack: &StackName,
        grace: Option<Millis>,
    ) -> Result<Vec<String>, ApiError> {
        let reach = self.reach_all().await?;
        let within = Millis(ONE_OFFS_WITHIN.0.saturating_add(grace.unwrap_or_default().0));
        let answers = reach.ask(within, |on| on.node.remove_one_offs(stack.clone(), grace)).await;
        let mut errors =
            answers.into_iter().filter_map(|(node, answer)| Some(reach.blame(node, answer.err()?)));
        match reach.are_several {
            true => Ok(errors.take(WARNINGS).map(|error| format!("one-offs may be left {error}")).collect()),
            false => errors.next().map_or(Ok(Vec::new()), Err),
        }
    }
}
