//! What the file says reaches the container.

use serde_json::json;

use super::harness::Site;
use crate::harness::wait_until;

const COMPOSE_FILE: &str = r#"
services:
  web:
    image: ${IMAGE}
    entrypoint: ["/bin/app"]
    command: /control 'two words' $$HOME
    environment:
      FROM_DOT_ENV: ${GREETING}
      ODD: "a b=c \"d\" é"
    user: "1234:5678"
    group_add: ["4321"]
    working_dir: /tmp
    hostname: shopfront
    domainname: shop.test
    extra_hosts: ["printer:192.0.2.7"]
    dns: 127.0.0.1
    labels: {team: checkout}
    init: true
    read_only: true
    tmpfs: ["/scratch:size=1m,mode=1777"]
    shm_size: 8m
    volumes: ["${CONTROL}:/control:ro"]
    devices: ["/dev/null:/dev/nothing:rw"]
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: {soft: 500, hard: 600}
    sysctls: {net.core.somaxconn: 77}
    logging:
      driver: json-file
      options: {max-size: 1m}
    ports: ["127.0.0.1:${WEB_PORT}:8080"]
    develop:
      watch: [{path: ., action: rebuild}]
    deploy:
      update_config: {monitor: 100ms}
      resources:
        limits: {cpus: "0.5", memory: 64m, pids: 99}
        reservations: {memory: 16m}
  polite:
    image: ${IMAGE}
    command: [sh, -c, "trap 'echo > /out/goodbye; exit' USR1; echo > /out/hello; sleep 3600 & wait"]
    volumes: ["./out:/out"]
    stop_signal: SIGUSR1
    stop_grace_period: 1h
    network_mode: none
    deploy: {update_config: {monitor: 100ms}}
  stubborn:
    image: ${IMAGE}
    command: [sleep, "3600"]
    stop_grace_period: 100ms
    network_mode: none
    deploy: {update_config: {monitor: 100ms}}
"#;

const SWARM_FILE: &str = r#"
version: "3.8"
services:
  web:
    image: ${IMAGE}
    hostname: "{{.Service.Name}}-{{.Task.Slot}}"
    environment:
      WHERE: "slot {{.Task.Slot}} on {{.Node.Hostname}}"
    volumes:
      - ${CONTROL}:/control:ro
      - own:/own
    ports: ["127.0.0.1:${WEB_PORT}:8080"]
    networks: [mesh]
    deploy:
      replicas: 2
      update_config: {monitor: 100ms}
      placement:
        constraints: ["node.role == ${ROLE:-manager}", "node.platform.os == linux"]
  agent:
    image: ${IMAGE}
    volumes: ["${CONTROL}:/control:ro"]
    expose: ["8080"]
    networks: [mesh]
    deploy:
      mode: global
      update_config: {monitor: 100ms}
networks:
  mesh: {driver: overlay}
volumes:
  own:
    name: "${COMPOSE_PROJECT_NAME}-own-{{.Task.Slot}}"
"#;

fn site_with(file: &str) -> Site {
    let site = Site::new();
    site.write(".env", &format!("IMAGE={}\nGREETING='good day'\n", site.app_image("v1")));
    site.write("compose.yaml", file);
    site
}

#[test]
#[ignore = "needs Docker"]
fn a_compose_file_s_keys_reach_the_container_or_get_a_warning() {
    let site = site_with(COMPOSE_FILE);
    site.run("up").exits(0).says("warning").says("develop");
    let web = site.container("web.1");
    let expected = json!({
        "Config.Entrypoint": ["/bin/app"],
        "Config.Cmd": ["/control", "two words", "$HOME"],
        "Config.User": "1234:5678",
        "Config.WorkingDir": "/tmp",
        "Config.Hostname": "shopfront",
        "Config.Domainname": "shop.test",
        "Config.Labels.team": "checkout",
        "HostConfig.GroupAdd": ["4321"],
        "HostConfig.ExtraHosts": ["printer:192.0.2.7"],
        "HostConfig.Dns": ["127.0.0.1"],
        "HostConfig.Init": true,
        "HostConfig.ReadonlyRootfs": true,
        "HostConfig.ShmSize": 8 << 20,
        "HostConfig.CapDrop": ["ALL"],
        "HostConfig.CapAdd": ["NET_BIND_SERVICE"],
        "HostConfig.SecurityOpt": ["no-new-privileges:true"],
        "HostConfig.LogConfig.Type": "json-file",
        "HostConfig.LogConfig.Config.max-size": "1m",
        "HostConfig.NanoCpus": 500_000_000,
        "HostConfig.Memory": 64 << 20,
        "HostConfig.MemoryReservation": 16 << 20,
        "HostConfig.PidsLimit": 99,
    });
    let paths = expected.as_object().unwrap().keys();
    assert_eq!(expected, paths.map(|path| (path, web.at(path).clone())).collect::<serde_json::Value>());
    assert_eq!(
        ["FROM_DOT_ENV", "ODD"].map(|name| web.variable(name)),
        [Some("good day"), Some("a b=c \"d\" é")]
    );
    // Of the container's own process: `runc exec` can lose the soft limit to a race (runc issue 4195).
    assert_eq!(web.shell("set -- $(grep 'open files' /proc/1/limits); echo $4 $5"), "500 600");
    let inside = "cat /proc/sys/net/core/somaxconn; stat -fc %T /scratch; stat -c %F /dev/nothing";
    assert_eq!(web.shell(inside), "77\ntmpfs\ncharacter special file");
    assert_eq!(site.get("/"), "v1");
    assert_eq!(site.container("polite.1").shell("ls /sys/class/net | grep -c eth || true"), "0");

    wait_until("it has set its trap", || site.project.join("out/hello").exists());
    site.finish();
    assert!(site.project.join("out/goodbye").exists(), "it never got its stop signal");
}

#[test]
#[ignore = "needs Docker"]
fn a_swarm_file_s_templates_modes_and_constraints_work_on_one_machine() {
    let mut site = site_with(SWARM_FILE);
    site.run("up").exits(0).never_says("node.role");
    let before = site.runs_only(&["agent.1=v1", "web.1=v1", "web.2=v1"]);
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (slot, web) in (1..).zip(&before[1..]) {
        assert_eq!(web.text("Config.Hostname"), format!("{}_web-{slot}", site.name()));
        assert_eq!(web.variable("WHERE").unwrap(), format!("slot {slot} on {}", machine.trim()));
        let own = web.at("Mounts").as_array().unwrap().iter().find(|mount| mount["Destination"] == "/own");
        assert_eq!(own.unwrap()["Name"], format!("{}-own-{slot}", site.name()));
    }
    assert_eq!(site.get("/call/agent:8080"), "v1");

    site.variables.insert("ROLE", "worker".into());
    site.run("up").exits(0).says("warning").says("compose.yaml:").says("node.role");
    assert_eq!(site.containers(), before);
    site.finish();
}
