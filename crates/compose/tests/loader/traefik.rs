//! Routing that needs Swarm's API.

use crate::Folder;

const SWARM: &str = "providers:\n  swarm: {}\n";
const RULE: &str = "traefik.http.routers.a.rule: x";

#[test]
fn traefiks_swarm_provider_is_refused_wherever_it_is_selected() {
    let traefik = |settings: &str| {
        Folder::service(settings)
            .and("configs: {'traefik.yml': {file: conf/traefik.yml}}\nsecrets: {s: {file: conf/own.yml}}")
            .file("conf/traefik.yml", SWARM)
            .file("conf/own.yml", format!("api: {{}}\n{SWARM}"))
            .file("plain/traefik.yml", "providers:\n  docker: {}\n")
    };
    for (settings, cause) in [
        ("command: [--api, --providers.swarm.network=a]", "compose.yaml:2:38: this option has Traefik ask"),
        ("command: [--providers.swarm, --providers.swarm.watch, --providers.docker=false]", "this option"),
        ("command: [--providers.docker, --providers.docker.swarmMode]", "this option"),
        ("command: --providers.docker.swarmMode", "this option"),
        ("entrypoint: [sh, -c, 'traefik --docker.swarmmode=true']", "this option"),
        ("environment: {TRAEFIK_PROVIDERS_SWARM_WATCH: 'true'}", "this variable"),
        ("environment: [TRAEFIK_PROVIDERS_DOCKER_SWARMMODE=true]", "this variable"),
        ("configs: [traefik.yml]", "line 2 of this configuration"),
        ("volumes: ['./conf/traefik.yml:/traefik.yml']", "line 2 of"),
        ("volumes: ['./conf:/etc/traefik:ro']", "line 2 of"),
        ("volumes: ['./conf:/c'], command: --configFile=/c/own.yml", "line 3 of"),
        ("secrets: [s], command: --configfile /run/secrets/s", "line 3 of"),
    ] {
        traefik(settings).assert_refused(cause);
    }
    for settings in [
        "command: [--providers.swarm.network=a, --providers.docker.exposedByDefault=false]",
        "environment: [TRAEFIK_PROVIDERS_SWARM=true, TRAEFIK_PROVIDERS_DOCKER=true]",
        "command: [--providers.docker, --providers.docker.swarmMode=false, --providers.swarm=false]",
        "environment: {TRAEFIK_PROVIDERS_SWARM: 'false'}, volumes: ['./plain:/etc/traefik', './conf:/backup']",
    ] {
        assert_eq!(traefik(settings).warnings(), [""; 0]);
    }
}

#[test]
fn routing_labels_must_all_be_on_the_container() {
    let with = |deploy: &str, own: &str| {
        Folder::service(&format!("deploy: {{labels: {{{deploy}}}}}, labels: {{{own}}}"))
    };
    with(RULE, "").assert_refused("move the Traefik labels from `deploy.labels` to `labels`");
    with(&format!("{RULE}, traefik.http.routers.a.middlewares: auth"), RULE).assert_refused("will not see");
    assert_eq!(with(&format!("{RULE}, traefik.swarm.network: a"), RULE).warnings(), [""; 0]);
    with("traefik.enable: 'false'", "").assert_warned("it may route to the service");
    with("", "traefik.swarm.network: a").assert_warned("write `traefik.docker.network`");
    with("", "traefik.http.routers.a.middlewares: 'a@swarm, b'").assert_warned("write `@docker`");
}
