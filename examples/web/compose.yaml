# Three replicas of a small web app, updated one at a time with no failed request.
#
#   rollwright up                  # then: curl http://127.0.0.1:8080/
#   GREETING=Howdy rollwright up   # or edit app/app.py
#   rollwright rollback
#   rollwright down
services:
  web:
    command: ["python3", "-u", "app.py"]
    environment:
      GREETING: ${GREETING:-Hello}
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    deploy:
      replicas: 3
      update_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./app
      ready: {http: /health}
