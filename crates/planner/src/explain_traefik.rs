//! What holds for services that Traefik finds by their labels.

use std::collections::BTreeMap;

use model::ServiceName;
use model::policy::Order;
use model::traefik::Labels;

use crate::StackState;
use crate::work::Work;

/// For the services that get new containers. Those that bypass the proxy share one line.
pub(crate) fn warnings(state: &StackState, work: &BTreeMap<ServiceName, Work>) -> Vec<String> {
    let (mut bypassing, mut warnings) = (Vec::new(), Vec::new());
    for (name, Work { leg, survey }) in work.iter().filter(|(_, work)| !work.is_empty()) {
        let Some(labels) = leg.spec.launch.container().and_then(Labels::of) else { continue };
        bypassing.extend(labels.bypass_the_proxy().then_some(name.as_str()));
        let before = state.current_service(name).and_then(|before| Labels::of(before.launch.container()?));
        let overlaps = leg.order == Order::StartFirst || survey.occupied > 1;
        if overlaps && before.is_some_and(|before| before != labels) {
            warnings.push(format!(
                "{name}: its Traefik labels change, and Traefik drops a router, service or middleware for as \
                 long as two containers define it differently; give the changed one a new name"
            ));
        }
    }
    if let Some(first) = bypassing.first() {
        warnings.push(format!(
            "{}: Traefik routes by the labels as under Compose, but straight to each container from the \
             moment it starts, so those requests are not drained, held or judged, and wait for no healthcheck; \
             to change that, put the label `traefik.http.services.NAME.loadbalancer.server.url=http://{first}:PORT` \
             in place of `server.port`",
            bypassing.join(", ")
        ));
    }
    warnings
}
