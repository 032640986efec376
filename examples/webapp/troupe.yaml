# A web service, a migration before it, and a nightly job. Each node needs the program on its PATH:
#
#   go install ./examples/webapp
#   troupe apply examples/webapp/troupe.yaml --var version=1 --wait
#   curl localhost:8080
#   troupe apply examples/webapp/troupe.yaml --var version=2 --wait        # a rolling update
#   troupe apply examples/webapp/troupe.yaml --var version=broken --wait   # rolls back, and exits with 1
troupe: 1
services:
  web:
    command: [webapp, serve]
    replicas: 3
    env: {VERSION: "${var.version}"}
    ports:
      http: {publish: 8080}
    health: {http: /healthz, interval: 1s, start_period: 3s}
    update: {min_healthy: 3s}
    after: [migrate]
jobs:
  migrate:
    command: [webapp, migrate]
    env: {VERSION: "${var.version}"}
  report:
    command: [webapp, report]
    env: {WEB: "http://localhost:8080/"}
    schedule: "0 3 * * *"
    timezone: Europe/Paris
    timeout: 1m
