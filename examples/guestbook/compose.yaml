# A web app with a migration, a config that is reloaded in place, and an action.
#
#   rollwright up                  # then: curl -d Ada http://127.0.0.1:8080/
#   rollwright up                  # after editing settings.json: the same process shows the new title
#   rollwright up                  # after adding a file to app/migrations: it is applied before the start
#   rollwright action book dump > guests.sql
#   rollwright down --volumes
services:
  book:
    command: ["python3", "-u", "app.py"]
    ports: ["127.0.0.1:${WEB_PORT:-8080}:8080"]
    configs: [{source: settings, target: settings.json}]
    pre_start:
      - command: python3 -B manage.py migrate
    deploy:
      update_config: {monitor: 2s}
      rollback_config: {monitor: 2s}
    x-rollwright:
      driver: process
      bundle: ./app
      data: true
      ready: {http: /}
      hooks:
        config_changed: python3 -B manage.py reload
      actions:
        dump: python3 -B manage.py dump

configs:
  settings: {file: ./settings.json}
