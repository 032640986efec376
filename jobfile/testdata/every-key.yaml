troupe: 1
namespace: shop
x-patient: &patient
  stop: {signal: sigint, grace: 1m30s, drain: 20s}
  priority: 10
pools:
  licences: {count: 20}
  addresses: {cidr: 192.0.2.0/24}
  debug: {ports: 9000-9099}
  shards: {values: [007, no]}
services:
  web:
    <<: *patient
    command: ./web --tag ${var.tag} --slot ${TROUPE_SLOT} $HOME
    replicas: 3
    state: stopped
    priority: 70
    env: {DEBUG: no, VERSION: 1.10, MASK: 0x10, TOWN: Zürich}
    resources: {cpu: 0.5, memory: 256MiB, devices: {gpu: 0.25, fpga: 2}}
    ports:
      http:
      web: {publish: [80, auto/udp], scope: public}
      quic: {publish: 443, protocol: [tcp, udp]}
      admin: {}
      dns: {static: 53}
    preempt: true
    after: [render]
    restart: {condition: any, delay: 100ms, max_delay: 1m, window: 10m}
    placement:
      strategy: pack
      constraints: ["labels.zone in (a, b)", labels.disk != hdd]
      node: n1
      with: probe
      conflicts: ["db*", web]
      avoid: batch-?
      replaces: [old-web]
      spread: labels.zone
    workdir: /srv
    on_disconnect: stop
    labels: {team: yes}
  probe:
    command: [./probe, 1.10, ~]
    global: true
    on_disconnect: keep
jobs:
  render:
    command: [./render, "${TROUPE_ITEM}"]
    each: [a, 007, null]
    concurrency: 8
    max_failures: 20
    timeout: 2d
    on_disconnect: Stop
    claims: [licences, seats]
    restart: {max_attempts: 3, fatal_exit_codes: [2, 64]}
  count:
    command: "true"
    completions: 0
    gang: true
    state: loaded
    placement: {constraints: node.name == n2}
