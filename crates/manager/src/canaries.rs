//! The canaries of a request. The loader has refused with a line what is refused here, but a client of the
//! API need not have used it.

use std::collections::BTreeSet;

use model::api::ApiError;
use model::canary::{Amount, Canary, Check, CheckProbe, Preview, Query, Share, Step};
use model::canary_rules::{
    CHECKS, FALSE_ALARMS, HEADERS, LONGEST, QUERY_BYTES, SHORTEST_INTERVAL, STEPS, TOLERANCE,
    header_name_fault, header_value_fault, url_fault,
};
use model::limits::REPLICAS_PER_SERVICE;
use model::spec::{Launch, StackSpec};
use model::{ActionName, Millis, ServiceName};
use planner::Proposal;

type Sound = Result<(), &'static str>;

/// The services that accepting this would put on trial.
pub(crate) fn on_trial(proposal: &Proposal) -> impl Iterator<Item = (&ServiceName, &Canary)> {
    let tried = proposal.tried.iter().filter(|_| proposal.starts_rollout());
    tried.filter_map(|name| Some((name, proposal.spec.services.get(name)?.canary.as_ref()?)))
}

pub(crate) fn check(spec: &StackSpec) -> Result<(), ApiError> {
    for (name, service) in &spec.services {
        if let Some(Err(fault)) = service.canary.as_ref().map(|each| canary(each, &service.launch)) {
            return Err(
                ApiError::refused(format!("the canary of {name} is not valid: {fault}")).about(name, None)
            );
        }
    }
    Ok(())
}

fn require(holds: bool, fault: &'static str) -> Sound {
    if holds { Ok(()) } else { Err(fault) }
}

fn canary(canary: &Canary, launch: &Launch) -> Sound {
    let Canary { steps, checks, judge, .. } = canary;
    require(steps.len() <= STEPS && checks.len() <= CHECKS, "it has too many steps or checks")?;
    require(
        [judge.error_ratio, judge.slow_ratio].iter().all(|r| TOLERANCE.contains(r)),
        "a tolerance is out of range",
    )?;
    require(FALSE_ALARMS.contains(&judge.false_alarms), "`false_alarms` is out of range")?;
    require(Millis(judge.warm_up_ms) <= LONGEST, "its warm-up is too long")?;
    canary.deadline.into_iter().chain(judge.slow_after_ms.map(Millis)).try_for_each(time_limit)?;
    let names: BTreeSet<_> =
        checks.iter().filter_map(|check| check.name.parse::<ActionName>().ok()).collect();
    require(names.len() == checks.len(), "the name of a check is not valid, or is there twice")?;
    steps.iter().try_for_each(step)?;
    checks.iter().try_for_each(probe)?;
    preview(&canary.preview, launch)
}

fn time_limit(limit: Millis) -> Sound {
    require((Millis(1)..=LONGEST).contains(&limit), "a time limit is out of range")
}

fn step(step: &Step) -> Sound {
    let has_slots = step.slots.is_none_or(|slots| match slots {
        Amount::Count(count) => (1..=REPLICAS_PER_SERVICE).contains(&count),
        Amount::Share(share) => share > Share::NONE && share <= Share::ALL,
    });
    require(
        has_slots && step.traffic <= Some(Share::ALL) && step.observe <= Some(LONGEST),
        "a step is out of range",
    )
}

fn probe(check: &Check) -> Sound {
    require(
        (SHORTEST_INTERVAL..=LONGEST).contains(&check.interval),
        "the interval of a check is out of range",
    )?;
    match &check.probe {
        CheckProbe::Command(hook) => {
            require(!hook.command.is_empty(), "a check has no command").and(time_limit(hook.timeout))
        }
        CheckProbe::Prometheus(asked) => query(asked),
    }
}

fn query(query: &Query) -> Sound {
    require(url_fault(&query.url).is_none(), "the URL of a query is not valid")?;
    require(query.query.len() <= QUERY_BYTES && query.headers.len() <= HEADERS, "a query is too large")?;
    require(query.min.or(query.max).is_some(), "a query has no bound")?;
    query.headers.iter().try_for_each(|(name, value)| header(name, Some(value)))?;
    time_limit(query.timeout)
}

fn header(name: &str, value: Option<&String>) -> Sound {
    let fault = header_name_fault(name).or_else(|| header_value_fault(value?));
    require(fault.is_none(), "a header is not valid")
}

fn preview(preview: &Preview, launch: &Launch) -> Sound {
    if let Some(port) = preview.port {
        let has_target = launch.tcp_targets().any(|target| target == port.target);
        require(port.listen.port > 0 && has_target, "its preview port is 0, or leads to no TCP port")?;
    }
    let Some(sent) = &preview.header else { return Ok(()) };
    require(sent.name == sent.name.to_ascii_lowercase(), "its preview header is not in lower case")?;
    header(&sent.name, sent.value.as_ref())
}

#[cfg(test)]
mod tests {
    use model::spec::{Driver, ProcessSpec};
    use serde_json::{Value, json};

    use super::*;

    fn judged(settings: &Value) -> Sound {
        let process = ProcessSpec { command: vec![], bundle: None, working_dir: "/".into(), files: vec![] };
        let launch = Launch { expose: vec![80], ..Launch::new(Driver::Process(process)) };
        canary(&serde_json::from_value(settings.clone()).unwrap(), &launch)
    }

    #[test]
    fn each_odd_setting_is_refused() {
        let query = json!({
            "url": "http://p", "headers": {"a": "b"}, "query": "up", "max": 1, "new_metrics": [], "timeout": 1,
        });
        let sound = json!({
            "steps": [{"slots": {"count": 1}, "traffic": 1_000_000, "observe": 0}],
            "deadline": 1,
            "judge": Canary::default().judge,
            "checks": [{"name": "a", "interval": 100, "probe": {"prometheus": query}}],
            "preview": {"header": {"name": "x", "value": "y"}, "port": {"listen": {"port": 81}, "target": 80}},
        });
        assert_eq!((judged(&sound), judged(&json!({}))), (Ok(()), Ok(())));
        for (path, value) in [
            ("/steps", json!(vec![json!({}); STEPS + 1])),
            ("/steps/0/slots", json!({"count": 0})),
            ("/steps/0/slots", json!({"share": u32::MAX})),
            ("/steps/0/traffic", json!(1_000_001)),
            ("/steps/0/observe", json!(u64::MAX)),
            ("/deadline", json!(0)),
            ("/judge/false_alarms", json!(0)),
            ("/judge/error_ratio", json!(-1)),
            ("/judge/slow_ratio", json!(1e300)),
            ("/judge/slow_after_ms", json!(u64::MAX)),
            ("/judge/warm_up_ms", json!(u64::MAX)),
            ("/checks", json!([sound["checks"][0], sound["checks"][0]])),
            ("/checks/0/name", json!("../a")),
            ("/checks/0/interval", json!(0)),
            ("/checks/0/probe", json!({"command": model::hook::Hook::new(vec![], Millis(1))})),
            ("/checks/0/probe/prometheus/url", json!("file:///a")),
            ("/checks/0/probe/prometheus/headers/a", json!("b\r\nc: d")),
            ("/checks/0/probe/prometheus/max", json!(null)),
            ("/checks/0/probe/prometheus/timeout", json!(u64::MAX)),
            ("/preview/header/name", json!("X")),
            ("/preview/header/value", json!("")),
            ("/preview/port/target", json!(81)),
            ("/preview/port/listen/port", json!(0)),
        ] {
            let mut odd = sound.clone();
            *odd.pointer_mut(path).unwrap() = value;
            assert!(judged(&odd).is_err(), "{path}");
        }
    }
}
