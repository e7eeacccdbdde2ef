//! One look at a stack: it puts in place what is needed, then removes what is not.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use model::ServiceName;

use super::ledger::Record;
use super::needs::Needs;
use super::scope::{Removal, Scope};
use super::shared::Trouble;

/// How many containers the engine is asked to start or remove at a time.
const AT_ONCE: usize = 8;

pub async fn together<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    stream::iter(futures).buffer_unordered(AT_ONCE).collect().await
}

/// What could not be put in place.
#[derive(Default)]
pub struct Shortfall {
    /// Also those that hold up no instance.
    pub troubles: Vec<Trouble>,
    /// The networks on which some name does not resolve, and why.
    pub nameless: BTreeMap<String, String>,
}

impl Shortfall {
    fn of_anchor(&mut self, needs: &Needs, service: &ServiceName, trouble: Trouble) {
        let networks = needs.anchors.get(service).into_iter().flat_map(|anchor| anchor.names.keys());
        for network in networks {
            self.nameless.entry(network.clone()).or_insert_with(|| trouble.to_string());
        }
        self.troubles.push(trouble);
    }

    pub fn may_pass(&self) -> bool {
        self.troubles.iter().any(|trouble| matches!(trouble, Trouble::Passing(_)))
    }
}

impl Scope {
    pub async fn put_in_place(&self, needs: &Needs) -> Shortfall {
        let mut shortfall = Shortfall::default();
        let started = match self.shared.store().await {
            Ok(()) => self.start_anchors(needs, &mut shortfall).await,
            Err(trouble) => Err(trouble),
        };
        let failed = started.unwrap_or_else(|trouble| {
            shortfall.troubles.push(trouble);
            Vec::new()
        });
        shortfall.troubles.extend(self.shared.store().await.err());
        self.shared.publish();
        // This needs no engine, so names are served again even while it is down.
        let record = Record { needs: needs.clone(), ..self.shared.record(&self.stack) };
        let mut listens: BTreeMap<_, _> =
            needs.anchors.keys().filter_map(|service| Some((service, record.listens(service)?))).collect();
        // First, or a socket that an anchor has closed would keep it from binding that port again.
        let kept = listens.values().flat_map(BTreeMap::values).copied().collect();
        if let Err(error) = self.shared.supervisor.retain_handed(&self.stack, kept).await {
            let trouble = Trouble::from(error);
            listens.keys().for_each(|service| shortfall.of_anchor(needs, service, trouble.clone()));
            shortfall.troubles.push(trouble);
            return shortfall;
        }
        listens.retain(|service, _| !failed.contains(service));
        for (service, listens) in listens {
            if let Err(trouble) = self.hand_listeners(service, &listens).await {
                shortfall.of_anchor(needs, service, trouble);
            }
        }
        shortfall
    }

    /// Returns the services whose anchors are not in order.
    async fn start_anchors(
        &self,
        needs: &Needs,
        shortfall: &mut Shortfall,
    ) -> Result<Vec<ServiceName>, Trouble> {
        let (mut networks, mut failed) = (BTreeMap::new(), Vec::new());
        for (name, network) in &needs.networks {
            match self.ensure_network(&network.resource).await {
                Ok(found) => drop(networks.insert(name.clone(), found)),
                Err(trouble @ Trouble::Passing(_)) => return Err(trouble),
                // An instance that needs it is told so when it starts. A rollback must not be held up.
                Err(trouble) => shortfall.troubles.extend(network.is_wanted.then_some(trouble)),
            }
        }
        shortfall.troubles.extend(self.collect_anchors(needs).await.err());
        let (networks, mut starts) = (&networks, Vec::new());
        for service in needs.anchors.keys() {
            starts.push(async move { (service, self.ensure_anchor(service, needs, networks).await) });
        }
        for (service, result) in together(starts).await {
            if let Err(trouble) = result {
                failed.push(service.clone());
                shortfall.of_anchor(needs, service, trouble);
            } else if !needs.anchors[service].names.keys().any(|name| networks.contains_key(name)) {
                failed.push(service.clone());
            }
        }
        Ok(failed)
    }

    /// `seen` is the record as the pass began.
    pub async fn collect(&self, seen: &Record) -> Result<Removal, Trouble> {
        let mut removal = Removal::Settled;
        if seen.is_provisioned {
            removal = self.collect_networks().await?;
            self.collect_program().await?;
        }
        if seen.has_tags {
            removal = removal.max(self.collect_tags().await?);
        }
        if removal == Removal::Settled {
            self.shared.ledger().edit(&self.stack, |record| {
                if record.needs == seen.needs && record.needs.is_empty() && record.places.is_empty() {
                    record.is_provisioned = false;
                    record.has_tags = !record.checked.is_empty() || !seen.checked.is_empty();
                }
            });
        }
        self.shared.store().await?;
        self.shared.publish();
        Ok(removal)
    }
}
