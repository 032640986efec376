troupe: 1
services:
  on-volume:
    command: [/opt/start-postgres]
    env: {PGDATA: db, RELEASE: "${var.release}"}
    volumes: ["data:db"]
    stop: {signal: INT}
    ports: {sql: {}}
  on-path:
    image: postgres
    env: {RELEASE: "${var.release}"}
    volumes: ["/srv/postgres:/var/lib/postgresql/data"]
    ports: {sql: {target: 5432}}
    placement: {node: guest}
  on-image:
    image: postgres
    env: {RELEASE: "${var.release}"}
    ports: {sql: {target: 5432}}
