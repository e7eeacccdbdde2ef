//! The labels by which Traefik's Docker provider finds containers. It reads their names in any case.

use std::collections::BTreeMap;

use crate::container::ContainerSpec;

/// `false` keeps Traefik from a container. By default it routes to every one that runs.
pub const ENABLE: &str = "traefik.enable";

/// By their names in lower case.
#[derive(Debug, PartialEq, Eq)]
pub struct Labels<'a>(BTreeMap<String, &'a str>);

pub fn is_label(name: &str) -> bool {
    name.to_lowercase().starts_with("traefik.")
}

impl<'a> Labels<'a> {
    /// `None` if Traefik has nothing to route by, or is told to keep away.
    pub fn among(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let own = labels.filter(|(name, _)| is_label(name));
        let own: BTreeMap<_, _> = own.map(|(name, value)| (name.to_lowercase(), value)).collect();
        let is_off = own.get(ENABLE).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        (!own.is_empty() && !is_off).then_some(Self(own))
    }

    pub fn of(container: &'a ContainerSpec) -> Option<Self> {
        let labels = container.settings.values().filter_map(|part| part.get("Labels")?.as_object()).flatten();
        Self::among(labels.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))))
    }

    /// Whether Traefik calls the container at its own address: not at a URL that the labels give, nor by a
    /// service of another provider, such as `web@file`.
    pub fn bypass_the_proxy(&self) -> bool {
        let ending =
            |end| self.0.iter().filter(move |(name, _)| name.ends_with(end)).map(|(_, value)| *value);
        let services: Vec<_> = ending(".service").collect();
        let is_elsewhere = |name: &&str| name.split_once('@').is_some_and(|(_, from)| from != "docker");
        let goes_elsewhere =
            services.len() >= ending(".rule").count().max(1) && services.iter().all(is_elsewhere);
        let has_only_urls = ending(".server.url").next().is_some() && ending(".server.port").next().is_none();
        !goes_elsewhere && !has_only_urls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_labels_that_lead_to_the_containers_own_address_bypass_the_proxy() {
        const RULE: &str = "Traefik.http.routers.a.rule=Host(`a`)";
        const URL: &str = "traefik.http.services.a.loadBalancer.server.URL=http://a";
        for (labels, expected) in [
            (&["other=1"][..], None),
            (&[RULE, "traefik.enable=False"], None),
            (&["traefik.enable=true"], Some(true)),
            (&[RULE, "traefik.http.routers.a.service=a@docker"], Some(true)),
            (&[RULE, "traefik.http.routers.a.service=api@internal"], Some(false)),
            (&[RULE, "traefik.http.routers.a.service=a@file", "traefik.http.routers.b.rule=x"], Some(true)),
            (&[RULE, URL], Some(false)),
            (&[RULE, URL, "traefik.tcp.services.b.loadbalancer.server.port=1"], Some(true)),
        ] {
            let found = Labels::among(labels.iter().filter_map(|label| label.split_once('=')));
            assert_eq!(found.map(|found| found.bypass_the_proxy()), expected, "{labels:?}");
        }
    }
}
