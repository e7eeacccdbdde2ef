# A stack that comes up in order: a store with durable data, a migration, then a web app and a worker.
#
#   rollwright plan
#   rollwright up
#   curl -d teapot http://127.0.0.1:8080/orders
#   curl http://127.0.0.1:8080/orders   # the worker ships it within a second
#   rollwright down                     # the orders stay, unless you add --volumes
#
# The store publishes no port. The others find it in ROLLWRIGHT_ADDRESS_STORE.
services:
  store:
    command: ["python3", "-u", "store.py"]
    expose: ["7000"]
    deploy:
      update_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./store
      data: true   # so it is updated stop-first, and the proxy holds requests meanwhile
      ready: {http: /health}

  migrate:
    command: ["python3", "-u", "migrate.py"]
    depends_on:
      store: {condition: service_healthy}
    x-rollwright:
      driver: process
      bundle: ./migrate
      job: true

  web:
    command: ["python3", "-u", "web.py"]
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    deploy:
      replicas: 2
      update_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./web
      ready: {http: /health}

  worker:
    command: ["python3", "-u", "worker.py"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    restart: always
    deploy:
      update_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./worker
