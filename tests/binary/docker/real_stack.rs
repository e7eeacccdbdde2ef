//! PostgreSQL, Redis, a migration, the test app and nginx, as one stack.

use serde_json::json;

use super::harness::{Container, Site};
use crate::harness::Load;

const FILE: &str = r#"
x-quick: &quick
  update_config: {monitor: 100ms}
x-postgres: &postgres
  image: ${IMAGES}postgres:${POSTGRES_VERSION}
  healthcheck:
    test: ["CMD", "pg_isready", "-h", "127.0.0.1"]
    interval: 10s
    start_period: 4m
  deploy: *quick

services:
  db:
    <<: *postgres
    volumes: ["rows:/var/lib/postgresql/data"]
  archive: *postgres
  cache:
    image: ${IMAGES}redis:v1
    healthcheck: {test: redis-cli ping, start_period: 4m}
    deploy: *quick
  migrate:
    image: ${IMAGES}postgres:v1
    command: [psql, -h, db, -c, "select pg_sleep(1); create table if not exists migrated as select clock_timestamp() at"]
    restart: "no"
    depends_on:
      db: {condition: service_healthy}
    deploy: *quick
  app:
    image: ${IMAGES}app:${APP_VERSION}
    environment: {APP_REDIS: "cache:6379"}
    volumes: ["${CONTROL}:/control:ro"]
    expose: ["8080"]
    depends_on:
      migrate: {condition: service_completed_successfully}
      cache: {condition: service_healthy}
    deploy: {<<: *quick, replicas: 2}
  nginx:
    image: ${IMAGES}nginx:v1
    ports: ["127.0.0.1:${WEB_PORT}:80"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on: [app]
    deploy: *quick

volumes:
  rows:
"#;

const NGINX_CONF: &str = "error_log stderr;
events {}
http {
    access_log off;
    server {
        listen 80;
        location / { proxy_pass http://app:8080; }
    }
}
";

fn choose(site: &Site, app: &str, postgres: &str) {
    let images = site.image_name("");
    site.write(".env", &format!("IMAGES={images}\nAPP_VERSION={app}\nPOSTGRES_VERSION={postgres}\n"));
}

fn runs(site: &Site, app: &str, postgres: &str) -> [Container; 6] {
    let slots =
        [("app.1", app), ("app.2", app), ("archive.1", postgres), ("cache.1", "v1"), ("db.1", postgres)];
    let labels = slots.into_iter().chain([("nginx.1", "v1")]).map(|(slot, is)| format!("{slot}={is}"));
    site.runs_only(&labels.collect::<Vec<_>>()).try_into().unwrap()
}

#[track_caller]
fn sql(postgres: &Container, query: &str) -> String {
    postgres.shell(&format!("psql --tuples-only --no-align --command \"{query}\""))
}

#[test]
#[ignore = "needs Docker"]
fn it_comes_up_in_order_and_is_updated_with_no_failed_request_and_no_lost_row() {
    let site = Site::new();
    for version in ["v1", "v2"] {
        site.app_image(version);
        site.postgres_image(version);
    }
    site.redis_image();
    site.nginx_image();
    site.write("compose.yaml", FILE);
    site.write("nginx.conf", NGINX_CONF);
    choose(&site, "v1", "v1");
    site.run("up").exits(0).concludes("succeeded");

    // The migration has one try, so it found the database up. The rest is by the engine's clock.
    let [first, second, archive, cache, db, nginx] = runs(&site, "v1", "v1");
    let started = |container: &Container| format!("timestamptz '{}'", container.text("State.StartedAt"));
    for app in [&first, &second].map(started) {
        let query = format!(
            "select at < {app}, {} < {app}, {app} < {} from migrated",
            started(&cache),
            started(&nginx)
        );
        assert_eq!(sql(&db, &query), "t|t|t", "{query}");
    }
    assert_eq!(site.would_replace("--exit-code"), []);

    let load = Load::start(&site);
    choose(&site, "v2", "v1");
    site.run("up").exits(0);
    assert_eq!(runs(&site, "v2", "v1")[2..], [&archive, &cache, &db, &nginx].map(Clone::clone));
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1", "v2"]);
    assert_eq!(cache.shell("redis-cli llen orders"), site.recorded("post").len().to_string());

    for postgres in [&db, &archive] {
        sql(postgres, "create table kept as select generate_series(1, 1000) n");
    }
    let assert_rows_are_kept = || {
        let [_, _, archive, _, db, _] = runs(&site, "v2", "v2");
        assert_eq!([&db, &archive].map(|postgres| sql(postgres, "select sum(n) from kept")), ["500500"; 2]);
        let mounts = db.at("Mounts").as_array().unwrap().iter().map(|mount| mount["Name"].clone());
        assert_eq!(Vec::from_iter(mounts), [json!(format!("{}_rows", site.name()))]);
    };
    choose(&site, "v2", "v2");
    site.run("up").exits(0);
    assert_rows_are_kept();

    site.run("down").exits(0);
    assert_eq!(site.containers(), []);
    site.run("up").exits(0);
    assert_rows_are_kept();
    site.finish();
}
