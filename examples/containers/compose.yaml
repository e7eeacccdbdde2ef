# An ordinary Compose file: three containers of an image built from this folder.
#
#   rollwright up           # then: curl http://127.0.0.1:8080/
#   rollwright up --build   # after editing site/index.html
#   rollwright rollback     # the old image comes back, with no build
#   rollwright down
services:
  web:
    build:
      context: .
      args:
        BASE: ${BASE_IMAGE:-busybox:1.37}
    init: true
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8080/"]
      interval: 5s
    deploy:
      replicas: 3
      update_config: {monitor: 2s}
