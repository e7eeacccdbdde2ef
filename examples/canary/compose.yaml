# A new version gets a tenth of the traffic, then half, and then waits for you.
#
#   rollwright up
#   while curl -s http://127.0.0.1:8080/; do sleep 0.05; done   # in another terminal
#   VERSION=2 ERROR_RATE=0.3 rollwright up   # healthy, but judged worse: exits 3
#   VERSION=3 rollwright up                  # holds at half: exits 5
#   curl -H 'X-Preview: 1' http://127.0.0.1:8080/
#   rollwright promote                       # or: rollwright rollback
#   rollwright down
services:
  web:
    command: ["python3", "-u", "app.py"]
    environment:
      VERSION: ${VERSION:-1}
      ERROR_RATE: ${ERROR_RATE:-0}
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    deploy:
      replicas: 4
      update_config: {monitor: 1s}
    x-rollwright:
      driver: process
      bundle: ./app
      ready: {http: /health}
      canary:
        steps:
          - {slots: 1, traffic: 10%, observe: "${OBSERVE:-20s}"}
          - {slots: 50%, hold: true}
        preview: {header: X-Preview}
