troupe: 1
services:
  NODE-process-careful:
    command: [/srv/work/worker, careful]
    stop: {signal: USR1, grace: 60s}
    hooks:
      stop: [/srv/work/worker, note, stop-hook]
      post_stop: [/srv/work/worker, note, post-stop]
    placement: {node: NODE}
  NODE-container-careful:
    image: busybox
    command: [/srv/work/worker, careful]
    stop: {signal: USR1, grace: 60s}
    volumes: ["/srv/work:/srv/work"]
    placement: {node: NODE}
jobs:
  NODE-process-polite:
    command: [/srv/work/worker, polite]
    completions: 3
    concurrency: 3
    placement: {node: NODE}
  NODE-process-plain:
    command: /srv/work/worker plain
    completions: 3
    concurrency: 3
    placement: {node: NODE}
  NODE-container-polite:
    image: busybox
    command: [/srv/work/worker, polite]
    volumes: ["/srv/work:/srv/work"]
    placement: {node: NODE}
  NODE-container-plain:
    image: busybox
    command: /srv/work/worker plain
    volumes: ["/srv/work:/srv/work"]
    placement: {node: NODE}
